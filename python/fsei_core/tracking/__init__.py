"""What changes while a model runs: receiver offsets, drift, claims and pending enrollments."""
