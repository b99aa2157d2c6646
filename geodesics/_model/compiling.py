"""How hard to optimise a kernel. On few samples, compiling takes far longer than running."""

from geodesics._model.activations import ReLU
from geodesics._model.problem import Problem
from solvekit import Optimise

_FEW_ENTRIES, _MANY_ENTRIES = 2**6, 2**12  # of one A


def for_data(problem: Problem, *_: object) -> Optimise:
    """For a kernel that reads the samples a few times."""
    return Optimise.for_size(problem.samples * problem.width // 4)


def for_passes(problem: Problem, *_: object) -> Optimise:
    """For one that makes a pass or two on a mesh, some hundred times in a solve."""
    return Optimise.NOT if problem.samples * problem.width <= _FEW_ENTRIES else Optimise.QUICKLY


def for_certificate(problem: Problem, *_: object) -> Optimise:
    """For one that measures a result. ReLU's kinks take many steps, however few the samples."""
    if problem.samples * problem.width >= _MANY_ENTRIES:
        return Optimise.FULLY
    return Optimise.QUICKLY if isinstance(problem.activation, ReLU) else for_passes(problem)
