"""Shared by the tests and by the manual, whose Python blocks are tests too."""

import os
import tempfile

import jax
import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

# Through the environment, so that workers and the commands under test share compiled programs.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_enable_x64", True)

_LONG_PAGES = {
    "derivatives.md": "slow",  # minutes of compilation
    "pretrained.md": "slow",  # a download
    "methods.md": "thorough",
    "scaling.md": "thorough",
}


@pytest.fixture(scope="module")
def in_scratch_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        yield


@pytest.fixture
def compilations():
    """The names of the programs that are compiled, or read from the cache, during the test."""
    names = []

    def record(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if marker := _LONG_PAGES.get(item.path.name):
            item.add_marker(marker)


pytest_collect_file = Sybil(
    [PythonCodeBlockParser()], patterns=["*.md"], fixtures=["in_scratch_folder"]
).pytest()
