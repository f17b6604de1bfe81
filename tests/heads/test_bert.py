"""The encoders against Transformers and PyTorch, and their weight files."""

import json
import shutil

import jax
import numpy as np
import pytest
from flax.serialization import msgpack_serialize
from flax.traverse_util import unflatten_dict

from qdgf_jax.encoding.head_examples import Sentence
from qdgf_jax.encoding.packing import collate
from qdgf_jax.errors import UserError
from qdgf_jax.families.heads.encoders import encode, open_encoder
from qdgf_jax.models.axes import logical_axes
from qdgf_jax.models.bert import Bert
from qdgf_jax.models.bert_config import BertConfig
from qdgf_jax.models.bert_weights import load_bert, to_hub_tensors
from qdgf_jax.models.layers import Numerics
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.tensor_files import read_safetensors, write_safetensors


def unpack(states, segments):
    return [states[row][numbers == n] for row, numbers in enumerate(segments) for n in range(1, numbers.max() + 1)]


@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta"])
def test_packed_states_match_transformers_on_single_texts(model_type, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    shapes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    settings = transformers.AutoConfig.for_model(model_type, vocab_size=50, max_position_embeddings=12, **shapes)
    reference = transformers.AutoModelForMaskedLM.from_config(settings).eval()
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.6)
    reference.save_pretrained(tmp_path)

    source, random = ModelSource(str(tmp_path)), np.random.default_rng(0)
    config, weights = BertConfig.from_json(source.config), load_bert(source)
    texts = [Sentence(random.integers(2, 50, n), np.arange(n), np.arange(n) // 3 % 2, np.zeros(n)) for n in (10, 3, 5)]
    (batch,) = collate([[(texts[0],), (texts[1],)], [(texts[2],)]], (16,), (texts[0],))
    states = jax.jit(encode, static_argnums=0)(Bert(config), weights, batch)
    for text, found in zip(texts, unpack(np.asarray(states), batch.segments), strict=True):
        tokens, types = torch.tensor(text.tokens[None]), torch.tensor(text.types[None])
        expected = reference.base_model(tokens, token_type_ids=types).last_hidden_state[0].detach().numpy()
        np.testing.assert_allclose(found, expected, atol=1e-4)

    exported, original = to_hub_tensors(config, weights), reference.base_model.state_dict()
    assert exported.keys() == original.keys()
    assert all(np.array_equal(exported[name], original[name]) for name in original)


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "model")


def assert_same_weights(folder, other):
    np.testing.assert_equal(load_bert(ModelSource(str(folder))), load_bert(ModelSource(str(other))))


def test_reads_the_names_of_the_first_checkpoints(tiny_bert, folder):
    tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in read_safetensors(folder / "model.safetensors").items()
    }
    unused = ("bert.pooler.dense.bias", "cls.seq_relationship.bias", "bert.embeddings.position_ids")
    write_safetensors(tensors | dict.fromkeys(unused, np.zeros(2)), folder / "model.safetensors")
    assert_same_weights(folder, tiny_bert)


def test_reads_flax_msgpack(tiny_bert, folder):
    tree = {}
    for name, x in read_safetensors(folder / "model.safetensors").items():
        leaf = "scale" if "Norm" in name else "embedding" if name.startswith("embeddings") else "kernel"
        tree[name.replace("weight", leaf)] = x.T if leaf == "kernel" else x
    (folder / "model.safetensors").unlink()
    (folder / "flax_model.msgpack").write_bytes(msgpack_serialize(unflatten_dict(tree, sep=".")))
    assert_same_weights(folder, tiny_bert)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 2}, "layer.1.attention.self.query.weight is missing"),
        ({"num_hidden_layers": 0}, "is not part of the network"),
        ({"intermediate_size": 48}, "has the shape"),
        ({"position_embedding_type": "relative_key"}, "only 'absolute' is supported"),
        ({"model_type": "deberta-v2"}, "Choose one of type bert"),
    ],
)
def test_refuses_a_model_that_it_would_misread(folder, change, message):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    source = ModelSource(str(folder))
    with pytest.raises(UserError, match=message):
        open_encoder(source, Numerics()).load(source)


def test_every_matrix_has_axes_to_shard(tiny_bert):
    matrices = [name for name, x in load_bert(ModelSource(str(tiny_bert))).items() if x.ndim == 2]
    assert len(matrices) == 9
    assert all("embed" in logical_axes(name, 2) for name in matrices)
