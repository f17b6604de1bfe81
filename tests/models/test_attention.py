"""The written-out attention against JAX's own, which on a GPU is cuDNN's kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qdgf_jax.models.products import additive_mask, attend, attend_fused, same_segment


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-3), ("bfloat16", 5e-2)])
def test_fused_attention_has_the_same_gradients_also_for_the_bias(dtype, tolerance):
    random = np.random.default_rng(0)
    queries, keys, values, weights = (jnp.asarray(random.normal(0, 0.5, (2, 3, 64, 64)), dtype) for _ in range(4))
    bias = jnp.asarray(random.normal(size=(1, 3, 64, 64)), "float32")
    segments = np.sort(random.integers(0, 4, (2, 64)))
    mask = additive_mask(same_segment(segments, segments))

    def gradients(function):
        loss = lambda *inputs: (function(*inputs, mask).astype("float32") * weights).sum()  # noqa: E731
        return jax.jit(jax.grad(loss, argnums=range(4)))(queries, keys, values, bias)

    for ours, fused in zip(gradients(attend), gradients(attend_fused), strict=True):
        ours, fused = np.float32(ours), np.float32(fused)
        assert np.linalg.norm(ours - fused) < tolerance * np.linalg.norm(ours)
