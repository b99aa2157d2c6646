"""Many solves of one problem, over a grid of settings."""
