"""Simulated transmitters, for demonstrations, tests and benchmarks."""
