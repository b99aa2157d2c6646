"""Run the phase that a search is in. Each has one compiled program, for all of its stages."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from geodesics._result.pieces import Pieces
from geodesics._search import explore, polish, saddles
from geodesics._search.state import Phase, Search
from solvekit import Optimise, kernel, replace, when


def advance(search: Search, evaluations: ArrayLike) -> Search:
    moving = evaluations != 0
    # The last phase comes first, so that a call does one, and the host can show the next.
    if search.plan.warm:
        search = when((search.phase == Phase.INSPECT) & moving, _inspect, search)
    search = when((search.phase == Phase.CERTIFY) & moving, certified, search)
    if search.plan.fine:
        search = when(_polishing(search), lambda s: _polished(s, evaluations), search)
    return when(_exploring(search), lambda s: explored(s, evaluations), search)


def _exploring(search: Search) -> Array:
    return search.phase <= Phase.SETTLE


def _polishing(search: Search) -> Array:
    return (search.phase == Phase.PROMOTE) | (search.phase == Phase.POLISH)


def _repeated(
    step: Callable[[Search, Array], Search],
    going_on: Callable[[Search], Array],
    search: Search,
    evaluations: Array,
) -> Search:
    """Take steps, from one stage into the next, until about so many evaluations are made."""
    end = search.spent + evaluations
    return lax.while_loop(
        lambda search: going_on(search) & (search.spent < end),
        lambda search: step(search, end - search.spent),
        search,
    )


def _is_large(search: Search, *_: object) -> Optimise:
    large = search.plan.coarse.is_large(search.problem) or search.plan.draft
    return Optimise.FULLY if large else Optimise.QUICKLY


def _explore_stages(search: Search, evaluations: Array) -> Search:
    return _repeated(explore.explore, _exploring, search, evaluations)


def _polish_stages(search: Search, evaluations: Array) -> Search:
    return _repeated(polish.polish, _polishing, search, evaluations)


_explore = kernel(_explore_stages, _is_large)
_polish = kernel(_polish_stages, _is_large)
_certify = kernel(polish.certify, _is_large)
_inspect = kernel(saddles.inspect)


def explored(search: Search, evaluations: ArrayLike) -> Search:
    return _without(search, lambda s: _explore(s, jnp.int32(evaluations)), "fine", "verified")


def _polished(search: Search, evaluations: ArrayLike) -> Search:
    return _without(search, lambda s: _polish(s, jnp.int32(evaluations)), "verified")


def _without(search: Search, work: Callable[[Search], Search], *unused: str) -> Search:
    """Keep the `unused` fields out of a kernel, which would copy them."""
    advanced = work(replace(search, **dict.fromkeys(unused)))
    return replace(advanced, **{name: getattr(search, name) for name in unused})


def certified(search: Search, pieces: Pieces | None = None) -> Search:
    certify = _certify
    if pieces and not search.plan.coarse.steps:
        certify = partial(polish.certify, gather=pieces.gathered)
    return _without(replace(search, verified=None), certify, "coarse", "fine")
