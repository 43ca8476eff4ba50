"""Readers and writers for recordings, datasets and result logs."""
