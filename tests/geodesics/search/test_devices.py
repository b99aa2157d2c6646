"""One problem or one sweep over several devices, processes and Dask workers on this machine."""

import json
import math
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest
import xarray as xr
from distributed import Client, LocalCluster, Security
from typer.testing import CliRunner

import geodesics as geo
from geodesics._cli.app import app
from geodesics._sweep.folder import Folder

pytestmark = pytest.mark.thorough

PROGRAMS = Path(__file__).with_name("on_devices.py")
shared = SimpleNamespace(**runpy.run_path(str(PROGRAMS)))
COLLECTIVE = re.compile(r"= (.*) (all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\(")


def outputs(devices, *calls, dump=None):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    if dump:  # a program that comes from the cache is not dumped
        flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_dump_to={dump} --xla_dump_hlo_as_text"
        environment |= {"XLA_FLAGS": flags, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    runs = [([sys.executable, PROGRAMS, *map(str, call)], environment) for call in calls]
    return [json.loads(re.findall(b"result (.*)", text)[0]) for text in printed(runs)]


def printed(runs):
    processes = [subprocess.Popen(c, env=env, stdout=subprocess.PIPE) for c, env in runs]
    try:
        return [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def assert_only_sums_of_weights_cross(dump, capacity, width, rows, sketched=None):
    """No dimension of what is sent may count samples, and none of it may outgrow the weights."""
    # Indexing the B that the test itself asks for is no part of the solve.
    files = [f for f in dump.glob("*cpu_after_optimizations.txt") if ".jit_gather." not in f.name]
    text = "".join(file.read_text() for file in files)
    found = COLLECTIVE.findall(text)
    summed = "".join(types for types, kind in found if kind == "all-reduce")
    shapes = [json.loads(shape) for shape in re.findall(r"\[[\d,]*\]", summed)]
    assert {kind for _, kind in found} - {"all-gather"} == {"all-reduce"}
    # Only the rows of a sketch are gathered, and their number is bounded.
    for types in (types for types, kind in found if kind == "all-gather"):
        assert {int(size) for size in re.findall(r"\[(\d+)", types)} <= {sketched}
    assert any(
        shape[0] == capacity and shape[2:] == [width, width + 1] for shape in shapes if shape
    )
    assert not {size for shape in shapes for size in shape} & set(rows)
    # The most is the certificate's: W at nine points of each interval, for two runs.
    assert max(map(math.prod, shapes)) <= 18 * capacity * width * (width + 1)


def test_four_devices_match_one_and_send_only_weights(tmp_path, scipy_check):
    (found,) = outputs(4, ("sharded_solve", tmp_path), dump=tmp_path / "programs")
    g, alone = geo.load(tmp_path / "sharded.nc"), geo.solve(shared.problem(), method=shared.METHOD)
    assert found["parts"] == [11] * 4 and g.certified
    assert g.objective == pytest.approx(float(alone.objective), rel=1e-10)
    truth = scipy_check(shared.problem(), g.weights, "softplus4")
    for B in (found["B"], g.B(0.3)):
        np.testing.assert_allclose(B, truth.B(0.3), atol=1e-6)
    assert_only_sums_of_weights_cross(tmp_path / "programs", 64, 2, rows=[11, 41, 44])


@pytest.mark.slow
def test_a_large_problem_sends_only_weights_too(tmp_path):
    outputs(4, ("large_solve", tmp_path), dump=tmp_path / "programs")
    g = geo.load(tmp_path / "large.nc")
    assert g.objective == pytest.approx(float(geo.certify(shared.large(), g).objective), rel=1e-10)
    alone = geo.solve(shared.large(), method=geo.Layers(4, effort=0.01))
    assert g.objective == pytest.approx(float(alone.objective), rel=0.02)
    rows = [20_001, 20_004, 5001, 2501, 4096, 1024]
    assert_only_sums_of_weights_cross(tmp_path / "programs", 4, 96, rows, sketched=1024)


@pytest.mark.slow
def test_a_sharded_solve_has_derivatives(tmp_path):
    expected = jax.grad(shared.objective)(0.01, lambda problem: problem)
    assert outputs(4, ("derivative", tmp_path)) == [pytest.approx(float(expected), rel=1e-5)]


def test_four_devices_fit_the_momenta_that_one_does(tmp_path):
    (found,) = outputs(4, ("fitted", tmp_path), dump=tmp_path / "programs")
    np.testing.assert_allclose(found, shared.fitted(place=lambda problem: problem), rtol=1e-3)
    assert found[0] > 0
    assert_only_sums_of_weights_cross(tmp_path / "programs", 16, 2, [11, 41, 44], sketched=248)


@pytest.mark.slow
def test_four_devices_settle_with_a_sketch_as_one_does(tmp_path):
    alone = shared.settled(place=lambda problem: problem)
    assert outputs(4, ("settled", tmp_path)) == [pytest.approx(alone, rel=0.01)]


def test_a_sweep_over_four_devices_matches_one(tmp_path):
    np.testing.assert_allclose(outputs(4, ("sweep", tmp_path))[0], shared.sweep(None), rtol=1e-6)


def test_two_processes_stop_resume_and_end_together(tmp_path):
    address = free_address()
    first, second = outputs(1, *(("two_processes", tmp_path, address, n) for n in range(2)))
    assert first == second and first["first"] == "budget"
    assert "The processes differ in the problem" in first["refusal"]
    alone = geo.solve(shared.problem(), method=shared.LAYERS)
    assert first["J"] == pytest.approx(float(alone.objective), rel=1e-6)
    np.testing.assert_allclose(geo.load(tmp_path / "two.nc").A(0.5), alone.A(0.5), atol=1e-4)
    # What two processes stored, one can resume.
    resumed = geo.solve(shared.problem(), method=shared.LAYERS, checkpoint=tmp_path / "state.npz")
    assert resumed.objective == pytest.approx(first["J"], rel=1e-12)


def test_what_would_send_samples_is_refused():
    problem = geo.shard(shared.problem())
    with pytest.raises(ValueError, match="Minibatches"):
        geo.solve(problem, method=geo.Layers(6, optimizer=optax.sgd(0.1), epochs=1, batch_size=2))
    with pytest.raises(ValueError, match="cannot shard"):
        geo.solve(problem, method=geo.Collocation())
    with pytest.raises(ValueError, match="Do not shard"):
        geo.sweep(problem)


def local_cluster(size):
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return LocalCluster(
        n_workers=size, threads_per_worker=1, dashboard_address=None, security=True, **local
    )


def recipe(language, containing):
    manual = (Path(__file__).parents[3] / "docs/guides/scaling.md").read_text(encoding="utf-8")
    blocks = re.findall(f"```{language}\n(.*?)```", manual, re.DOTALL)
    return next(block for block in blocks if containing in block)


def assert_only_the_key_admits(address, own):
    """The stranger trusts the scheduler, so it is the scheduler that refuses."""
    other = Security.temporary()
    stranger = Security(
        tls_ca_file=own.tls_ca_file,
        tls_client_cert=other.tls_client_cert,
        tls_client_key=other.tls_client_key,
    )
    with Client(address, security=own) as client:
        assert client.submit(sum, [1, 2]).result() == 3
    for where, security in (address, stranger), (address.replace("tls:", "tcp:"), Security()):
        with pytest.raises(OSError):
            Client(where, security=security, timeout=2)


def test_the_manuals_job_script_sweeps_and_admits_no_stranger(tmp_path):
    table = np.c_[shared.problem().inputs, shared.problem().targets]
    np.savetxt(tmp_path / "data.csv", table, delimiter=",", header="x,y,a,b", comments="")
    address = free_address()
    script = recipe("sh", "dask scheduler").replace("$HOSTNAME:8786", address).replace("srun ", "")
    small = "--depth 1,2 --layers 6 --width 2 --activation tanh"
    script = re.sub(r"--depth \S+ --seed \S+", small, script) + "echo swept; read -r || true"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"HOME": str(tmp_path), "PATH": path}}
    with subprocess.Popen(
        ["bash", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    ) as job:
        assert b"swept\n" in job.stdout
        (keys,) = tmp_path.glob("dask-keys.*")
        assert keys.stat().st_mode & 0o077 == 0
        cert, key = str(keys / "cert.pem"), str(keys / "key.pem")
        own = Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)
        assert_only_the_key_admits(f"tls://{address}", own)
        with Client(f"tls://{address}", security=own) as client:
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
            assert len(client.nthreads()) == 1
    assert geo.load_sweep(tmp_path / "sweep.nc").certified.sum() == 2
    assert job.returncode == 0 and not keys.exists()


def test_the_manuals_local_cluster_sweeps_and_admits_no_stranger():
    def sweep(problem, client, **grid):
        assert_only_the_key_admits(client.scheduler.address, client.security)
        return geo.sweep(problem, client=client, method=shared.LAYERS, **grid)

    names = dict(__name__="__main__", geo=SimpleNamespace(sweep=sweep), problem=shared.problem())
    exec(recipe("python", "LocalCluster"), names)
    assert names["found"].certified.values.tolist() == [True] * 2


def test_the_command_names_the_credentials_that_it_lacks(tmp_path):
    np.savez(tmp_path / "data.npz", x=shared.problem().inputs, y=shared.problem().targets)
    command = ["sweep", str(tmp_path / "data.npz"), "--out", str(tmp_path / "sweep.nc")]
    result = CliRunner().invoke(app, [*command, "--scheduler", f"tls://{free_address()}"])
    assert result.exit_code == 1 and "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY" in result.stderr


def test_a_sweep_on_dask_survives_a_killed_worker(monkeypatch, tmp_path):
    def keep_and_kill(folder, job, record):
        keep(folder, job, record)
        busy = [worker for worker, tasks in client.processing().items() if tasks]
        if busy and not killed:
            killed.extend(client.run(os.getpid, workers=busy[:1]).values())
            os.kill(killed[0], signal.SIGKILL)

    grid = {"depth": [1, 2, 3], "seed": [0, 1, 2], "method": shared.LAYERS, "keep_paths": True}
    here, keep, killed = geo.sweep(shared.problem(), **grid), Folder.keep, []
    monkeypatch.setattr(Folder, "keep", keep_and_kill)
    with local_cluster(2) as cluster, Client(cluster) as client:
        there = geo.sweep(shared.problem(), **grid, client=client)
        geo.save_sweep(there, tmp_path / "sweep.nc")  # xarray notices the client
        assert geo.load_sweep(tmp_path / "sweep.nc").certified.all()
    assert killed and there.certified.all()
    xr.testing.assert_identical(there.drop_vars("seconds"), here.drop_vars("seconds"))


@pytest.mark.slow
def test_the_command_joins_a_slurm_job(tmp_path):
    np.savez(tmp_path / "data.npz", x=shared.problem().inputs, y=shared.problem().targets)
    command = [sys.executable, "-m", "geodesics", "solve", tmp_path / "data.npz", "--json"]
    command += ["--activation", "tanh", "--layers", "3", "--depth", "1", "--width", "2"]
    address = free_address()
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    job |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    tasks = [os.environ | job | {"SLURM_PROCID": n, "SLURM_LOCALID": n} for n in "01"]
    first, second = printed(
        [([*command, "--distributed", "--out", tmp_path / "two.nc"], task) for task in tasks]
    )
    (alone,) = printed([([*command, "--out", tmp_path / "one.nc"], os.environ)])
    assert not second and json.loads(first)["samples"] == 41
    expected = pytest.approx(json.loads(alone)["objective"], rel=1e-6)
    assert (
        json.loads(first)["objective"] == geo.load(tmp_path / "two.nc").objective.item() == expected
    )
