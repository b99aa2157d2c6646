"""Shared by the tests and by the manual, whose Python blocks are tests too."""

import os
import re

import jax
import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

jax.config.update("jax_enable_x64", True)

# A page, or one of its sections, which must then run without the rest of the page.
_LONG_PAGES = {
    "derivatives.md": "slow",  # minutes of compilation
    "reading-layers.md#Pretrained models": "slow",  # a download
    "methods.md#Collocation and multiple shooting": "thorough",
    "scaling.md": "thorough",
}


def pytest_configure(config):
    """Workers, the commands under test and later runs share programs, until `--cache-clear`."""
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # most kernels are small
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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


def _section(block):
    above = block.document.text[: block.region.start]
    return "".join(re.findall(r"^## (.*)", above, re.MULTILINE)[-1:])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if (page := item.path.name).endswith(".md"):
            for part in page, f"{page}#{_section(item.example)}":
                if marker := _LONG_PAGES.get(part):
                    item.add_marker(marker)


pytest_collect_file = Sybil(
    [PythonCodeBlockParser()], patterns=["*.md"], fixtures=["in_scratch_folder"]
).pytest()
