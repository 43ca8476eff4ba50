"""Infrastructure of the blocks: queues, shutdown, PMT conversion and access to the model."""
