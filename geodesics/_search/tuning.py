"""The policy's numbers, with their reasons. Work is in the nominal seconds of `Level.work`."""

import numpy as np

# The budget.
BUDGET = 40.0  # at an effort of 1: about a minute, with the certificate
CHEAP_SHARE = 0.075  # of it for further random starts, so that only small problems make many
MOST_STARTS = 24  # one reference problem finds its best minimum with the twelfth
DRAFT_SHARE = 0.7
OVERTIME = 1.3  # a J that the mesh misjudges is worth a late answer
REVIEW_EVALUATIONS = 6  # what it costs to review and remesh a stage

# Evaluations in a stage. While the problem changes, short stages keep the mesh up to date. After
# that, long ones keep the optimiser's memory.
FEWEST_EVALUATIONS, SHORT_STAGE, LONG_STAGE, POLISHING_STAGE = 20, 200, 800, 600

# Gradients that end a stage: on the way, to compare attempts, to settle on RK4 steps (whose own
# error is about as large), and to see what mesh the polish needs.
ROUGH, COMPARABLE, SETTLED, FIRST_POLISH = 3e-2, 3e-3, 1e-3, 3e-4

# Random starts cycle through these. The first suits most tasks. The next three are the ones that
# follow a collapse: with less weight decay, a weak signal survives until the network has found it.
STARTS = np.array(
    [  # depth, share of the weight decay, noise
        (3.0, 1.0, 0.1),
        (6.0, 0.03, 0.3),
        (3.0, 0.01, 0.6),
        (10.0, 0.1, 0.3),
        (1.5, 1.0, 0.5),
        (5.0, 1.0, 0.5),
        (3.0, 1.0, 1.0),
        (6.0, 0.25, 1.0),
    ]
)
RESCUES = 4  # starts that are made, whatever they cost, before collapse is accepted
LEAN_RESCUES = 2  # and then the second and third again, lean, if the inputs have to grow
SHALLOW = 3  # up to this depth there is no barrier between ranks, so pruning is needless
MOST_ESCAPES = 4  # from saddles

# Continuation. With larger factors between stages, paths fall into the collapsed minimum.
DEPTH_RATIO, DECAY_RATIO = 1.35, 4.0
MOST_STAGES = 64  # a setting that underflows would ask for infinitely many
FEWEST_ADAPTATIONS, MOST_ADAPTATIONS = 3, 12  # adaptive layers move only between stages

# ReLU's kink is rounded over a share of the data's scale: at first, and after the continuation.
FIRST_SMOOTHING, LAST_SMOOTHING = 0.1, 0.03
SHARPENING = 0.6  # from one stage of settling to the next
LEAST_SHARPENING = 0.3  # in all, whatever J shows, since its change can cross zero

# Comparing paths, as factors on J.
CONTENDER = 1.01  # an attempt this near to the best gets a more accurate stage
HOPEFUL_STAGES = 3  # and one that beats collapse on its own mesh gets up to so many
TIE = 1.001  # a later stage of one path is more stationary, so it wins these

# Meshes. A mesh need not be much more accurate than the optimiser, so these bound its tolerance.
ROUGH_MESH, ARRIVED_MESH, SETTLED_MESH, COARSEST_MESH = 0.03, 0.003, 0.02, 0.1
OBJECTIVE_ERROR = 6e-4  # as the halved mesh sees it, which leaves the true one below 1e-3
WEIGHTS_ERROR = 0.05  # beyond it, H would not be resolved
NEARLY_RIGHT = 1.25  # a new mesh moves the minimum, so one within this factor is kept
LEAST_GROWTH, MOST_GROWTH = 1.1, 2.5  # of a mesh that grows; the first makes polishing end

# When progress has ended: the share of J that a stage must gain, and the idle stages allowed.
DRAFT_GAIN, KINK_GAIN = 2e-3, 3e-4
GRADIENT_GAIN = 0.7  # a gradient that falls by this factor counts as progress too
PATIENCE, MOST_IDLE = 2, 8  # after the second, not even a finer mesh is tried

# The polish aims at a share of the tolerance, and lower if the certificate then fails.
FIRST_GOAL, TIGHTEST_GOAL = 0.2, 1e-3
