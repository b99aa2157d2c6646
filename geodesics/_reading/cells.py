"""How alike a concept is coded in different contexts (Yang, Saxe and Latham).

A cell holds the samples with one value of the concept and one of the context.
"""

import itertools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from geodesics._base import splits
from geodesics._base.arrays import AnyArray, library_for
from geodesics._base.kernels import sized_kernel
from geodesics._reading.arrays import Labels, as_features
from geodesics._reading.probes import probe as logistic_probe
from geodesics._reading.scaling import Scaling
from solvekit import frozen, is_traced, tracing

Scalar = Float[Array, ""]
_MOST_CELLS = 2000


class Design(NamedTuple):
    """Each sample's cell, numbered by concept and then context."""

    cells: Int[Any, " n"]
    shape: tuple[int, int]  # concepts, contexts

    @classmethod
    def of(cls, concept: Any, context: Any) -> "Design":
        if is_traced(concept, context):
            raise ValueError("concept and context must be concrete. Only features may be traced.")
        concept, context = Labels.of(concept, "concept"), Labels.joint(context, "context")
        if len(concept.codes) != len(context.codes):
            raise ValueError(
                f"concept has {len(concept.codes)} values, but context has {len(context.codes)}."
            )
        shape = len(concept.values), len(context.values)
        design = cls(concept.codes * shape[1] + context.codes, shape)
        if len(empty := np.argwhere(design.counts == 0)):
            raise ValueError(
                f"The cell with concept {concept.values[empty[0, 0]]!r} and context "
                f"{context.values[empty[0, 1]]!r} is empty. Every cell needs a sample."
            )
        if design.counts.size > _MOST_CELLS:
            raise ValueError(f"There are {design.counts.size} cells. Keep to {_MOST_CELLS}.")
        return design

    @property
    def counts(self) -> Int[np.ndarray, "concepts contexts"]:
        return np.bincount(self.cells, minlength=self.shape[0] * self.shape[1]).reshape(self.shape)

    def averaging(self, weights: Float[Array, " n"]) -> Float[Array, "concepts contexts n"]:
        """Each sample's share in each cell's mean."""
        member = jax.nn.one_hot(self.cells, self.shape[0] * self.shape[1], dtype=weights.dtype).T
        shares = member * weights / (member @ weights)[:, None]
        return shares.reshape(*self.shape, -1)


class Units(NamedTuple):
    """The independent samples of a design: the rows of one group in one cell count once."""

    rows: Int[np.ndarray, " kept"]
    numbers: Int[np.ndarray, " kept"]  # of each one's unit
    design: Design  # of the units

    @classmethod
    def of(cls, design: Design, groups: splits.Groups) -> "Units":
        """A group stays in one context, or a probe would be tested on what it was fitted to."""
        concept, context = np.divmod(design.cells, design.shape[1])
        turns = pd.Series(concept[splits.firsts(groups)])
        turns = turns.groupby(turns).cumcount().to_numpy()  # so that the contexts share alike
        waits = pd.Series((context - turns[groups]) % design.shape[1])
        kept = (waits == waits.groupby(groups).transform("min")).to_numpy()
        rows = np.flatnonzero(kept | ~np.isin(design.cells, design.cells[kept]))
        numbers = splits.crossed(groups[rows], design.cells[rows])
        return cls(rows, numbers, design._replace(cells=design.cells[rows][splits.firsts(numbers)]))

    def spread(self, design: Design, weights: Array) -> tuple[Design, Array]:
        """The cells and the weights of the units, as those of their rows."""
        sizes = jnp.bincount(self.numbers, length=len(weights))
        return design._replace(cells=design.cells[self.numbers]), (weights / sizes)[self.numbers]

    def means(self, values: Float[Array, "n d"]) -> Float[Array, "units d"]:
        if len(self.design.cells) == len(values):
            return values
        sizes = jnp.bincount(self.numbers, length=len(self.design.cells)).astype(values.dtype)
        return jax.ops.segment_sum(values[self.rows], self.numbers, len(sizes)) / sizes[:, None]


def _mean_cosine(products: Float[Array, "s c s c"], noise: Any, floor: Any) -> Scalar:
    """From the inner products of the cells' means, less `noise` in their squared norms."""
    concepts, contexts = products.shape[:2]
    (s, t), (c, d) = np.triu_indices(concepts, 1), np.triu_indices(contexts, 1)
    G = products[s, :, s] - products[s, :, t] - products[t, :, s] + products[t, :, t]
    noise = jnp.broadcast_to(noise, (concepts, contexts))
    squares = jnp.diagonal(G, axis1=1, axis2=2) - noise[s] - noise[t]
    norms = jnp.sqrt(jnp.where(squares > floor, squares, jnp.nan))
    return jnp.mean(G[:, c, d] / (norms[:, c] * norms[:, d]))


def score_of_features(
    features: Float[Array, "n d"], design: Design, weights: Array, debias: bool = False
) -> Scalar:
    shares, noise = design.averaging(weights), 0.0
    means = shares @ features
    if debias:
        deviations = features - means.reshape(-1, features.shape[1])[design.cells]
        noise = shares @ jnp.sum(deviations**2, axis=1) / (jnp.sum(shares > 0, axis=2) - 1)
    # The contexts may lie far further apart than the concepts, and would take all the digits.
    centred = means - means.mean(axis=0)
    floor = (10 * jnp.finfo(features.dtype).eps) ** 2 * jnp.max(shares @ jnp.sum(features**2, 1))
    return _mean_cosine(jnp.einsum("scd,ted->scte", centred, centred), noise, floor)


@sized_kernel
def _score(features: Any, units: Units, debias: bool) -> Scalar:
    means = units.means(features)
    return score_of_features(means, units.design, jnp.ones(len(means), means.dtype), debias)


@sized_kernel
def _score_of_kernel(K: Any, floor: Any, units: Units, debias: bool) -> Scalar:
    K = units.means(units.means(K).T)
    shares, noise = units.design.averaging(jnp.ones(len(K), K.dtype)), 0.0
    products = jnp.einsum("sci,ij,tej->scte", shares, K, shares)
    if debias:
        spread = shares @ jnp.diag(K) - jnp.einsum("scsc->sc", products)
        noise = spread / (jnp.sum(shares > 0, axis=2) - 1)
    return _mean_cosine(products, noise, floor)


def transfer_of_features(features: Float[Array, "n d"], design: Design, weights: Array) -> Scalar:
    """The mean-difference probe chooses the nearer of two means, and so needs no pair's own sum."""
    (concepts, contexts), shares = design.shape, design.averaging(weights)
    means = shares @ features
    middle = means.mean(axis=0)
    moves = means - middle
    nearness = jnp.einsum("nd,scd->nsc", features, moves) - jnp.sum(moves * (middle + moves / 2), 2)
    concept, context = jnp.divmod(design.cells, contexts)
    lead = jnp.take_along_axis(nearness, concept[:, None, None], axis=1) - nearness
    elsewhere = context[:, None] != jnp.arange(contexts)
    wins = jnp.sum(jnp.sign(lead).sum(axis=1) * elsewhere, axis=1)  # a tie counts as half
    return (1 + jnp.mean(shares @ wins) / ((concepts - 1) * (contexts - 1))) / 2


@sized_kernel
def _transfer(features: Any, units: Units) -> Scalar:
    equal = jnp.ones(len(units.design.cells), features.dtype)
    return transfer_of_features(features, *units.spread(units.design, equal))


def scaled(features: Any, design: Design, shrink: bool) -> Float[AnyArray, "n d"]:
    return Scaling.of(frozen(features), shrink, design.cells)(features)


def _centred_kernel(K: Any) -> tuple[Float[AnyArray, "n n"], Float[AnyArray, ""]]:
    """With entries up to 1, and their rounding. An offset goes before JAX can narrow them."""
    xp, rounding = library_for(K), jnp.finfo(K.dtype).eps * abs(K).max()
    dtype = jax.dtypes.canonicalize_dtype(K.dtype)
    K = K.astype(float) - K.mean(axis=0, dtype=float)
    K -= K.mean(axis=1, keepdims=True)
    size = xp.maximum(abs(K).max(), xp.finfo(K.dtype).tiny)
    return (K / size).astype(dtype), 10 * (xp.minimum(rounding, size) / size + xp.finfo(dtype).eps)


def _checked(features: Any, concept: Any, context: Any, groups: Any) -> tuple[Any, Design, Units]:
    design = Design.of(concept, context)
    features = as_features(features, "The array of features", len(design.cells))
    # Copies cannot be seen in traced features, so those are all taken as different.
    seen = np.arange(len(features)) if is_traced(features) else features
    groups = splits.groups_of(seen, groups=groups, classes=design.cells // design.shape[1])
    return features, design, Units.of(design, groups)


def abstraction(
    features: Any,
    concept: Any,
    context: Any,
    *,
    groups: Any = None,
    debias: bool = False,
    kernel: bool = False,
    shrink: bool = True,
) -> Scalar:
    """The score α: the cosine between a concept's difference vectors in two contexts.

    It is 1 where the concept has one direction whatever the context, and NaN if a difference
    vanishes. With more values, it is the mean over all pairs of concepts and of contexts.

    Args:
        features: (N, ...), from NumPy, JAX or PyTorch. They may be traced.
        concept, context: N values of any kind. Several factors of context go in columns.
        groups: N values of any kind. Samples that share one, and copies, are used in one context
            only, and count once in a cell.
        debias: whether to remove the sampling noise that pulls α towards 0. Each cell then needs
            two samples, and the result can leave [−1, 1], or be NaN if noise is all there is.
        kernel: whether `features` is the (N, N) matrix of their inner products.
        shrink: as in `probe_layers`, but only for what is mostly noise within the cells.
    """
    features, design, units = _checked(features, concept, context, groups)
    if debias and units.design.counts.min() < 2:
        raise ValueError("debias needs two or more samples in each cell, copies aside.")
    if kernel and features.shape[1] != len(features):
        raise ValueError(f"A kernel must be square, not {features.shape}.")
    if kernel:
        return _score_of_kernel(*_centred_kernel(features), units, debias)
    return _score(scaled(features, design, shrink), units, debias)


def cross_context_accuracy(
    features: Any,
    concept: Any,
    context: Any,
    *,
    groups: Any = None,
    probe: Literal["mean", "logistic"] = "mean",
    shrink: bool = True,
) -> Scalar:
    """How well a probe for the concept that is fitted in one context does in another.

    It is the mean over both directions, and over all pairs of concepts and of contexts. Cells count
    equally, so chance is 1/2.

    Args:
        groups, shrink: as in `abstraction`.
        probe: "mean" cuts halfway between the two cells' means; "logistic" is `geodesics.probe`.
    """
    features, design, units = _checked(features, concept, context, groups)
    if probe == "mean":
        return _transfer(scaled(features, design, shrink)[units.rows], units)
    if probe != "logistic":
        raise ValueError(f"probe must be 'mean' or 'logistic', not {probe!r}.")
    (concepts, contexts), accuracies, xp = (
        design.shape,
        [],
        jnp if tracing() else library_for(features),
    )
    features, (concept, context) = (
        features[units.rows],
        np.divmod(design.cells[units.rows], contexts),
    )
    for pair, fitted_in in itertools.product(
        itertools.combinations(range(concepts), 2), range(contexts)
    ):
        rows = np.isin(concept, pair) & (context == fitted_in)
        logits = logistic_probe(features[rows], concept[rows], shrink=shrink).logits(features)
        guesses, right = xp.asarray(logits).argmax(axis=1), np.array(pair)[:, None] == concept
        for side, tested_in in itertools.product(range(2), set(range(contexts)) - {fitted_in}):
            accuracies.append(xp.mean(guesses[right[side] & (context == tested_in)] == side))
    return jax.device_put(xp.mean(xp.array(accuracies)))
