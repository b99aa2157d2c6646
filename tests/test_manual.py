"""The manual names all that is public, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import bvpax
import geodesics as geo

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def public_names():
    """Each module's, with those of any submodule that is itself a public name."""
    members = [getattr(geo, name) for name in geo.__all__]
    modules = geo, bvpax, *(member for member in members if isinstance(member, ModuleType))
    return [(module.__name__, name) for module in modules for name in module.__all__]


def test_the_overview_lists_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(?:geodesics\.|geo\.)?(\w+)[`(]", page))
    assert {name for _, name in public_names()} <= listed


@pytest.mark.thorough
def test_the_built_reference_has_every_public_name_and_loads_nothing_from_elsewhere(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    page = (tmp_path / "reference/api.html").read_text(encoding="utf-8")
    entries = set(re.findall(r'<h\d id="([\w.]+)"', page))
    assert {f"{module}.{name}" for module, name in public_names()} <= entries
    assert not re.search(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//', page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_exist(page):
    for link in re.findall(r'(?:\]\(|src=")([\w./#-]+)[)"]', page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
