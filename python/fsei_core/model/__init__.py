"""The whole identifier, and its file."""
