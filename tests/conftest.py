"""Tiny models and tables, made once per test run."""

import csv
import io
import json
import os
from pathlib import Path

# Libraries that could reach for a cloud are pointed at this machine before any of them is imported.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import pytest
import sentencepiece
import tokenizers

TASKS = Path(__file__).parents[1] / "tasks"
WORDS = ["red", "green", "blue", "cat", "dog", "new", "york", "city", "and", "the", "in", "a"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, "##s"]


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=1, help="how often the resume tests kill their runs")


@pytest.fixture(scope="session", autouse=True)
def local_tfds(tmp_path_factory):
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="session")
def demo_spec():
    return TASKS / "demo" / "recipes.toml"


@pytest.fixture(scope="session")
def paper_spec():
    return TASKS / "paper.toml"


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    """A folder laid out like mT5's on the hub: random weights, byte fallback, sentinels inside the pieces."""
    from qdgf_jax.models.t5_config import T5Config
    from qdgf_jax.models.t5_weights import parameters, to_hub_tensors
    from qdgf_jax.models.tensor_files import write_safetensors

    folder, pieces = tmp_path_factory.mktemp("tiny-t5"), io.BytesIO()
    lines = [
        " ".join(row).replace("_", " ")
        for path in sorted(TASKS.rglob("*.csv"))
        for row in csv.reader(path.read_text("utf-8").splitlines())
    ]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*lines, *(TASKS / "paper.toml").read_text("utf-8").splitlines()]),
        model_writer=pieces,
        vocab_size=1500,
        byte_fallback=True,
        user_defined_symbols=[f"▁<extra_id_{i}>" for i in reversed(range(100))],
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())

    config = T5Config(1536, 32, 8, 64, 4, num_layers=1, num_decoder_layers=1, model_type="mt5")
    random = np.random.default_rng(0)
    weights = {
        p.name: (random.normal(size=p.shape) * 0.15 + (len(p.shape) == 1)).astype(np.float32)
        for p in parameters(config)
    }
    write_safetensors(to_hub_tensors(config, weights), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config.to_json()))
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder laid out like BERT's on the hub: one layer of random weights, and a vocabulary of a dozen words."""
    from qdgf_jax.models.bert_config import BertConfig
    from qdgf_jax.models.bert_weights import parameters, to_hub_tensors
    from qdgf_jax.models.tensor_files import write_safetensors

    folder = tmp_path_factory.mktemp("tiny-bert")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({x: i for i, x in enumerate(PIECES)}))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    tokenizer.save(str(folder / "tokenizer.json"))

    config, random = BertConfig(len(PIECES), 32, 64, 4, 1, max_position_embeddings=24), np.random.default_rng(0)
    weights = {
        p.name: np.float32(random.normal(0, 0.3 if p.name.startswith("token") else 0.05, p.shape) + ("scale" in p.name))
        for p in parameters(config)
    }
    write_safetensors(to_hub_tensors(config, weights), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config.to_json()))
    return folder


@pytest.fixture(scope="session")
def trained(tiny_t5, demo_spec, tmp_path_factory):
    """The tiny model trained on the demo table. Tests must not change its folder."""
    import qdgf_jax

    bindings = {
        "Optimizer.learning_rate": 4e-3,
        "Optimizer.embedding_rate": 20,
        "Model.dtype": "float32",
        "Model.dropout": 0.0,
    }
    out = tmp_path_factory.mktemp("runs") / "demo"
    return qdgf_jax.train(demo_spec, out, model=tiny_t5, epochs=8, max_length=64, bindings=bindings)


@pytest.fixture
def qdgf(capsys):
    """Runs the command in this process, and returns its exit status, output and messages."""
    from qdgf_jax.cli.main import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
