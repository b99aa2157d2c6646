"""Fit a network to the sign of a product, and see where along it a line can read the answer.

Run it with `python examples/read_layers.py`. It draws layers.png.
"""

import numpy as np

import geodesics as geo

inputs = np.random.default_rng(0).uniform(-1, 1, (400, 2)).astype(np.float32)
labels, side = inputs[:, 0] * inputs[:, 1] > 0, inputs[:, 0] > 0

problem = geo.Problem(inputs[:200], labels[:200], depth=3.0, width=8, loss="cross_entropy")
g = geo.solve(problem, method=geo.Layers(8, effort=0.05))

found = geo.analyze_layers(g, labels[200:], context=side[200:], inputs=inputs[200:])
print(found[["probe_error", "abstraction", "stable_rank"]].to_dataframe())
geo.plot_layers(found).savefig("layers.png", dpi=150)
