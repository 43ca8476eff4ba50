"""Readers for public datasets in their published layouts. `layouts.py` has the table of them."""
