"""Variational mode decomposition, of real and of complex signals."""
