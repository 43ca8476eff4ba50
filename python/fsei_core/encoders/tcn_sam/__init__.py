"""The TCN-SAM network of ICVMD-SAT."""
