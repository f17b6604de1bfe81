"""A model with heads as a run stores it: the encoder's and the heads' weights, and what each head answers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter, ValidationError

from qdgf_jax.encoding.heads import Head
from qdgf_jax.errors import UserError
from qdgf_jax.families.heads.encoders import Encoder
from qdgf_jax.models.heads import head_shapes, parameter_name
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.tensor_files import Tensors, read_own_tensors, require_shapes

_KEY = "task_heads"  # in config.json and in the memo


def describe_heads(heads: Sequence[Head]) -> dict[str, Any]:
    return {_KEY: [asdict(head) for head in heads]}


def described_heads(document: Mapping[str, Any], model: str) -> tuple[Head, ...]:
    try:
        return TypeAdapter(tuple[Head, ...]).validate_python(document[_KEY])
    except (KeyError, ValidationError) as error:
        raise UserError(f"The run {model} is damaged: the description of its heads cannot be read.") from error


def has_heads(source: ModelSource) -> bool:
    return _KEY in source.config


def require_decoder(source: ModelSource) -> None:
    if has_heads(source):
        raise UserError(
            f"The run {source.name} has heads on an encoder and keeps no decoder, so it cannot be asked questions or "
            "write text. Train heads on it (leave Model.family unset), or start from a whole T5 or mT5 model."
        )


def read_model(source: ModelSource, encoder: Encoder) -> tuple[tuple[Head, ...], Tensors]:
    """The model's heads, if it has any, and all its weights."""
    if not has_heads(source):
        return (), encoder.load(source)
    heads, tensors = described_heads(source.config, source.name), read_own_tensors(source) or {}
    shapes = dict(encoder.shapes)
    for head in heads:
        shapes |= {parameter_name(head, part): shape for part, shape in head_shapes(head, encoder.width).items()}
    require_shapes(tensors, shapes, source.name)
    return heads, tensors
