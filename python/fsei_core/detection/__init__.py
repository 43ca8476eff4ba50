"""Burst detection in sample streams and recordings."""
