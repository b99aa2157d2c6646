"""The commands lose neither a solve, however it ends, nor a file that was there before."""

import errno
import json
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import geodesics as geo
from geodesics._base.files import exclusive, read_arrays
from geodesics._cli import safe
from geodesics._cli.app import app

OPTIONS = (
    "--targets",
    "c,d",
    "--activation",
    "tanh",
    "--layers",
    "6",
    "--width",
    "2",
    "--depth",
    "2",
)

# The command, with `{action}` done once there is a path. A test runner may ignore SIGINT.
SCRIPT = """
import os, runpy, signal, threading
from geodesics._search import host as _host
from geodesics._search import pace as _pace
from geodesics._search import minimisation
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
forever, acted = threading.Event().wait, []

def short_round(run, status, *_):
    if status.evaluations > 300 and not acted:
        acted.append(True)
        {action}
    return run.advanced(50)

_host._round = short_round
runpy.run_module("geodesics", run_name="__main__")
"""


def invoked(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def run(table):
    assert invoked("solve", table, *OPTIONS, "--out", table.with_name("run.nc")).exit_code == 0
    return table.with_name("run.nc")


def solved_with(action, table, folder, *options, **streams):
    command = [sys.executable, "-c", SCRIPT.format(action=action), "solve", table, *OPTIONS]
    streams = streams or {"capture_output": True}
    return subprocess.run([*command, *options], cwd=folder, text=True, timeout=600, **streams)


def assert_good(folder, run):
    assert [file.name for file in folder.iterdir()] == ["run.nc"]
    saved = geo.load(folder / "run.nc")
    assert saved.objective == pytest.approx(float(geo.load(run).objective), rel=0.1)
    assert saved.encoding == geo.load(run).encoding
    return saved


@pytest.mark.parametrize("name", ["SIGTERM", pytest.param("SIGHUP", marks=pytest.mark.thorough)])
def test_a_termination_saves_the_best_path(name, table, run, tmp_path):
    twice = f"os.kill(os.getpid(), signal.{name}); forever(0.5); " * 2  # as `timeout` sends it
    ended = solved_with(twice, table, tmp_path, "--json")
    assert ended.returncode == 128 + getattr(signal, name)
    printed = json.loads(ended.stdout)
    assert printed["reason"] == "interrupted"
    assert assert_good(tmp_path, run).objective == printed["objective"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("action", "options", "reason"),
    [
        ("os.kill(os.getpid(), signal.SIGINT); forever()", (), "interrupted"),
        ("forever()", ("--max-seconds", "30"), "budget"),
    ],
)
def test_the_command_ends_though_a_step_never_does(action, options, reason, table, run, tmp_path):
    ended = solved_with(action, table, tmp_path, "--json", *options)
    printed = json.loads(ended.stdout)
    assert ended.returncode == 0 and printed["reason"] == reason
    assert not (printed["checked"] or printed["certified"] or printed["hamiltonian"])
    assert not assert_good(tmp_path, run).certificate.complete


@pytest.mark.thorough
def test_the_path_is_on_disk_before_a_long_certificate_starts(table, run, tmp_path):
    killed = "minimisation.Minimisation.certified = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    ended = solved_with(f"_host.NEGLIGIBLE_WORK = 0; {killed}", table, tmp_path)
    assert ended.returncode == -signal.SIGKILL
    assert not assert_good(tmp_path, run).certified


@pytest.mark.thorough
def test_a_closed_pipe_costs_nothing(table, run, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert solved_with("pass", table, tmp_path, stdout=pipe, stderr=pipe).returncode == 0
    assert assert_good(tmp_path, run).certified


def test_two_runs_at_once_take_two_names(table, run, tmp_path, monkeypatch):
    def finish_late(self, geodesic):
        Path("run.nc").write_text("the other run's")
        return finish(self, geodesic)

    finish = safe.Safe.finish
    monkeypatch.setattr(safe.Safe, "finish", finish_late)
    monkeypatch.chdir(tmp_path)
    assert "run-2.nc" in invoked("solve", table, *OPTIONS).stdout
    assert Path("run.nc").read_text() == "the other run's" and geo.load("run-2.nc").certified


@pytest.mark.parametrize("mine", ["table", "netcdf"])
@pytest.mark.parametrize(
    ("command", "option", "name"),
    [
        ("solve TABLE --targets c", "--out", "mine.csv"),
        ("solve TABLE --targets c", "--out", "mine.nc"),
        ("sweep TABLE --targets c", "--out", "mine.nc"),
        ("predict RUN TABLE", "--out", "mine.csv"),
        ("report RUN", "--out", "mine.html"),
        ("layers RUN", "--out", "mine.nc"),
        ("layers RUN", "--figure", "mine.png"),
        ("rank TABLE --targets c", "--figure", "mine.pdf"),
        ("demo", "--out", "mine.svg"),
    ],
)
def test_a_users_file_is_never_replaced(command, option, name, mine, table, run, tmp_path):
    other = xr.Dataset({"c": ("row", [1.0])}).to_netcdf(engine="h5netcdf")
    content = table.read_bytes() if mine == "table" else bytes(other)
    (tmp_path / name).write_bytes(content)
    words = [{"TABLE": table, "RUN": run}.get(word, word) for word in command.split()]
    refused = invoked(*words, option, tmp_path / name)
    assert refused.exit_code == 1 and f"{name} exists and is not" in refused.stderr
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize("command", ["solve", "predict", "report"])
def test_an_earlier_result_is_replaced_unless_it_is_protected(command, table, run, tmp_path):
    given = {"solve": (table, *OPTIONS), "predict": (run, table), "report": (run,)}[command]
    out = tmp_path / "result"
    out.touch(0o600)  # as `mktemp` makes it
    for _ in range(2):
        before = out.stat().st_ino
        assert invoked(command, *given, "--out", out).exit_code == 0
        assert out.stat().st_ino != before and stat.S_IMODE(out.stat().st_mode) == 0o600
    out.chmod(0o400)
    assert "write-protected" in invoked(command, *given, "--out", out).stderr
    with pytest.raises(PermissionError, match="write-protected"):
        geo.load(run).save(out)


@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_lock_from_a_killed_run_on_another_node_is_named(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no locks on this file system")

    monkeypatch.setattr("fcntl.flock", unsupported)
    lock = tmp_path / ".lock"
    with exclusive(lock, tmp_path):
        left = lock.read_text().replace(socket.gethostname(), "another-node")
    lock.write_text(left)
    with pytest.raises(OSError, match=f"remove {lock}"), exclusive(lock, tmp_path):
        pass
    lock.unlink()
    with exclusive(lock, tmp_path):
        assert lock.exists()


def test_a_damaged_compressed_checkpoint_gets_a_message(tmp_path):
    np.savez_compressed(path := tmp_path / "state.npz", header=np.arange(5000))
    content = path.read_bytes()
    path.write_bytes(content[:70] + b"\xff" * 30 + content[100:])
    with pytest.raises(ValueError, match="damaged"):
        read_arrays(path, "a checkpoint")


@pytest.mark.skipif(sys.platform != "linux", reason="the cache's folder is set in Linux's way")
def test_the_cache_goes_on_after_a_kill_halfway_through_an_entry(tmp_path):
    cache = tmp_path / "geodesics"
    cache.mkdir()
    (cache / "jit_killed-cache").write_bytes(b"half")
    script = """
import jax
from geodesics._cli.setup import command
with command():
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.jit(jax.numpy.cumsum)(jax.numpy.ones(3))
"""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", script], env=environment, check=True
    )
    assert any(cache.glob("jit_cumsum*-cache"))
