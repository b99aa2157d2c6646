"""Turn the user's mesh and guess into the solver's first iterate, or say what is wrong."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from bvpax._piecewise import CHUNK, Piecewise, Points
from bvpax._refine import FEWEST_INTERVALS
from bvpax._solution import Solution
from bvpax._system import Unravel, Vector, time_at
from solvekit import Mesh, select


class Start(NamedTuple):
    """Arrays of one dtype. `guess` is y at each of `ts`, a function of t, or a solution."""

    ts: Float[Array, " nodes"]
    guess: PyTree | Callable[[Array], PyTree] | Solution
    unknowns: PyTree

    @classmethod
    def checked(cls, ts: Any, guess: Any, unknowns: Any) -> "Start":
        typed = [ts] if hasattr(ts, "dtype") else []
        if np.ndim(ts := jnp.asarray(ts)) != 1 or len(ts) < 2:
            raise ValueError(
                f"ts must hold both ends, and any nodes between; not shape {ts.shape}."
            )
        if isinstance(guess, Solution):
            if guess.error.ndim:
                raise ValueError(
                    "The guess is a batch of solutions. Map `solve` over it with vmap."
                )
            unknowns = guess.unknowns if unknowns is None else unknowns
            typed.append(guess.interval)
        elif callable(guess):
            typed += jax.tree.leaves(jax.eval_shape(lambda t: _array(guess(t)), ts[0]))
        else:
            guess = _rows(guess, len(ts))
            typed += jax.tree.leaves(guess)
        dtype = jnp.result_type(*typed, *jax.tree.leaves(unknowns), float)
        if dtype not in (jnp.float32, jnp.float64):
            raise ValueError(
                f"ts, guess and unknowns must be float32 or float64, not {dtype}. "
                "Split complex numbers into their real and imaginary parts."
            )
        unknowns = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), _array(unknowns))
        return cls(ts.astype(dtype), guess, unknowns)

    @property
    def ends(self) -> Float[Array, " 2"]:
        return jnp.stack([self.ts[0], self.ts[-1]])

    @property
    def is_ordered(self) -> Bool[Array, ""]:
        return jnp.all(jnp.diff(self.ts) / (self.ts[-1] - self.ts[0]) > 0)

    def _flat(self, y: PyTree) -> tuple[Vector, Unravel]:
        y = jax.tree.map(lambda leaf: jnp.asarray(leaf, self.ts.dtype), _array(y))
        return ravel_pytree((y, self.unknowns))

    @property
    def size(self) -> int:
        """Of the flat vector."""
        if isinstance(self.guess, Solution) or callable(self.guess):
            return self.example()[0].size
        # From the shapes alone, since array operations would take as long as a small solve.
        rows, unknowns = (
            sum(leaf.size for leaf in jax.tree.leaves(tree)) for tree in (self.guess, self.unknowns)
        )
        return rows // len(self.ts) + unknowns

    def example(self) -> tuple[Vector, Unravel]:
        """The flat vector at the first end, and the function that gives it back its structure."""
        if isinstance(self.guess, Solution):
            return self._flat(self.guess.unravel(self.guess.curve.values[0, 0])[0])
        if callable(self.guess):
            return self._flat(self.guess(self.ts[0]))
        return self._flat(jax.tree.map(lambda rows: rows[0], self.guess))

    def curve(self, points: Points, capacity: int) -> Piecewise:
        ts, guess, dtype = lax.stop_gradient(self.ts), self.guess, self.ts.dtype
        nodes = ((ts - ts[0]) / (ts[-1] - ts[0])).at[-1].set(1)
        given = Mesh(nodes, jnp.int32(len(ts) - 1))
        given = select(self.is_ordered, given, Mesh.uniform(given.count, given.capacity, dtype))
        demand = jnp.full_like(given.lengths, -(-FEWEST_INTERVALS // given.capacity))

        def at(s: Array) -> PyTree:
            if isinstance(guess, Solution):
                return guess.unravel(guess.curve(s.astype(guess.interval.dtype)))[0]
            if callable(guess):
                return guess(time_at(self.ends, s))
            i, position = given.locate(s)
            return jax.tree.map(lambda y: y[i] + position * (y[i + 1] - y[i]), guess)

        source = given
        if isinstance(guess, Solution):
            # Its mesh is the halves of one that was already good enough.
            source = Mesh(guess.curve.mesh.nodes.astype(dtype), guess.curve.mesh.count)
            share = jnp.maximum(0.5, FEWEST_INTERVALS / source.count.astype(dtype))
            demand = jnp.full_like(source.lengths, share)
        mesh = source.equidistribute(demand, capacity // 2).padded(capacity)

        def sample(i: Array) -> Array:
            s = mesh.nodes[i] + jnp.array(points, dtype) * (mesh.nodes[i + 1] - mesh.nodes[i])
            return jax.vmap(lambda s: self._flat(at(s))[0])(s)

        return lax.stop_gradient(Piecewise(mesh, mesh.map(sample, CHUNK), points))


def _array(tree: Any) -> Any:
    """A list of numbers stands for an array."""
    numbers = isinstance(tree, list) and not any(np.ndim(leaf) for leaf in jax.tree.leaves(tree))
    return jnp.asarray(tree) if numbers else tree


def _rows(guess: Any, nodes: int) -> PyTree:
    if isinstance(guess, list) and len(guess) == nodes:
        guess = jax.tree.map(lambda *rows: jnp.asarray(rows), *map(_array, guess))
    guess = jax.tree.map(jnp.asarray, _array(guess))
    if not sum(leaf.size for leaf in jax.tree.leaves(guess)):
        raise ValueError("The guess is empty. guess[i] must be y at ts[i].")
    for leaf in jax.tree.leaves(guess):
        if leaf.shape[:1] != (nodes,):
            hint = " Transpose it." if leaf.shape[-1:] == (nodes,) else ""
            raise ValueError(
                f"guess[i] is y at ts[i], so the guess needs {nodes} rows, but it has shape "
                f"{leaf.shape}.{hint}"
            )
    return guess
