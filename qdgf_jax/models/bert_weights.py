"""BERT's parameters: their names here and in Transformers, their shapes, and strict loading."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from qdgf_jax.models.bert_config import BertConfig
from qdgf_jax.models.layers import EMBEDDING
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.tensor_files import Tensors, read_hub_tensors, require_shapes

# What Transformers' task classes put on top of the encoder, and two constant buffers of its older versions.
_UNUSED = re.compile(r"(cls|lm_head|pooler|classifier|qa_outputs)\.|embeddings\.(position|token_type)_ids$")


class Parameter(NamedTuple):
    name: str
    hub_name: str
    shape: tuple[int, ...]

    @property
    def hub_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.name.endswith("kernel") else self.shape

    def turned(self, tensor: np.ndarray) -> np.ndarray:
        """Between Transformers' axis order and Flax's, either way."""
        return tensor.T if self.name.endswith("kernel") else tensor


def _with_bias(name: str, hub_name: str, *shape: int) -> Iterator[Parameter]:
    yield Parameter(f"{name}/{'kernel' if len(shape) == 2 else 'scale'}", f"{hub_name}.weight", shape)
    yield Parameter(f"{name}/bias", f"{hub_name}.bias", shape[-1:])


def parameters(config: BertConfig) -> Iterator[Parameter]:
    model, wide = config.hidden_size, config.intermediate_size
    for name, hub_name, rows in (
        (EMBEDDING, "word", config.vocab_size),
        ("position_embedder/embedding", "position", config.max_position_embeddings),
        ("type_embedder/embedding", "token_type", config.type_vocab_size),
    ):
        yield Parameter(name, f"embeddings.{hub_name}_embeddings.weight", (rows, model))
    yield from _with_bias("embedding_norm", "embeddings.LayerNorm", model)
    for index in range(config.num_hidden_layers):
        ours, theirs = f"layers_{index}", f"encoder.layer.{index}"
        for part in ("query", "key", "value"):
            yield from _with_bias(f"{ours}/attention/{part}", f"{theirs}.attention.self.{part}", model, model)
        yield from _with_bias(f"{ours}/attention/out", f"{theirs}.attention.output.dense", model, model)
        yield from _with_bias(f"{ours}/attention_norm", f"{theirs}.attention.output.LayerNorm", model)
        yield from _with_bias(f"{ours}/mlp/wi", f"{theirs}.intermediate.dense", model, wide)
        yield from _with_bias(f"{ours}/mlp/wo", f"{theirs}.output.dense", wide, model)
        yield from _with_bias(f"{ours}/mlp_norm", f"{theirs}.output.LayerNorm", model)


def _plain_name(name: str) -> str:
    """Without a task class's prefix, and with today's names for what the first checkpoints call gamma and beta."""
    return re.sub(r"^(bert|roberta)\.", "", name).replace(".gamma", ".weight").replace(".beta", ".bias")


def load_bert(source: ModelSource) -> Tensors:
    """A Transformers model's encoder, in float32 and under the names used here."""
    expected = list(parameters(BertConfig.from_json(source.config)))
    tensors = {_plain_name(name): x for name, x in read_hub_tensors(source).items()}
    tensors = {name: x for name, x in tensors.items() if not _UNUSED.match(name)}
    require_shapes(tensors, {p.hub_name: p.hub_shape for p in expected}, source.name)
    return {p.name: np.ascontiguousarray(p.turned(tensors.pop(p.hub_name)), np.float32) for p in expected}


def to_hub_tensors(config: BertConfig, weights: Mapping[str, np.ndarray]) -> Tensors:
    """The tensors of Transformers' `AutoModel` without its pooler. Heads in `weights` are left out."""
    return {p.hub_name: p.turned(weights[p.name]) for p in parameters(config)}
