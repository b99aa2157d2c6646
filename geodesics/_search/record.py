"""All that the policy sees and says: scalars, NumPy's on the host and JAX's in a trace."""

import enum
from typing import Any, NamedTuple

from geodesics._discrete.level import Cost
from geodesics._discrete.refinement import Remeshing
from geodesics._discrete.setting import Setting
from solvekit import xp

Scalar = Any


class Phase(enum.IntEnum):
    EXPLORE = 0
    SETTLE = 1
    POLISH = 2
    CERTIFY = 3
    INSPECT = 4
    DONE = 5


class Origin(enum.IntEnum):
    """The path from which a stage starts."""

    PREVIOUS = 0  # where the last stage ended, on a new mesh
    BEST = 1
    RANDOM = 2
    ZERO = 3
    PRUNED = 4  # the best one, without the weakest direction of its bottleneck
    GIVEN = 5


class Facts(NamedTuple):
    """What stays the same throughout a search."""

    # Of the problem:
    setting: Setting  # its own, at which continuation ends
    valid: Scalar
    kinked: Scalar  # whether the activation is ReLU
    amplification: Scalar  # the stationarity that a relative error of 1 in A(1) would cause
    rounding: Scalar  # the smallest relative change in J that the dtype shows
    constant_cost: Scalar  # of the best prediction that ignores the inputs
    growth: Scalar  # the rate at which small inputs must grow to reach the targets

    # Of the request:
    tol: Scalar
    budget: Scalar  # of work, in the nominal seconds of `Level.work`
    starts: Scalar  # the most random ones
    cheap_work: Scalar  # random starts end once this much is spent
    single: Scalar  # whether the first attempt is to be the only one
    rival: Scalar  # the search is given up unless an attempt ends below this J
    sharpens: Scalar  # whether settling narrows ReLU's rounded kink
    inspects: Scalar  # whether a certified path may be a saddle

    # Of the discretisation:
    costs: tuple[Cost, Cost, Cost]  # of an evaluation when exploring, settling and polishing
    capacity: Scalar
    polishes: Scalar
    draft: Scalar  # whether the search of a larger problem will go on from this one
    noise_floor: Scalar  # the gradient below which settling would only fit its scheme's error
    overtime: Scalar  # times the budget, which a path may use while its mesh misjudges it
    adaptations: Scalar  # the fewest stages that an attempt needs to place its nodes


class Stage(NamedTuple):
    """One descent, on one mesh and at one setting."""

    origin: Scalar
    setting: Setting
    target: Scalar  # the gradient that ends it
    work: Scalar  # that it may use
    most: Scalar  # evaluations
    remeshing: Remeshing  # for a PREVIOUS origin
    number: Scalar  # of a RANDOM start, or the rank of the path to be PRUNED
    noise: Scalar  # of a RANDOM start,
    lean: Scalar  # and whether it carries only the output neurons


class Review(NamedTuple):
    """A path at the end of a stage."""

    objective: Scalar  # J as the optimiser saw it
    refined: Scalar  # J on the halved mesh
    score: Scalar  # the same, but with ReLU's own kink if the search sharpens it
    weights_error: Scalar  # the part of B σ(A)ᵀ that the mesh cannot hold
    states_error: Scalar  # of the steps
    misplaced: Scalar  # whether the nodes are to move although there is no such error
    rank: Scalar
    collapsed: Scalar
    wasteful: Scalar  # whether a direction seems to cost more than it gains
    smoothing: Scalar = None
    intervals: Scalar = None
    gradient: Scalar = None  # scaled like the certificate's stationarity
    stuck: Scalar = None  # whether the line search gave up
    evaluations: Scalar = None

    @property
    def stationarity(self) -> Scalar:
        """That the certificate can be expected to find."""
        return xp.hypot(self.gradient, self.weights_error)


class Attempt(NamedTuple):
    """A continuation. Its stage 0 is at `start`, and stage `last` at the problem's setting."""

    number: Scalar
    start: Setting
    last: Scalar
    stage: Scalar


class Tried(NamedTuple):
    starts: Scalar  # random ones
    pruned: Scalar  # whether the best path has been tried with a direction fewer
    zero: Scalar
    escapes: Scalar  # from saddles
    renewed: Scalar  # the work at the last of those


class Progress(NamedTuple):
    """The least values of a phase so far."""

    objective: Scalar
    gradient: Scalar
    idle: Scalar  # stages in a row that improved neither


class Record(NamedTuple):
    """The finished stages in summary, and the one that is next."""

    phase: Scalar
    stage: Stage
    attempt: Attempt
    tried: Tried
    progress: Progress
    best: Review  # at the problem's own depth and weight decay
    improved: Scalar  # whether the last stage gave that path
    goal: Scalar  # of the polish, for the gradient and for the mesh's error
    evaluations: Scalar
    work: Scalar
    stopping: Scalar  # whether it has been told to end as soon as it can
    reason: Scalar  # for ending; CERTIFIED if the certificate should pass
