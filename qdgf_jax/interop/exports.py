"""A model as a folder that Transformers or T5X loads."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qdgf_jax.encoding.layout import Chain, Layout, Question
from qdgf_jax.encoding.tokenizer import END, START
from qdgf_jax.families.heads.encoders import open_encoder
from qdgf_jax.families.heads.stored import describe_heads, read_model
from qdgf_jax.interop.asking import frame, main_chains
from qdgf_jax.models import bert_weights
from qdgf_jax.models.layers import Numerics
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.t5_config import T5Config
from qdgf_jax.models.t5_weights import load_t5, parameters, to_hub_tensors
from qdgf_jax.models.t5x_checkpoints import write_checkpoint
from qdgf_jax.models.tensor_files import OWN_WEIGHTS, write_safetensors

_ARCHITECTURES = {"t5": "T5ForConditionalGeneration", "mt5": "MT5ForConditionalGeneration"}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")


def copy_tokenizer(source: ModelSource, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, original in source.tokenizer_files().items():
        shutil.copyfile(original, folder / name)


def describe_t5(source: ModelSource, folder: Path) -> None:
    """Writes all of a model but its weights: the tokenizer and the shapes."""
    copy_tokenizer(source, folder)
    for_transformers = {
        "architectures": [_ARCHITECTURES[source.model_type]],
        "is_encoder_decoder": True,
        "scale_decoder_outputs": False,
        "pad_token_id": START,
        "eos_token_id": END,
    }
    write_json(folder / "config.json", T5Config.from_json(source.config).to_json() | for_transformers)


def export_t5_for_transformers(source: ModelSource, folder: Path) -> None:
    describe_t5(source, folder)
    write_safetensors(to_hub_tensors(T5Config.from_json(source.config), load_t5(source)), folder / "model.safetensors")


def export_t5_for_t5x(source: ModelSource, folder: Path) -> None:
    describe_t5(source, folder)
    write_checkpoint(load_t5(source), folder)


def export_heads(source: ModelSource, folder: Path) -> None:
    """The encoder as Transformers' model, and the heads in files beside it."""
    encoder = open_encoder(source, Numerics())
    (heads, weights), config = read_model(source, encoder), encoder.network.config
    copy_tokenizer(source, folder)
    if isinstance(config, T5Config):
        tensors = {p.hub_name: p.turned(weights[p.name]) for p in parameters(config) if p.name in weights}
        # Without a decoder it is no whole T5, so `--model` reads it as it reads a run.
        write_json(folder / "config.json", source.config)
        write_safetensors(weights, folder / OWN_WEIGHTS)
    else:
        tensors = bert_weights.to_hub_tensors(config, weights)
        write_json(folder / "config.json", config.to_json())
    write_safetensors(tensors, folder / "model.safetensors")
    write_safetensors(
        {name: x for name, x in weights.items() if name not in encoder.shapes}, folder / "heads.safetensors"
    )
    write_json(folder / "heads.json", describe_heads(heads))


def write_prompts(layout: Layout, folder: Path) -> None:
    """The tokens that ask the main tasks, and the script that reads them."""

    def asked(question: Question) -> dict[str, Any]:
        described = {"task": question.task.name, "prompt": layout.lead_in(question), "options": question.options}
        if question.open is None:
            return described
        allowed = question.open.tokens if layout.is_shared else None
        return described | {"allowed": allowed, "longest": question.open.longest}

    def reading(chains: Sequence[Chain]) -> dict[str, Any]:
        before, after = frame(layout, chains)
        room = layout.max_length - len(before) - len(after)
        return {"before": before, "room": room, "after": after, "chains": [list(map(asked, c)) for c in chains]}

    mains = [question.task.name for question in layout.questions if question.task.role == "main"]
    write_json(
        folder / "prompts.json", {"main": mains, "readings": [*map(reading, layout.groups(main_chains(layout)))]}
    )
    shutil.copyfile(Path(__file__).with_name("ask.py"), folder / "ask.py")
