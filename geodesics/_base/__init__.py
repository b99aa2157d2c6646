"""Checks, outcomes, progress, time limits and safe writing, which every other folder uses."""
