"""Measuring a path that has been found."""
