"""A path, and how far to trust it."""
