"""Races against peers. Both sides run in one process, on the same data, start and precision."""
