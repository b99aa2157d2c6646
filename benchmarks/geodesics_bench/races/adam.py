"""The paper's recipe: full-batch Adam on W/D, with a cosine decay of its rate.

Each is written for speed and uses nothing of ours. Samples are columns.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float

if TYPE_CHECKING:
    from geodesics import Problem

Matrices = Float[np.ndarray, "layers w columns"]
Trainer = Callable[[float], Matrices]  # from the rate to the trained W/D

_BLOCK = 25  # steps in one call. On one core, jax 0.12 holds megabytes for each until it returns.


def _constants(problem: "Problem", layers: int) -> tuple[np.ndarray, np.ndarray, float, float]:
    """A_0, Y, the step ρ·D, and the factor of Σ‖W/D‖² in J."""
    step = float(problem.depth) / layers
    X, Y = np.array(problem.initial_state()), np.array(problem.targets.T)
    return X, Y, step, float(problem.weight_decay) * step / 2


def in_jax(problem: "Problem", start: Matrices, steps: int) -> Trainer:
    X, Y, h, decay = _constants(problem, len(start))
    precision = None if jax.default_backend() == "cpu" else "highest"  # or a GPU would use TF32

    def layer(A: Array, weights: tuple[Array, Array]) -> tuple[Array, None]:
        V, b = weights
        return (1 - h) * A + h * (jnp.matmul(V, jax.nn.relu(A), precision=precision) + b), None

    def objective(weights: tuple[Array, Array]) -> Array:
        error = jax.lax.scan(layer, jnp.asarray(X), weights)[0][: len(Y)] - Y
        return jnp.sum(error**2) / Y.shape[1] + decay * sum(jnp.sum(x**2) for x in weights)

    def adam(rate: ArrayLike) -> optax.GradientTransformation:
        cosine = optax.cosine_decay_schedule(1.0, steps)
        return optax.adam(lambda step: jnp.asarray(rate * cosine(step), start.dtype))

    @partial(jax.jit, donate_argnums=2)
    def advanced(rate: Array, count: Array, state: tuple) -> tuple:
        def update(_: int, state: tuple) -> tuple:
            change, moments = adam(rate).update(jax.grad(objective)(state[0]), state[1])
            return optax.apply_updates(state[0], change), moments

        return jax.lax.fori_loop(0, count, update, state)

    def train(rate: float) -> Matrices:
        weights = jnp.array(start[..., :-1]), jnp.array(start[..., -1:])
        state = weights, adam(rate).init(weights)
        for done in range(0, steps, _BLOCK):
            state = jax.block_until_ready(advanced(rate, min(_BLOCK, steps - done), state))
        return np.concatenate(state[0], axis=-1)

    return train


def in_torch(problem: "Problem", start: Matrices, steps: int) -> Trainer:
    import torch  # pyright: ignore[reportMissingImports]

    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    *data, h, decay = _constants(problem, len(start))
    X, Y = (torch.tensor(side, device=device) for side in data)

    def train(rate: float) -> Matrices:
        Vs, bs = (
            [torch.tensor(np.ascontiguousarray(x), device=device, requires_grad=True) for x in part]
            for part in (start[..., :-1], start[..., -1:])
        )
        # Adam's own weight decay is the penalty's gradient, and is fused into its update.
        adam = torch.optim.Adam(Vs + bs, rate, weight_decay=2 * decay, fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
        for _ in range(steps):
            A = X
            for V, b in zip(Vs, bs, strict=True):
                A = torch.add(h * b, A, alpha=1 - h).addmm_(V, A.relu(), alpha=h)
            adam.zero_grad()
            ((A[: len(Y)] - Y).square().sum() / Y.shape[1]).backward()
            adam.step()
            cosine.step()
        return torch.cat([torch.stack(Vs), torch.stack(bs)], dim=-1).detach().cpu().numpy()

    return train
