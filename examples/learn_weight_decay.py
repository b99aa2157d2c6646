"""Choose the weight decay by gradient descent on the validation error, through the solve.

Run it with `python examples/learn_weight_decay.py`. It needs optax, and takes about two minutes.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import geodesics as geo

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
inputs = rng.standard_normal((72, 2))
targets = np.tanh(inputs @ [[1.0, 0.5], [-0.6, -0.3]])
noisy = targets[:8] + 0.2 * rng.standard_normal((8, 2))


@eqx.filter_jit
@jax.value_and_grad
def validation_error(log_decay: jax.Array) -> jax.Array:
    problem = geo.Problem(inputs[:8], noisy, 2.0, jnp.exp(log_decay), activation=geo.Softplus(4))
    model = geo.solve(problem, method=geo.Direct(restarts=1)).model
    return jnp.mean((jax.vmap(model)(inputs[8:]) - targets[8:]) ** 2)


optimiser, log_decay = optax.adam(optax.linear_schedule(0.4, 0.05, 12)), jnp.log(0.3)
state, errors = optimiser.init(log_decay), []
for step in range(12):
    error, gradient = validation_error(log_decay)
    print(f"step {step:2}: λ = {jnp.exp(log_decay):.4f}, validation error {error:.5f}")
    updates, state = optimiser.update(gradient, state)
    log_decay = optax.apply_updates(log_decay, updates)
    errors.append(float(error))
