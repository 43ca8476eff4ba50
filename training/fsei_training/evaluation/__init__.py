"""Repeated few-shot trials, and their reports."""
