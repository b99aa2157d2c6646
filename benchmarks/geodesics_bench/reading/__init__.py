"""Experiments on what layers hold: probes, abstraction and gradient fields."""
