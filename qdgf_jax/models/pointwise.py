"""Normalisation and gating with written-out gradients.

Automatic differentiation would store several float32 intermediates of each; these store only their inputs, and a
step on CPU is largely bound by such memory traffic.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def rms_norm(x: Array, scale: Array, epsilon: float, dtype: DTypeLike) -> Array:
    """x / sqrt(mean(x ** 2) + epsilon) * scale, rounded to `dtype`."""
    return _rms_norm_forward(x, scale, epsilon, dtype)[0]


def _rms_norm_forward(x: Array, scale: Array, epsilon: float, dtype: DTypeLike) -> tuple[Array, tuple]:
    inverse = jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
    return (x * inverse * scale).astype(dtype), (x, inverse, scale)


def _rms_norm_backward(epsilon: float, dtype: DTypeLike, saved: tuple, cotangent: Array) -> tuple[Array, Array]:
    # Without the barrier XLA keeps the forward pass's products instead of recomputing them.
    (x, inverse, scale), cotangent = jax.lax.optimization_barrier((saved, cotangent))
    cotangent = cotangent.astype(jnp.float32)
    joint = cotangent * x
    along = jnp.mean(joint * scale, axis=-1, keepdims=True) * inverse**3
    return cotangent * scale * inverse - x * along, (joint * inverse).reshape(-1, len(scale)).sum(axis=0)


rms_norm.defvjp(_rms_norm_forward, _rms_norm_backward)


@jax.checkpoint
def gated_gelu(gate: Array, value: Array) -> Array:
    return (jax.nn.gelu(gate.astype(jnp.float32)) * value.astype(jnp.float32)).astype(value.dtype)


def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    return rms_norm(x - x.mean(axis=-1, keepdims=True), scale, epsilon, jnp.float32) + bias


@jax.checkpoint
def biased_gelu(x: Array, bias: Array) -> Array:
    """The exact GELU of `x + bias`, which is BERT's; T5 has the tanh approximation."""
    shifted = x.astype(jnp.float32) + bias
    return (0.5 * shifted * (1 + jax.lax.erf(shifted * 0.5**0.5))).astype(x.dtype)
