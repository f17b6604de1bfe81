"""BERT, RoBERTa, XLM-R and T5's encoder behind one description."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from jax import Array

from qdgf_jax.encoding.encoder_tokenizer import EncoderTokenizer, load_bert_tokenizer, load_t5_tokenizer
from qdgf_jax.encoding.packing import Packed
from qdgf_jax.errors import UserError
from qdgf_jax.models import bert_config, bert_weights, t5_config, t5_weights
from qdgf_jax.models.bert import Bert
from qdgf_jax.models.layers import Numerics, Params, bind
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.t5 import T5
from qdgf_jax.models.tensor_files import Tensors

Network = Bert | T5


@dataclass(frozen=True)
class Encoder:
    network: Network
    tokenizer: EncoderTokenizer
    shapes: Mapping[str, tuple[int, ...]]  # of its parameters
    load: Callable[[ModelSource], Tensors]  # from a model without heads; T5's decoder comes along
    width: int
    types: int = 1
    max_length: int | None = None


def open_encoder(source: ModelSource, numerics: Numerics) -> Encoder:
    if source.model_type in t5_config.MODEL_TYPES:
        t5 = t5_config.T5Config.from_json(source.config)
        return Encoder(
            network=T5(t5, numerics),
            tokenizer=load_t5_tokenizer(source.file, source.name),
            shapes={p.name: p.shape for p in t5_weights.parameters(t5) if not p.name.startswith("decoder/")},
            load=t5_weights.load_t5,
            width=t5.d_model,
        )
    if source.model_type not in bert_config.MODEL_TYPES:
        supported = ", ".join((*bert_config.MODEL_TYPES, *t5_config.MODEL_TYPES))
        raise UserError(f"The model {source.name} is of type {source.model_type}. Choose one of type {supported}.")
    bert = bert_config.BertConfig.from_json(source.config)
    return Encoder(
        network=Bert(bert, numerics),
        tokenizer=load_bert_tokenizer(source.file, source.name),
        shapes={p.name: p.shape for p in bert_weights.parameters(bert)},
        load=bert_weights.load_bert,
        width=bert.hidden_size,
        types=bert.type_vocab_size,
        max_length=bert.max_length,
    )


def encode(network: Network, params: Params, text: Packed, key: Array | None = None) -> Array:
    """[packs, length, model]"""
    bound, sentence = bind(network, params, key), text.values
    if isinstance(network, T5):
        return bound.encode(sentence.tokens, text.segments).states
    return bound.encode(sentence.tokens, text.segments, sentence.positions, sentence.types)
