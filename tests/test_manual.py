"""The manual names all that is public, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import bvpax
import geodesics as geo

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def test_the_reference_lists_every_public_name():
    listed = set(
        re.findall(
            r"`(?:geodesics\.|geo\.)?(\w+)[`(]",
            (ROOT / "docs/reference/api.md").read_text(encoding="utf-8"),
        )
    )
    for module in (geo, geo.abstraction_dynamics, geo.fields, geo.pretrained, bvpax):
        assert set(module.__all__) <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_exist(page):
    for link in re.findall(r'(?:\]\(|src=")([\w./#-]+)[)"]', page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
