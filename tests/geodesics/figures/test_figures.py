import base64
import dataclasses
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot
from typer.testing import CliRunner

import geodesics as geo
from geodesics._cli.app import app
from geodesics._io.tables.encoding import Column, Encoding


def line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label).get_xydata().T


@pytest.fixture
def axes():
    return geo.panels(1)[1][0]


def test_the_spectrum_is_that_of_the_weights(solved, axes):
    assert geo.plot_spectra(solved, axes) is axes
    p, drawn = line(axes, "the first")
    assert np.allclose(drawn, np.linalg.svdvals(solved.W(p)[..., :2])[:, 0] / 4)


def test_the_energies_are_in_dimensions(solved, axes):
    assert geo.plot_energies(geo.diagnose(solved), axes) is axes
    assert np.allclose(line(axes, "$-2H/D$")[1], 0.80036, atol=1e-4)
    identity, kinetic = (line(axes, name)[1] for name in ("cost of identity", "kinetic energy"))
    assert np.allclose(identity - kinetic, line(axes, "$-2H_\\gamma/D$")[1])


def test_a_hamiltonian_that_is_noise_is_not_drawn(solved, axes):
    geo.plot_energies(geo.certify(solved.problem, 4 * np.eye(2, 3)), axes)
    assert "$-2H/D$" not in [line.get_label() for line in axes.lines]


def test_the_rank_is_drawn_in_order_of_depth(solved, softplus_problem, axes):
    assert geo.plot_rank([geo.solve(softplus_problem(8.0)), solved], axes, rank=1) is axes
    assert np.allclose(line(axes, "$-2H/D$"), [[4, 8], [0.80036, 0.97575]], atol=1e-4)


def test_paths_keep_the_distances_of_a_planar_network_and_mark_its_steps(solved, axes):
    assert geo.plot_paths(solved, axes) is axes
    (x, y), inputs = line(axes, "inputs"), np.asarray(solved.problem.inputs)
    assert np.allclose(np.hypot(x - x[0], y - y[0]), np.linalg.norm(inputs - inputs[0], axis=1))
    assert len(axes.collections[0].get_offsets()) == 4 * (len(solved.weights.lengths) + 1)


def test_convergence_ends_on_the_objective_and_makes_its_own_axes(solved):
    axes = geo.plot_convergence(solved)
    assert line(axes, "$J$")[1, -1] == pytest.approx(float(solved.objective))
    pyplot.close(axes.figure)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_stands_alone_and_keeps_names_as_text(solved, tmp_path):
    names = ["<script>a</script>", "$x^$ {{ 7*7 }} &amp;", "größe", "<i>low", "</td>high"]
    inputs, target = tuple(map(Column, names[:2])), Column(names[2], classes=tuple(names[3:]))
    dataclasses.replace(solved, encoding=Encoding(inputs, (target,))).save(tmp_path / "run.nc")
    (tmp_path / "run.html").write_text("mine")
    result = CliRunner().invoke(app, ["report", str(tmp_path / "run.nc"), "--json"])
    assert json.loads(result.stdout)["out"] == str(tmp_path / "run-2.html")
    assert (tmp_path / "run.html").read_text() == "mine"

    page = Page((tmp_path / "run-2.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "i", "link"}
    assert {*names, "certified", f"{solved.certificate.stationarity:.1e}"} <= set(page.texts)
    assert len(page.links) == 5
    for link in page.links:
        kind, content = link.split(",")
        assert kind == "data:image/svg+xml;base64"
        assert ElementTree.fromstring(base64.b64decode(content)).tag.endswith("svg")


def test_a_collapsed_path_and_given_weights_have_a_report_too(solved, tmp_path):
    geo.write_report(geo.certify(solved.problem, np.zeros((2, 3))), tmp_path / "page.html")
    assert "collapsed" in Page((tmp_path / "page.html").read_text(encoding="utf-8")).texts


def test_the_report_does_not_overwrite_its_source(solved, tmp_path):
    solved.save(run := str(tmp_path / "run.nc"))
    assert CliRunner().invoke(app, ["report", run, "--out", run]).exit_code == 1
    assert geo.load(run).certified
