"""Results and tables on disk."""
