"""mT5's shapes with random weights, for timing: `python -m benchmarks.random_model --help`."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from qdgf_jax.interop.exports import copy_tokenizer
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.t5_config import MT5_SIZES
from qdgf_jax.models.t5_weights import parameters
from qdgf_jax.models.tensor_files import write_safetensors


def random_model(
    size: Annotated[str, typer.Argument(help=f"One of {', '.join(MT5_SIZES)}.")],
    out: Path,
    tokenizer: Annotated[str, typer.Option(help="The model whose tokenizer it gets.")] = "google/flan-t5-small",
) -> Path:
    """Writes a folder that qdgf and Transformers both load, unless it is there already."""
    if (out / "config.json").exists():
        return out
    copy_tokenizer(ModelSource(tokenizer), out)
    config, random = MT5_SIZES[size], np.random.default_rng(0)
    weights = {
        p.hub_name: p.turned((random.random(p.shape, np.float32) - 0.5) * 0.05 + np.float32(len(p.shape) == 1))
        for p in parameters(config)
    }
    write_safetensors(weights, out / "model.safetensors")
    (out / "config.json").write_text(json.dumps(config.to_json()))
    return out


if __name__ == "__main__":
    typer.run(random_model)
