"""BERT (Devlin et al. 2019), and RoBERTa and XLM-R, which differ from it only in where positions start.

Every sequence is a pack of several examples, told apart by segment numbers. BERT's own "segment ids", which tell
the texts of a pair apart, are called types here.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from qdgf_jax.models.bert_config import BertConfig
from qdgf_jax.models.layers import Numerics, Weight, dropout, split_by_pack
from qdgf_jax.models.pointwise import biased_gelu, layer_norm
from qdgf_jax.models.products import additive_mask, attend, attend_fused, join_heads, matmul, same_segment, split_heads

_NORMAL = nn.initializers.normal(0.02)


class Affine(nn.Module):
    """A kernel and its bias. The caller applies them, and so chooses where results are rounded."""

    inputs: int
    outputs: int

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        kernel = self.param("kernel", _NORMAL, (self.inputs, self.outputs))
        return kernel, self.param("bias", nn.initializers.zeros, (self.outputs,))


class Norm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        return layer_norm(x, scale, self.param("bias", nn.initializers.zeros, x.shape[-1:]), self.epsilon)


class _Part(nn.Module):
    config: BertConfig
    numerics: Numerics = Numerics()

    def dense(self, name: str, x: Array) -> Array:
        """To the model's width, in float32."""
        kernel, bias = Affine(x.shape[-1], self.config.hidden_size, name=name)()
        return matmul(x, kernel, self.numerics.dtype) + bias

    def norm(self, name: str, x: Array) -> Array:
        return split_by_pack(Norm(self.config.layer_norm_eps, name=name)(split_by_pack(x)))

    def drop(self, x: Array, shared_axis: int = -2) -> Array:
        return dropout(self, x, self.numerics.dropout, shared_axis)


class Attention(_Part):
    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        heads, dtype = self.config.num_attention_heads, self.numerics.dtype
        x = x.astype(dtype)
        queries = self.dense("query", x) * (self.config.hidden_size // heads) ** -0.5
        queries, keys, values = (
            split_heads(part.astype(dtype), heads) for part in (queries, self.dense("key", x), self.dense("value", x))
        )
        mix = attend_fused if self.numerics.fused_attention else attend
        # Dropping a value equals dropping its attention weight for every query.
        return self.dense("out", join_heads(mix(queries, keys, self.drop(values, shared_axis=-1), None, mask)))


class FeedForward(_Part):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel, bias = Affine(self.config.hidden_size, self.config.intermediate_size, name="wi")()
        return self.dense("wo", biased_gelu(matmul(x, kernel, self.numerics.dtype, self.numerics.dtype), bias))


class Layer(_Part):
    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        shared = self.config, self.numerics
        x = self.norm("attention_norm", x + self.drop(Attention(*shared, name="attention")(x, mask)))
        return self.norm("mlp_norm", x + self.drop(FeedForward(*shared, name="mlp")(x)))


class Bert(_Part):
    @nn.compact
    def encode(self, tokens: Array, segments: Array, positions: Array, types: Array) -> Array:
        """Float32 states [packs, length, model]. `positions` start at 0 in each example."""
        config = self.config

        def table(name: str, rows: int) -> Array:
            return jnp.asarray(Weight("embedding", (rows, config.hidden_size), _NORMAL, name=name)())

        x = (
            table("token_embedder", config.vocab_size)[tokens]
            + table("position_embedder", config.max_position_embeddings)[positions + config.first_position]
            + table("type_embedder", config.type_vocab_size)[types]
        )
        x, mask = self.drop(self.norm("embedding_norm", x)), additive_mask(same_segment(segments, segments))
        layer = nn.remat(Layer) if self.numerics.rematerialise else Layer
        for index in range(config.num_hidden_layers):
            x = layer(config, self.numerics, name=f"layers_{index}")(x, mask)
        return x
