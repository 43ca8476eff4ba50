"""Signal processing: filters, active intervals, windows and augmentation."""
