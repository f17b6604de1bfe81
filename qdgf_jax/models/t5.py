"""T5 1.0 and 1.1, Flan-T5 and mT5 (Raffel et al. 2020), with T5X's parameter names.

Every sequence is a pack of several examples, told apart by segment numbers. The decoder takes positions and a
visibility matrix, so that its input can be a tree as well as a line.
"""

from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qdgf_jax.models.layers import Numerics, Weight, dropout, split_by_pack
from qdgf_jax.models.pointwise import gated_gelu, rms_norm
from qdgf_jax.models.products import additive_mask, attend, attend_fused, join_heads, matmul, same_segment, split_heads
from qdgf_jax.models.t5_config import T5Config

OUTPUT = "decoder/logits_dense/kernel"


class Memory(NamedTuple):
    """The encoder's output."""

    states: Array  # [packs, length, model]
    segments: Array  # [packs, length]


class Cache(NamedTuple):
    """A decoder layer's keys and values [packs, heads, slots, width], and the slot where the next ones go."""

    keys: Array
    values: Array
    filled: Array


class _Part(nn.Module):
    config: T5Config
    numerics: Numerics

    def kernel(self, name: str, inputs: int, outputs: int, scale: float = 1.0) -> Array:
        return Weight("kernel", (inputs, outputs), nn.initializers.normal(scale * inputs**-0.5), name=name)()

    def times(self, x: Array, kernel: Array) -> Array:
        """For what stays inside a layer, in the products' precision."""
        return matmul(x, kernel, self.numerics.dtype, self.numerics.dtype)

    def output(self, x: Array, kernel: Array) -> Array:
        """For what joins the residual stream, which is float32."""
        return split_by_pack(matmul(x, kernel, self.numerics.dtype))

    def norm(self, name: str, x: Array) -> Array:
        scale = Weight("scale", x.shape[-1:], nn.initializers.ones, name=name)()
        return split_by_pack(rms_norm(split_by_pack(x), scale, self.config.layer_norm_epsilon, self.numerics.dtype))

    def drop(self, x: Array, shared_axis: int = -2) -> Array:
        return dropout(self, x, self.numerics.dropout, shared_axis)


class PositionBias(_Part):
    bidirectional: bool

    @nn.compact
    def __call__(self, offsets: Array) -> Array:
        """[..., heads] for keys at `offsets` from their queries.

        It is a learned term per bucket of distance, exact when near and logarithmic far.
        """
        total, far = self.config.relative_attention_num_buckets, self.config.relative_attention_max_distance
        table = self.param("rel_embedding", nn.initializers.normal(1.0), (self.config.num_heads, total))
        per_side = total // 2 if self.bidirectional else total
        exact = per_side // 2
        distances = np.arange(far + 1)
        logarithmic = exact + np.log(np.maximum(distances, 1) / exact) / np.log(far / exact) * (per_side - exact)
        by_distance = np.where(distances < exact, distances, np.minimum(logarithmic + 1e-6, per_side - 1).astype(int))

        buckets = jnp.asarray(by_distance)[jnp.minimum(jnp.abs(offsets), far)]
        if self.bidirectional:
            buckets += per_side * (offsets > 0)
        # A product instead of a look-up, because its gradient is a product too and not a scatter.
        return matmul(jax.nn.one_hot(buckets, total), table.T, jnp.float32)


def _by_diagonal(values: Array) -> Array:
    """From [heads, 2n] at the offsets -n to n - 1, to [heads, n, n] whose entry (i, j) is that of the offset j - i.

    Rows one shorter than the repeated vector shift it by one place each, and the gradient of that is a plain sum.
    """
    heads, length = values.shape[0], values.shape[1] // 2
    repeated = jnp.tile(jnp.roll(values, -length, axis=1), (1, length))
    return repeated[:, :-length].reshape(heads, length, -1)[:, :, :length]


class _Attention(_Part):
    def kernels(self) -> tuple[Array, Array, Array, Array]:
        model, joined = self.config.d_model, self.config.num_heads * self.config.d_kv
        return (
            self.kernel("query", model, joined, self.config.d_kv**-0.5),
            self.kernel("key", model, joined),
            self.kernel("value", model, joined),
            self.kernel("out", joined, model),
        )

    def project(self, x: Array, kernel: Array) -> Array:
        return split_heads(self.times(x, kernel), self.config.num_heads)

    def attend(self, queries: Array, keys: Array, values: Array, bias: Array | None, mask: Array) -> Array:
        # Dropping a value equals dropping its attention weight for every query.
        return (attend_fused if self.numerics.fused_attention else attend)(
            queries, keys, self.drop(values, shared_axis=-1), bias, mask
        )


class SelfAttention(_Attention):
    @nn.compact
    def __call__(self, x: Array, bias: Array, mask: Array, cache: Cache | None = None) -> tuple[Array, Cache | None]:
        *projections, out = self.kernels()
        queries, keys, values = (self.project(x, kernel) for kernel in projections)
        if cache is not None:
            keys = jax.lax.dynamic_update_slice_in_dim(cache.keys, keys, cache.filled, axis=2)
            values = jax.lax.dynamic_update_slice_in_dim(cache.values, values, cache.filled, axis=2)
            cache = Cache(keys, values, cache.filled + x.shape[1])
        return self.output(join_heads(self.attend(queries, keys, values, bias, mask)), out), cache


class CrossAttention(_Attention):
    @nn.compact
    def __call__(self, x: Array, states: Array, mask: Array) -> Array:
        query, key, value, out = self.kernels()
        queries = self.project(x, query)
        packs, heads, length, width = queries.shape
        _, memory_length, model = states.shape
        if length * model * (memory_length + width) >= memory_length * width * (model + length):
            mixed = self.attend(queries, self.project(states, key), self.project(states, value), None, mask)
            return self.output(join_heads(mixed), out)

        # With few queries it is less work to carry them to the encoder's states than to project every state:
        # q (S K)^T = (q K^T) S^T, and P (S V) = (P S) V.
        def per_head(rows: Array, kernel: Array) -> Array:
            flat = self.times(rows.swapaxes(0, 1).reshape(heads, packs * length, -1), kernel)
            return flat.reshape(heads, packs, length, -1).swapaxes(0, 1)

        carried = per_head(queries, key.reshape(model, heads, width).transpose(1, 2, 0))
        carried = carried.reshape(packs, 1, heads * length, model)
        mixed = self.attend(carried, states[:, None], states[:, None], None, jnp.tile(mask, (1, 1, heads, 1)))
        mixed = per_head(mixed.reshape(packs, heads, length, model), value.reshape(model, heads, width).swapaxes(0, 1))
        return self.output(join_heads(mixed), out)


class FeedForward(_Part):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        model, wide = self.config.d_model, self.config.d_ff
        if self.config.gated:
            hidden = gated_gelu(*(self.times(x, self.kernel(name, model, wide)) for name in ("wi_0", "wi_1")))
        else:
            hidden = nn.relu(self.times(x, self.kernel("wi", model, wide)))
        return self.output(self.drop(hidden), self.kernel("wo", wide, model))


class EncoderLayer(_Part):
    @nn.compact
    def __call__(self, x: Array, bias: Array, mask: Array) -> Array:
        shared = self.config, self.numerics
        attended, _ = SelfAttention(*shared, name="attention")(self.norm("pre_attention_layer_norm", x), bias, mask)
        x += self.drop(attended)
        return x + self.drop(FeedForward(*shared, name="mlp")(self.norm("pre_mlp_layer_norm", x)))


class DecoderLayer(_Part):
    @nn.compact
    def __call__(
        self, x: Array, bias: Array, mask: Array, states: Array, cross_mask: Array, cache: Cache | None
    ) -> tuple[Array, Cache | None]:
        shared = self.config, self.numerics
        normed = self.norm("pre_self_attention_layer_norm", x)
        attended, cache = SelfAttention(*shared, name="self_attention")(normed, bias, mask, cache)
        x += self.drop(attended)
        normed = self.norm("pre_cross_attention_layer_norm", x)
        x += self.drop(CrossAttention(*shared, name="encoder_decoder_attention")(normed, states, cross_mask))
        return x + self.drop(FeedForward(*shared, name="mlp")(self.norm("pre_mlp_layer_norm", x))), cache


class Encoder(_Part):
    @nn.compact
    def __call__(self, x: Array, segments: Array) -> Array:
        # Distances inside an example are those inside its pack, so one bias serves all packs.
        offsets = jnp.arange(-x.shape[1], x.shape[1])
        bias = _by_diagonal(PositionBias(self.config, self.numerics, True, name="relpos_bias")(offsets).T)[None]
        mask = additive_mask(same_segment(segments, segments))
        layer = nn.remat(EncoderLayer) if self.numerics.rematerialise else EncoderLayer
        x = self.drop(split_by_pack(x))
        for index in range(self.config.num_layers):
            x = layer(self.config, self.numerics, name=f"layers_{index}")(x, bias, mask)
        return self.drop(self.norm("encoder_norm", x))


class Decoder(_Part):
    @nn.compact
    def __call__(
        self,
        x: Array,
        memory: Memory,
        segments: Array,
        offsets: Array,
        visible: Array,
        caches: list[Cache] | None,
    ) -> tuple[Array, list[Cache]]:
        bias = PositionBias(self.config, self.numerics, False, name="relpos_bias")(offsets).transpose(0, 3, 1, 2)
        mask, cross_mask = additive_mask(visible), additive_mask(same_segment(segments, memory.segments))
        layer = nn.remat(DecoderLayer) if self.numerics.rematerialise else DecoderLayer
        x, updated = self.drop(split_by_pack(x)), []
        for index in range(self.config.num_decoder_layers):
            x, cache = layer(self.config, self.numerics, name=f"layers_{index}")(
                x, bias, mask, memory.states, cross_mask, caches[index] if caches else None
            )
            updated += [cache] if cache else []
        x = self.drop(self.norm("decoder_norm", x))
        return self.output(x, self.kernel("logits_dense", self.config.d_model, self.config.vocab_size)), updated


class T5(nn.Module):
    config: T5Config
    numerics: Numerics = Numerics()

    def setup(self) -> None:
        self.token_embedder = Weight(
            "embedding", (self.config.vocab_size, self.config.d_model), nn.initializers.normal(1.0)
        )
        self.encoder = Encoder(self.config, self.numerics)
        self.decoder = Decoder(self.config, replace(self.numerics, fused_attention=False))  # its lengths are small

    def encode(self, tokens: Array, segments: Array) -> Memory:
        return Memory(self.encoder(self.token_embedder()[tokens], segments), segments)

    def decode(
        self,
        memory: Memory,
        *,
        tokens: Array,
        segments: Array,
        positions: Array,
        visible: Array,
        key_positions: Array | None = None,
        caches: list[Cache] | None = None,
    ) -> tuple[Array, list[Cache]]:
        """Logits [packs, length, columns of the output matrix], and the caches with these tokens added.

        `visible` is [packs, length, keys]. The keys are the tokens themselves or, with `caches`, all of its slots,
        whose positions `key_positions` gives.
        """
        offsets = (positions if key_positions is None else key_positions)[:, None, :] - positions[:, :, None]
        return self.decoder(self.token_embedder()[tokens], memory, segments, offsets, visible, caches)

    def __call__(self) -> Array:
        """Touches every parameter once, for initialisation."""
        one = jnp.ones((1, 1), jnp.int32)
        return self.decode(self.encode(one, one), tokens=one, segments=one, positions=one, visible=one[None] > 0)[0]

    @nn.nowrap
    def empty_caches(self, packs: int, slots: int) -> list[Cache]:
        zeros = jnp.zeros((packs, self.config.num_heads, slots, self.config.d_kv), self.numerics.dtype)
        return [Cache(zeros, zeros, jnp.int32(0))] * self.config.num_decoder_layers
