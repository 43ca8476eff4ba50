"""Neural networks that map a burst to an embedding. `base` defines the interface and `registry` lists them."""
