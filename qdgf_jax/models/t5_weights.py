"""T5's parameters: their names here and in Transformers, their shapes, and strict loading."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from qdgf_jax.models.layers import EMBEDDING
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.t5 import OUTPUT
from qdgf_jax.models.t5_config import T5Config
from qdgf_jax.models.t5x_checkpoints import read_checkpoint
from qdgf_jax.models.tensor_files import Tensors, read_hub_tensors, read_own_tensors, require_shapes

# Copies of the embedding, and a bias that T5 1.0's checkpoints carry but no layer reads.
_REDUNDANT = (
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
)
_ATTENTIONS = {
    "encoder": [("attention", "pre_attention_layer_norm", "SelfAttention")],
    "decoder": [
        ("self_attention", "pre_self_attention_layer_norm", "SelfAttention"),
        ("encoder_decoder_attention", "pre_cross_attention_layer_norm", "EncDecAttention"),
    ],
}


class Parameter(NamedTuple):
    name: str
    hub_name: str
    shape: tuple[int, ...]

    def turned(self, tensor: np.ndarray) -> np.ndarray:
        """Between Transformers' axis order and T5X's, either way."""
        return tensor if self.name == EMBEDDING else tensor.T


def parameters(config: T5Config) -> Iterator[Parameter]:
    model, joined, wide = config.d_model, config.num_heads * config.d_kv, config.d_ff
    yield Parameter(EMBEDDING, "shared.weight", (config.vocab_size, model))
    yield Parameter(OUTPUT, "lm_head.weight", (model, config.vocab_size))
    for stack, layers in (("encoder", config.num_layers), ("decoder", config.num_decoder_layers)):
        yield Parameter(f"{stack}/{stack}_norm/scale", f"{stack}.final_layer_norm.weight", (model,))
        yield Parameter(
            f"{stack}/relpos_bias/rel_embedding",
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
            (config.num_heads, config.relative_attention_num_buckets),
        )
        for index in range(layers):
            ours, theirs = f"{stack}/layers_{index}", f"{stack}.block.{index}.layer"
            for place, (name, norm, hub_name) in enumerate(_ATTENTIONS[stack]):
                yield Parameter(f"{ours}/{norm}/scale", f"{theirs}.{place}.layer_norm.weight", (model,))
                for part in ("query", "key", "value", "out"):
                    shape = (joined, model) if part == "out" else (model, joined)
                    hub_part = f"{theirs}.{place}.{hub_name}.{part[0]}.weight"
                    yield Parameter(f"{ours}/{name}/{part}/kernel", hub_part, shape)
            theirs += f".{len(_ATTENTIONS[stack])}"
            yield Parameter(f"{ours}/pre_mlp_layer_norm/scale", f"{theirs}.layer_norm.weight", (model,))
            for part in ("wi_0", "wi_1", "wo") if config.gated else ("wi", "wo"):
                shape = (wide, model) if part == "wo" else (model, wide)
                yield Parameter(f"{ours}/mlp/{part}/kernel", f"{theirs}.DenseReluDense.{part}.weight", shape)


def load_t5(source: ModelSource) -> Tensors:
    """Float32 weights under T5X's names. A tied output matrix becomes a copy, so all T5s have one form."""
    expected = list(parameters(T5Config.from_json(source.config)))
    tensors = read_checkpoint(source.checkpoint) if source.checkpoint else read_own_tensors(source)
    if tensors is not None:
        require_shapes(tensors, {p.name: p.shape for p in expected}, source.name)
        return tensors

    config, is_t5 = source.config, source.model_type == "t5"
    tensors = {name: x for name, x in read_hub_tensors(source).items() if name not in _REDUNDANT}
    tied = config.get("tie_word_embeddings", is_t5)
    if tied and "shared.weight" in tensors:
        tensors.setdefault("lm_head.weight", tensors["shared.weight"])
    shapes = {p.hub_name: p.shape if p.name == EMBEDDING else p.shape[::-1] for p in expected}
    require_shapes(tensors, shapes, source.name)
    weights = {p.name: np.ascontiguousarray(p.turned(tensors.pop(p.hub_name)), np.float32) for p in expected}
    # Transformers 5 writes every T5 as tied, and keeps the original meaning in scale_decoder_outputs.
    if is_t5 and config.get("scale_decoder_outputs", tied):
        weights[OUTPUT] = weights[OUTPUT] * np.float32(config["d_model"] ** -0.5)
    return weights


def to_hub_tensors(config: T5Config, weights: Mapping[str, np.ndarray]) -> Tensors:
    return {p.hub_name: p.turned(weights[p.name]) for p in parameters(config)}
