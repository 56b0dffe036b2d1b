"""Trains a feed-forward block with layer_ops, and checks it against the same block in JAX's own operators."""

from collections.abc import Callable

import jax
import layer_ops
import numpy as np
from jax import Array
from jax import numpy as jnp

ROWS, WIDTH, HIDDEN, STEPS = 64, 96, 200, 10

jax.config.update("jax_default_matmul_precision", "highest")  # TF32's rounding would exceed the check's tolerance


def train(rmsnorm: Callable[..., Array], swiglu: Callable[..., Array]) -> tuple[Array, list[Array]]:
    """Each step's loss, and the final parameters."""
    random = np.random.default_rng(0)
    x, target = random.standard_normal((2, ROWS, WIDTH), np.float32)
    shapes = [(WIDTH, WIDTH), (WIDTH, HIDDEN), (WIDTH, HIDDEN), (HIDDEN, WIDTH)]
    matrices = [random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]

    def loss_of(parameters: list[Array]) -> Array:
        scale, embed, gate, up, down = parameters
        hidden = rmsnorm(x @ embed, scale)
        return jnp.mean((swiglu(hidden @ gate, hidden @ up) @ down - target) ** 2)

    def step(parameters: list[Array], _: None) -> tuple[list[Array], Array]:
        loss, gradients = jax.value_and_grad(loss_of)(parameters)
        return jax.tree.map(lambda parameter, gradient: parameter - 0.5 * gradient, parameters, gradients), loss

    parameters, losses = jax.lax.scan(step, [np.ones(WIDTH, np.float32), *matrices], length=STEPS)
    return losses, parameters


ours = train(layer_ops.rmsnorm, layer_ops.swiglu)
theirs = train(
    lambda x, w: x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * w,
    lambda gate, up: jax.nn.silu(gate) * up,
)
jax.tree.map(lambda got, expected: np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5), ours, theirs)
print(f"The loss fell from {ours[0][0]:.3f} to {ours[0][-1]:.3f}, as with JAX's own operators.")
