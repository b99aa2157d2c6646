"""Shared by the tests and by the manual, whose Python blocks are tests too."""

import os
import tempfile

import jax
import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

from solvekit import keep_room_for_programs

# Through the environment, so that workers and the commands under test share compiled programs.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
if jax.__version_info__ < (0, 11):  # what the solvers ask for themselves, unless a test jits them
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"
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


@pytest.fixture(autouse=True)
def _room_for_compiled_programs():
    """For the programs that tests compile themselves."""
    keep_room_for_programs()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if marker := _LONG_PAGES.get(item.path.name):
            item.add_marker(marker)


pytest_collect_file = Sybil(
    [PythonCodeBlockParser()], patterns=["*.md"], fixtures=["in_scratch_folder"]
).pytest()
