"""The enrolled emitters, and how the features of a burst become a verdict."""
