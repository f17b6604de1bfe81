"""The network against Transformers + PyTorch."""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from flax.serialization import msgpack_serialize
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file, save_file

from qdgf_jax.errors import UserError
from qdgf_jax.models.layers import Numerics, bind, initial_params
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.t5 import T5
from qdgf_jax.models.t5_config import MT5_SIZES, T5Config
from qdgf_jax.models.t5_weights import load_t5, parameters


def padded_batch(vocabulary, text_length, answer_length):
    random = np.random.default_rng(0)
    text_mask = np.arange(text_length) < np.array([[text_length], [text_length // 3]])
    answer_mask = np.arange(answer_length) < np.array([[answer_length // 2], [answer_length]])
    texts, answers = (random.integers(3, vocabulary, mask.shape) * mask for mask in (text_mask, answer_mask))
    answers[:, 0] = 0
    return texts, text_mask, answers, answer_mask


def our_logits(network, params, texts, text_mask, answers, answer_mask):
    model, positions = bind(network, params), np.broadcast_to(np.arange(answers.shape[1]), answers.shape)
    return model.decode(
        model.encode(texts, text_mask.astype(int)),
        tokens=answers,
        segments=answer_mask.astype(int),
        positions=positions,
        visible=positions[:, :, None] >= positions[:, None, :],
    )[0]


def their_logits(model, texts, text_mask, answers, answer_mask):
    texts, text_mask, answers = map(torch.tensor, (texts, text_mask, answers))
    return model.eval()(input_ids=texts, attention_mask=text_mask, decoder_input_ids=answers).logits


def assert_same_logits(name, reference, text_length=150, answer_length=6):
    source = ModelSource(str(name))
    network = T5(T5Config.from_json(source.config))
    batch = padded_batch(min(network.config.vocab_size, 250_100) - 30, text_length, answer_length)
    ours = jax.jit(lambda params: our_logits(network, params, *batch))(load_t5(source))
    with torch.no_grad():
        theirs = their_logits(reference, *batch).numpy()
    assert theirs.std() > 0.1
    np.testing.assert_allclose(np.asarray(ours)[batch[3]], theirs[batch[3]], atol=1e-3, rtol=0)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_published_models_give_transformers_logits(name):
    assert_same_logits(name, transformers.T5ForConditionalGeneration.from_pretrained(name))


def test_a_random_model_of_mt5_smalls_shapes_gives_transformers_logits(tmp_path):
    torch.manual_seed(0)
    reference = transformers.MT5ForConditionalGeneration(transformers.MT5Config())
    reference.lm_head.weight = torch.nn.Parameter(torch.randn_like(reference.shared.weight) * 0.05)
    reference.save_pretrained(tmp_path, max_shard_size="600MB")
    assert T5Config.from_json(ModelSource(str(tmp_path)).config) == MT5_SIZES["small"]
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert_same_logits(tmp_path, reference)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(("activation", "tied"), [("relu", True), ("gated-gelu", False)])
def test_folders_that_transformers_saves_keep_their_output_scale(tmp_path, activation, tied):
    torch.manual_seed(0)
    shapes = {"vocab_size": 96, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_heads": 2, "num_layers": 1}
    config = transformers.T5Config(**shapes, feed_forward_proj=activation, tie_word_embeddings=tied)
    reference = transformers.T5ForConditionalGeneration(config)
    reference.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, reference, answer_length=140)


# With 3 answer tokens cross-attention is reordered; with 40 it is not.
@pytest.mark.parametrize("answer_length", [3, 40])
def test_the_written_out_gradients_equal_pytorchs(tiny_t5, answer_length):
    source = ModelSource(str(tiny_t5))
    config = T5Config.from_json(source.config)
    batch = padded_batch(1500, 48, answer_length)
    weights = np.random.default_rng(1).normal(size=(2, answer_length, 1536)).astype("f") * batch[3][..., None]

    def gradients(numerics):
        loss = lambda params: (our_logits(T5(config, numerics), params, *batch) * weights).sum()  # noqa: E731
        return jax.jit(jax.grad(loss))(load_t5(source))

    reference = transformers.MT5ForConditionalGeneration.from_pretrained(tiny_t5)
    (their_logits(reference, *batch) * torch.tensor(weights)).sum().backward()
    exact, rounded = gradients(Numerics()), gradients(Numerics("bfloat16", rematerialise=True))
    for parameter in parameters(config):
        theirs = parameter.turned(reference.get_parameter(parameter.hub_name).grad.numpy())
        assert np.linalg.norm(exact[parameter.name] - theirs) < 1e-4 * np.linalg.norm(theirs), parameter.name
        assert np.linalg.norm(rounded[parameter.name] - theirs) < 0.1 * np.linalg.norm(theirs), parameter.name


@pytest.mark.parametrize("size", MT5_SIZES)
def test_every_size_declares_the_parameters_that_it_uses(size):
    config = T5Config(**{**vars(MT5_SIZES[size]), "num_layers": 1, "num_decoder_layers": 1})
    made = jax.eval_shape(lambda: initial_params(T5(config), jax.random.key(0)))
    assert {name: x.shape for name, x in made.items()} == {p.name: p.shape for p in parameters(config)}


def test_flax_msgpack_loads_like_safetensors(tiny_t5, tmp_path):
    tree = {}
    for name, tensor in load_file(tiny_t5 / "model.safetensors").items():
        module = name.removesuffix(".weight")
        if module.endswith(("shared", "relative_attention_bias")):
            tree[f"{module}.embedding"] = tensor
        else:
            tree[name if tensor.ndim == 1 else f"{module}.kernel"] = tensor.T
    (tmp_path / "flax_model.msgpack").write_bytes(msgpack_serialize(unflatten_dict(tree, sep=".")))
    shutil.copy(tiny_t5 / "config.json", tmp_path)
    np.testing.assert_equal(load_t5(ModelSource(str(tmp_path))), load_t5(ModelSource(str(tiny_t5))))


def test_bfloat16_files_load_as_float32(tiny_t5, tmp_path):
    tensors = {name: x.astype(jnp.bfloat16) for name, x in load_file(tiny_t5 / "model.safetensors").items()}
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(tiny_t5 / "config.json", tmp_path)
    loaded = load_t5(ModelSource(str(tmp_path)))["token_embedder/embedding"]
    assert loaded.dtype == np.float32
    np.testing.assert_array_equal(loaded, tensors["shared.weight"].astype(np.float32))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("lm_head.weight"), "lm_head.weight is missing"),
        (lambda tensors: tensors.update(extra=np.zeros(1)), "extra is not part of the network"),
        (
            lambda tensors: tensors.update({"shared.weight": np.zeros((5, 32))}),
            r"shared.weight has the shape \(5, 32\)",
        ),
    ],
)
def test_loading_is_strict(tiny_t5, tmp_path, change, message):
    tensors = load_file(tiny_t5 / "model.safetensors")
    change(tensors)
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(tiny_t5 / "config.json", tmp_path)
    with pytest.raises(UserError, match=message):
        load_t5(ModelSource(str(tmp_path)))


def test_a_pickle_is_not_opened(tiny_t5, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(ModelSource(str(tiny_t5)).config))
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickle"):
        load_t5(ModelSource(str(tmp_path)))
