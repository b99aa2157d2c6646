"""Watch −2H/D rise to a task's rank as the network deepens, and write a page about it.

Run it with `python examples/sweep_depths.py`. If it is stopped, it resumes from sweep.points.
"""

import jax
import numpy as np

import geodesics as geo

jax.config.update("jax_enable_x64", True)

inputs = np.array([[0.1, 1.2], [-0.9, 0.3], [0.7, -0.8], [-0.4, -1.1]])
targets = np.tanh(inputs @ [[1.0, 0.5], [-0.6, -0.3]])  # one number's worth of signal
problem = geo.Problem(inputs, targets, weight_decay=0.01, activation=geo.Softplus(4))

found = geo.sweep(problem, depth=[2, 4, 8, 16], seed=[0, 1], folder="sweep.points")
ranks = (-2 * found.hamiltonian / found.depth).median("seed")
print(ranks.to_series())
geo.write_report(found, "sweep.html")
