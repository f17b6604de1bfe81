"""A rough forecast of a run's time and memory, from the model's shapes and one timed matrix product."""

import timeit
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qdgf_jax.models.products import matmul
from qdgf_jax.training.settings import microbatch_tokens

_SHARE_OF_PEAK = 0.4  # what a whole step reaches on CPU; accelerators are not measured
_COPIES_OF_WEIGHTS = 5  # the loaded and the trained weights, two of gradients, and those of the optimiser and of saving
_BYTES_PER_ACTIVATION, _RUNTIME_BYTES = 100, 1e9


def product_speed(dtype: str) -> float:
    """Floating-point operations per second of one device in a large product."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    square, product = jnp.ones((size, size), dtype), jax.jit(lambda x: matmul(x, x, dtype))
    return 2 * size**3 / min(timeit.repeat(lambda: product(square).block_until_ready(), number=1, repeat=5))


def estimate(
    config: Mapping[str, Any], lengths: np.ndarray, passes: float, dtype: str, devices: int
) -> tuple[float, float]:
    """Hours and gigabytes for `passes` over examples of `lengths` [examples, streams], given a `config.json`."""
    width, layers = (
        config.get("d_model") or config["hidden_size"],
        config.get("num_layers") or config["num_hidden_layers"],
    )
    joined = config["num_heads"] * config["d_kv"] if "d_kv" in config else width
    wide = (config.get("d_ff") or config["intermediate_size"]) * (2 + ("gated" in config.get("feed_forward_proj", "")))
    encoder = layers * width * (4 * joined + wide)
    decoder = config.get("num_decoder_layers", 0) * width * (8 * joined + wide)

    attention = layers * 2 * joined * float(lengths[:, 0].max())
    operations = (
        6 * passes * (float(lengths[:, 0].sum()) * (encoder + attention) + float(lengths[:, 1:].sum()) * decoder)
    )
    seconds = operations / (_SHARE_OF_PEAK * devices * product_speed(dtype))
    weights = _COPIES_OF_WEIGHTS * (encoder + decoder) + 3 * config["vocab_size"] * width * (1 + bool(decoder))
    activations = _BYTES_PER_ACTIVATION * microbatch_tokens(jax.default_backend()) * layers * width
    return seconds / 3600, (4 * weights + activations + _RUNTIME_BYTES) / 1e9
