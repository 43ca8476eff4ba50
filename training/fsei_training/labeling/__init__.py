"""Labels for the bursts of recordings with several emitters, by clustering or from a CSV file."""
