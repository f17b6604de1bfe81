"""Named tensors in safetensors or Flax msgpack files. Nothing is unpickled."""

from collections.abc import Callable, Mapping
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from qdgf_jax.errors import UserError
from qdgf_jax.models.source import ModelSource

Tensors = dict[str, np.ndarray]

OWN_WEIGHTS = "weights.safetensors"  # under this project's parameter names, as in a run folder


def read_safetensors(path: Path) -> Tensors:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def write_safetensors(tensors: Mapping[str, np.ndarray], path: Path) -> None:
    try:
        # The library writes an array's buffer as it lies in memory, which would scramble a transposed view.
        save_file({name: np.ascontiguousarray(x) for name, x in tensors.items()}, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"{path}: {error}") from error


def _read_msgpack(path: Path) -> Tensors:
    """Transformers' Flax weights, renamed and turned to match its PyTorch ones."""
    from flax.serialization import msgpack_restore
    from flax.traverse_util import flatten_dict

    try:
        tree = flatten_dict(msgpack_restore(path.read_bytes()), sep=".")
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    tensors = {}
    for name, tensor in tree.items():
        module, _, leaf = name.rpartition(".")
        renamed = f"{module}.weight" if leaf in ("kernel", "embedding", "scale") else name
        tensors[renamed] = tensor.T if leaf == "kernel" else tensor
    return tensors


_HUB_FORMATS: dict[str, Callable[[Path], Tensors]] = {
    "model.safetensors": read_safetensors,
    "flax_model.msgpack": _read_msgpack,
}


def read_hub_tensors(source: ModelSource) -> Tensors:
    """A Transformers model's tensors under their PyTorch names, from one file or from shards."""
    for name, read in _HUB_FORMATS.items():
        if path := source.file(name):
            return read(path)
        if index := source.json(f"{name}.index.json"):
            tensors: Tensors = {}
            for shard in sorted(set(index["weight_map"].values())):
                if not (path := source.file(shard)):
                    raise UserError(f"The model {source.name} lacks {shard}, which its index names.")
                tensors |= read(path)
            return tensors
    raise UserError(
        f"The model {source.name} has no {' or '.join(_HUB_FORMATS)}. A pytorch_model.bin is a pickle and is not "
        "opened: load it with Transformers and save it again as safetensors."
    )


def read_own_tensors(source: ModelSource) -> Tensors | None:
    """The weights of a run; None for any other model."""
    path = source.folder and source.file(OWN_WEIGHTS)
    return read_safetensors(path) if path else None


def require_shapes(tensors: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]], model: str) -> None:
    """Refuses any missing, unused or misshapen tensor, since a partly loaded model would train without complaint."""
    faults = [
        *(f"{name} is missing" for name in shapes if name not in tensors),
        *(f"{name} is not part of the network" for name in tensors if name not in shapes),
        *(
            f"{name} has the shape {tensors[name].shape}, not {shape}"
            for name, shape in shapes.items()
            if name in tensors and tensors[name].shape != shape
        ),
    ]
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise UserError(f"The weights of {model} do not fit its config.json: {'; '.join(faults[:3])}{more}.")
