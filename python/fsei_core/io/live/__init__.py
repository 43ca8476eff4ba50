"""Samples from a pipe or a radio. A pipe can be read before NumPy is imported, which takes seconds with Numba."""
