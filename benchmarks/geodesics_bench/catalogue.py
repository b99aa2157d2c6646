"""The benchmarks, by name."""

import importlib
from functools import partial
from typing import Any

from geodesics_bench import deadlines, deepening, grid, problems, ranks, steps, targets
from geodesics_bench.boundary import against_scipy, three_methods
from geodesics_bench.bvp_problems import PROBLEMS
from geodesics_bench.harness import Benchmark, Case
from geodesics_bench.tasks import TASKS


def _race(function: str, *arguments: object, **options: object) -> partial:
    """A case in `races`, whose peers are imported only by the process that runs it."""
    return partial(_call, f"geodesics_bench.races.{function}", *arguments, **options)


def _reading(function: str, *arguments: object) -> partial:
    return partial(_call, f"geodesics_bench.reading.{function}", *arguments)


def _hamiltonians(function: str, *arguments: object) -> partial:
    return partial(_call, f"geodesics_bench.hamiltonians.{function}", *arguments)


def _call(name: str, *arguments: object, **options: object) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module), function)(*arguments, **options)


def _series(description: str, *series: deepening.Series) -> Benchmark:
    cases: list[Case] = [partial(deepening.run, each) for each in series]
    return Benchmark(
        description, cases, [partial(deepening.run, series[0].small())], deepening.draw
    )


_VARIANTS = "plain", "auxiliary", "skip"
_TABLE_KINDS = (
    *("plain", "all digits", "title", "decimal commas"),
    *("text target", "missing cells", "test fraction"),
)

BENCHMARKS = {
    "teachers": Benchmark(
        "The rank estimate on twenty teachers.",
        [partial(ranks.teacher, *case) for case in ranks.TEACHERS],
        [partial(ranks.teacher, 10, 2, 0, samples=300, effort=0.3)],
        ranks.tally,
    ),
    "figure1": _series("The paper's Figure 1: a rank of 5, as D grows to 7.5.", deepening.FIGURE_1),
    "figure1-first": _series("Its first version: a rank of 3, with equal steps.", deepening.FIRST),
    "figure1-deep": _series("Figures 1 and 3 continued to D = 32.", deepening.DEEP),
    "figure1-fine": _series(
        "The same with 128 narrow layers, trained until H settles.", *deepening.FINE
    ),
    "figure2": Benchmark(
        "The paper's Figure 2: equidistant, irregular and adaptive steps, on five seeds.",
        [partial(steps.run, layers, rule) for layers in steps.LAYERS for rule in steps.RULES],
        [partial(steps.run, 4, rule, seeds=2, epochs=200) for rule in steps.RULES],
        steps.compare,
    ),
    "figure3": _series(
        "The paper's Figure 3: length and momenta, from the runs of Figure 1.", deepening.FIGURE_1
    ),
    "sweep": Benchmark(
        "A teacher of rank 2 over depth, weight decay and seed, with its figures.",
        [partial(grid.run, (2, 4, 8, 16, 32), (0.02, 0.1, 0.5, 2.5), 3, 0.03)],
        [partial(grid.run, (2, 4), (0.02,), 1, 0.01)],
    ),
    "linear": Benchmark(
        "The linear closed form at three depths.",
        [partial(targets.linear, depth) for depth in (2, 8, 32)],
    ),
    "softplus": Benchmark(
        "Twelve small problems with known minima.",
        [partial(targets.softplus, *case) for case in problems.SOFTPLUS_REFERENCES],
    ),
    "relu": Benchmark(
        "The smallest three of those, with ReLU.",
        [partial(targets.relu, *case) for case in problems.RELU_REFERENCES],
    ),
    "teacher": Benchmark("A rank-5 teacher: 1,000 samples, width 40, depth 28.", [targets.teacher]),
    "hamiltonian": Benchmark(
        "H and the derivatives of J on ten ReLU tasks, beside the slopes of settled minima.",
        [_hamiltonians("slopes", name) for name in TASKS],
        [_hamiltonians("slopes", "noise", 0.2, 2000)],
    ),
    "fit-time": Benchmark(
        "What fitting the momenta adds to a solve of 1,000 and of 10,000 samples.",
        [_hamiltonians("cost", samples) for samples in (1000, 10_000)],
        [_hamiltonians("cost", 100, 0.05)],
    ),
    "tables": Benchmark(
        "Penguins and digits from the command line, on three splits each.",
        [partial(targets.table, name, seed) for name in problems.TABLES for seed in range(3)],
    ),
    "methods": Benchmark(
        "Collocation and multiple shooting against the direct method.",
        [partial(three_methods, *size) for size in ((2, 4), (4, 8))],
    ),
    "bvp": Benchmark(
        "bvpax and SciPy on 23 boundary-value problems, each easy and hard.",
        [partial(against_scipy, number) for number in PROBLEMS],
    ),
    "probes-untrained": Benchmark(
        "Probes on an untrained MLP of 32 layers, over 100 datasets.",
        [_reading("untrained.run")],
        [_reading("untrained.run", 4, (0, 2, 32))],
    ),
    "probes-convnet": Benchmark(
        "Probes on an MNIST convnet, before and after training.",
        [_reading("convnet.run")],
        [_reading("convnet.run", True)],
    ),
    "probes-deep": Benchmark(
        "Probes on an MLP of 128 layers: plain, with auxiliary heads, and with a long skip.",
        [_reading("deep.run", variant) for variant in _VARIANTS],
        [_reading("deep.run", variant, True) for variant in _VARIANTS],
        _reading("deep.draw"),
    ),
    "abstraction": Benchmark(
        "The flows of abstraction beside trained networks, and the score along geodesics.",
        [_reading("abstraction.run")],
        [_reading("abstraction.run", 200, 0.1)],
    ),
    "pretrained": Benchmark(
        "GELU ablation and the layer analysis on GPT-2 and DINOv2, which it downloads.",
        [_reading("pretrained.run", n) for n in ("openai-community/gpt2", "facebook/dinov2-small")],
    ),
    "first-tokens": Benchmark(
        "Probes of GPT-2's residual stream, with and without its huge first tokens.",
        [_reading("pretrained.first_tokens")],
    ),
    "denoising": Benchmark(
        "Explicit and implicit fields learn the score of a mixture.",
        [_reading("denoising.run")],
        [_reading("denoising.run", 1)],
    ),
    "race-probes": Benchmark(
        "Probes of 32 layers, against scikit-learn.",
        [_race("probes.run")],
        [_race("probes.run", 2, 1)],
    ),
    "growth-layers": Benchmark(
        "The layer analysis with 2,000, 20,000 and 200,000 samples.",
        [_race("probes.growth", 2 * 10**k) for k in (3, 4, 5)],
    ),
    "race-adam": Benchmark(
        "The standard task, against the paper's recipe in JAX and PyTorch.",
        [_race("standard.run")],
        [_race("standard.run", width=32, steps=300, repeats=1, effort=0.05)],
    ),
    "race-rates": Benchmark(
        "How that recipe's rate is chosen.",
        [_race("standard.rates")],
        [_race("standard.rates", 32, 100)],
    ),
    "race-softplus": Benchmark(
        "The softplus references, against SciPy and IPOPT.",
        [_race("references.run", *size, D) for size in ((4, 8), (6, 16)) for D in (1, 4, 8)],
    ),
    "race-largest": Benchmark(
        "The largest of their kind that each side solves in a minute.",
        [_race("references.largest", side) for side in ("SciPy", "IPOPT", "solve")],
        [_race("references.largest", "IPOPT", ((4, 8),))],
    ),
    "race-bvp": Benchmark(
        "bvpax against SciPy, at equal true error.",
        [_race("boundary_values.single", number) for number in PROBLEMS],
        conclude=_race("boundary_values.medians"),
    ),
    "race-bvp-batch": Benchmark(
        "The same for 1,000 values of ε under vmap.",
        [_race("boundary_values.batched", number) for number in list(PROBLEMS)[::5]],
        [_race("boundary_values.batched", 1, members=20)],
        _race("boundary_values.medians"),
    ),
    "race-gradient": Benchmark(
        "One gradient, against its matrix products alone.",
        [_race("gradient.run")],
        [_race("gradient.run", width=32, repeats=3)],
    ),
    "race-batch": Benchmark(
        "64 small geodesics under vmap, against a loop.",
        [_race("batch.run", dtype, None) for dtype in ("float32", "float64")],
        [_race("batch.run", "float32", 0, members=4, repeats=1)],
    ),
    "race-sweep": Benchmark(
        "A sweep over depth and seed, against a loop over its points.",
        [_race("sweeps.run", task, n) for task in ("softplus", "teacher") for n in (1, 2)],
        [_race("sweeps.run", "teacher", 1, (2, 4), 1)],
    ),
    "race-tables": Benchmark(
        "Reading a million rows of 20 numbers as the commands do, against pandas.read_csv.",
        [_race("tables.run", kind) for kind in _TABLE_KINDS],
        [_race("tables.run", "plain", 20_000, 1)],
    ),
    "cost": Benchmark(
        "The cost model: operations, memory and traffic, in samples, width and intervals.",
        [
            _race("cost.run", *case)
            for case in [
                (4000, 64, 16),
                (64_000, 64, 16),
                (64_000, 64, 64),
                (16_000, 256, 16),
                (4000, 64, None),
            ]
        ],
    ),
    "startup": Benchmark(
        "The demo in a new process, without and with the compilation cache.",
        [_race("startup.run")],
        [_race("startup.run", repeats=1)],
    ),
    "first-calls": Benchmark(
        "The README's example in a new process, against any checkout in GEODESICS_BASELINE.",
        [_race("startup.first_calls")],
        [_race("startup.first_calls", repeats=1)],
    ),
    "shapes": Benchmark(
        "The memory of one process that solves 100 shapes in turn.",
        [_race("startup.shapes")],
        [_race("startup.shapes", 2)],
    ),
    "deadlines": Benchmark(
        "How soon the command ends after --max-seconds, Ctrl-C or SIGTERM, with 20 columns.",
        [
            partial(deadlines.run, *case)
            for case in [
                (200_000, 30),
                (200_000, 30, None, 16),
                (200_000, None, ("SIGINT", "draft")),
                (200_000, None, ("SIGTERM", "certifying")),
                (600_000, 30),
                (5000, 30),
            ]
        ],
        [partial(deadlines.run, 90, 1, None, 8)],
    ),
    "growth": Benchmark(
        "Time and memory with 1,000, 10,000 and 100,000 samples.",
        [_race("growth.run", kind, 10**k) for kind in ("layers", "continuous") for k in (3, 4, 5)],
        [_race("growth.run", "layers", 1000, width=32, effort=0.05)],
    ),
    "wide": Benchmark(
        "For an accelerator: 50,000 samples at width 512.",
        [_race("growth.run", "layers", 50_000, width=512, effort=20)],
        [_race("growth.run", "layers", 1000, width=128, effort=0.05)],
    ),
    "wide-batch": Benchmark(
        "For an accelerator: 256 small geodesics under vmap.",
        [_race("batch.run", "float32", None, members=256, repeats=1)],
        [_race("batch.run", "float32", 0, members=8, repeats=1)],
    ),
}
