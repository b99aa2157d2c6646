"""Show an optax optimiser one matrix for each layer, while the weights stay one stacked array.

A list of matrices defines the result, but its program grows with the number of layers. So each
optimiser gets the first of three layouts that takes the same steps as on that list: the stack as
it is, `vmap` over its layers, or the list. Tracing tells which, so nothing is compiled for it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import ShapeDtypeStruct as Shape
from jax import lax
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params
from jaxtyping import Array, Float

Matrices = Float[Array, "layers w columns"]
Objective = Callable[[Matrices], Array]
Optimizer = optax.GradientTransformationExtraArgs
Layout = Callable[[optax.GradientTransformation], Optimizer]

_TELLTALE_SHAPES = (37, 41), (43, 47)  # primes, so that an array's size tells where it came from
_POOLING = {"add", "add_any", "max", "min", "and", "or", "concatenate", "stack"}
_POOLING |= {
    "broadcast_in_dim",
    "convert_element_type",
    "reduce_sum",
}  # which only prepare for those


def stacked(optimizer: optax.GradientTransformation) -> Optimizer:
    return optax.with_extra_args_support(optimizer)


def _mapped(optimizer: optax.GradientTransformation) -> Optimizer:
    def update(gradient: Any, state: Any, params: Any = None, **given: Any) -> tuple[Any, Any]:
        def one(gradient: Array, state: Any, W: Array) -> tuple[Any, Any]:
            return stacked(optimizer).update(gradient, state, W, value=given["value"])

        return jax.vmap(one)(gradient, state, params)

    return Optimizer(jax.vmap(optimizer.init), update)  # pyright: ignore[reportArgumentType]


def _listed(optimizer: optax.GradientTransformation) -> Optimizer:
    def update(gradient: Any, state: Any, params: Any = None, **given: Any) -> tuple[Any, Any]:
        layers, objective = list(gradient), given["value_fn"]
        given |= {"grad": layers, "value_fn": lambda layers: objective(jnp.stack(layers))}
        updates: Any
        updates, state = stacked(optimizer).update(layers, state, list(params), **given)
        return jnp.stack(updates), state

    return Optimizer(lambda params: optimizer.init(list(params)), update)  # pyright: ignore


def updated(
    optimizer: Optimizer,
    objective: Callable[[Any], Array],
    weights: Any,
    state: Any,
    evaluated: tuple[Array, Any],
) -> tuple[Any, Any]:
    """The next weights and state. A line search gets what it needs."""
    value, gradient = evaluated
    change, state = optimizer.update(
        gradient, state, weights, value=value, grad=gradient, value_fn=objective
    )
    return optax.apply_updates(weights, change), state


def _program(optimizer: optax.GradientTransformation, weights: Any) -> Jaxpr:
    """Of one update of an array or a list, of which only the shapes count."""

    def first(weights: Any, value: Array) -> tuple[Any, Any]:
        state = optimizer.init(weights)
        return updated(stacked(optimizer), _total, weights, state, (value, weights))

    value = jax.ShapeDtypeStruct((), jax.tree.leaves(weights)[0].dtype)
    return jax.make_jaxpr(first)(weights, value).jaxpr


def _total(weights: Any) -> Any:
    return sum(map(jnp.sum, jax.tree.leaves(weights)))


def _operations(program: Jaxpr) -> Iterator[tuple[str, ...]]:
    """Their names and constants, without the arithmetic of indices, which goes by the axes."""
    for step in program.eqns:
        results: list[Any] = [x.aval for x in step.outvars]
        if any(each.shape or jnp.issubdtype(each.dtype, jnp.inexact) for each in results):
            yield step.primitive.name, *(str(x.val) for x in step.invars if isinstance(x, Literal))
        for inner in jaxprs_in_params(step.params):
            yield from _operations(inner)


def _size(variable: Any) -> int:
    return variable.aval.size


def _only_pools(program: Jaxpr, sizes: list[int]) -> bool:
    """Whether all that is reduced from one of two matrices, known by size, joins the other's."""

    def matrices(variables: Sequence) -> set[int]:
        return {size for size in sizes for x in variables if _size(x) and _size(x) % size == 0}

    partial: dict[int, set[int]] = {}  # for a variable's id, the one matrix that it tells of
    for step in program.eqns:
        whole = matrices(step.outvars)
        used = set().union(*(partial.get(id(x), ()) for x in step.invars))
        inner = list(jaxprs_in_params(step.params))
        along_an_axis = whole and step.params.keys() & {"axis", "dimension"}
        if along_an_axis or (used and (whole or step.primitive.name not in _POOLING)):
            return False
        if not all(_only_pools(each, sizes) for each in inner):
            return False
        if not inner and len(sources := used | (matrices(step.invars) - whole)) == 1:
            if any(_size(x) > 1 for x in step.outvars):
                return False
            partial |= {id(x): sources for x in step.outvars}
    return not any(id(x) in partial for x in program.outvars)


def _sees_one_vector(optimizer: optax.GradientTransformation, like: Shape) -> bool:
    """Whether the rule ignores shapes, and takes no norm but that of all the weights."""
    pair = [Shape(shape, like.dtype) for shape in _TELLTALE_SHAPES]
    stack, matrix = (
        list(_operations(_program(optimizer, Shape(shape, like.dtype))))
        for shape in (like.shape, like.shape[1:])
    )
    return stack == matrix and _only_pools(_program(optimizer, pair), [W.size for W in pair])


def _keeps_layers_apart(optimizer: optax.GradientTransformation, like: Shape) -> bool:
    """`vmap` raises if a layer that it does not map can ever depend on one that it does."""

    def other_layer(first: Array, second: Array) -> Array:
        def step(_: Array, carry: tuple) -> tuple:
            layers, state = carry
            change, state = stacked(optimizer).update(layers, state, layers, value=second[0, 0])
            return optax.apply_updates(layers, change), state

        return lax.fori_loop(0, 2, step, ([first, second], optimizer.init([first, second])))[0][1]

    matrix = Shape(like.shape[1:], like.dtype)
    jax.eval_shape(jax.vmap(other_layer, (0, None), None), like, matrix)
    # Mapped layers would all draw the same noise.
    return ("random_bits",) not in _operations(_program(optimizer, matrix))


def layout(optimizer: optax.GradientTransformation, like: Shape) -> Layout:
    """What turns this optimiser into one for a stack of matrices `like` the given one."""
    for suits, arranged in (_sees_one_vector, stacked), (_keeps_layers_apart, _mapped):
        # Any rule that fits only the list raises here, such as a mask with an entry for each layer.
        with contextlib.suppress(Exception):
            if suits(optimizer, like):
                return arranged
    return _listed
