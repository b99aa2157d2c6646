"""The mathematics: problems, activations, dynamics and networks."""
