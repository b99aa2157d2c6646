"""How many dimensions a task needs."""
