"""The benchmarks, by name."""

from functools import partial

from geodesics_bench import deepening, problems, ranks, steps, targets
from geodesics_bench.boundary import against_scipy, three_methods
from geodesics_bench.bvp_problems import PROBLEMS
from geodesics_bench.harness import Benchmark, Case


def _series(description: str, *series: deepening.Series) -> Benchmark:
    cases: list[Case] = [partial(deepening.run, each) for each in series]
    return Benchmark(
        description, cases, [partial(deepening.run, series[0].small())], deepening.draw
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
}
