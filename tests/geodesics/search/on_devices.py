"""Programs for `test_devices`, each of which needs a process with its own set of devices."""

import json
import sys

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)

import geodesics as geo  # noqa: E402
from geodesics_bench.problems import tanh_task  # noqa: E402

SAMPLES = 41
METHOD = geo.Direct(restarts=0)
LAYERS = geo.Layers(6, restarts=0)  # rough starts magnify rounding, and can end in other minima


def problem(samples=SAMPLES, decay=0.01, **options):
    options = {"activation": geo.Softplus(4)} | options
    return geo.Problem(*tanh_task(2, samples), 2.0, decay, **options)


def sharded_solve(folder):
    g = geo.solve(geo.shard(problem()), method=METHOD)
    g.save(f"{folder}/sharded.nc")
    parts = [part.data.shape[-1] for part in g.trajectory.states.addressable_shards]
    return {"parts": parts, "B": g.B(0.3).tolist()}


def fitted(_=None, place=geo.shard):
    network = geo.LeakyResNet.init(2, 2, 2.0, key=jax.random.key(0))
    g = geo.certify(place(problem(activation="relu")), network)
    return [float(g.certificate.shift), float(g.unchecked_hamiltonian), *g.B(0.3)[-1].tolist()]


def settled(_=None, place=geo.shard):
    g = geo.solve(place(problem(65, activation="relu")), method=METHOD)
    return [float(g.objective), float(g.hamiltonian)]


def large():
    """It has chunks, a subsample and a draft, unequal weights, and none on the last device."""
    weights = np.arange(20_001) % 3 * (np.arange(20_001) < 15_000)
    return problem(20_001, activation="relu", width=96, sample_weights=weights)


def large_solve(folder):
    g = geo.solve(geo.shard(large()), method=geo.Layers(4, effort=0.01))
    g.save(f"{folder}/large.nc")


def objective(decay, place=geo.shard):
    return geo.solve(place(problem(decay=decay)), method=LAYERS, throw=False).objective


def derivative(_):
    return float(jax.jit(jax.grad(objective))(0.01))


def sweep(_):
    found = geo.sweep(problem(), depth=[1, 2, 3], seed=[0, 1], method=LAYERS)
    return found.objective.values.tolist()


def two_processes(folder, address, number):
    jax.distributed.initialize(address, 2, int(number), coordinator_bind_address=address)
    options = {"method": LAYERS, "checkpoint": f"{folder}/state.npz"}
    # Only one process runs out of time, and both must stop.
    part = geo.solve(geo.shard(problem()), max_seconds=[None, 1e-3][int(number)], **options)
    g = geo.solve(geo.shard(problem()), **options)
    g.save(f"{folder}/two.nc")
    try:
        refusal = str(geo.shard(problem(decay=0.01 + int(number))))
    except ValueError as error:
        refusal = str(error)
    return {"first": part.outcome.reason, "J": float(g.objective), "refusal": refusal}


if __name__ == "__main__":
    print("result", json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
