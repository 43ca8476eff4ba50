"""The complex-valued CNN of HDA-DML."""
