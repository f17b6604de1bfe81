"""T5X checkpoints, read and written without T5X. Both of its formats are read: msgpack with TensorStore, and Orbax."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from qdgf_jax.errors import UserError

_INDEX, _ORBAX_STATE = "checkpoint", "state"
_EMBEDDING, _OUTPUT = "token_embedder/embedding", "decoder/logits_dense/kernel"
_LEAST_FACTORED = 128  # T5X's Adafactor factors a matrix whose sides are both this long


def _is_checkpoint(path: Path) -> bool:
    return (path / _INDEX).is_file() or (path / _ORBAX_STATE / "_METADATA").is_file()


def find_checkpoint(path: Path) -> Path | None:
    """`path` if it is a checkpoint, or else the latest one in it."""
    if _is_checkpoint(path):
        return path
    steps = {
        int(found[1]): entry for entry in path.glob("*") if (found := re.fullmatch(r"checkpoint_(\d+)", entry.name))
    }
    return next((steps[step] for step in sorted(steps, reverse=True) if _is_checkpoint(steps[step])), None)


@contextmanager
def _reading(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise UserError(f"{checkpoint} cannot be read as a T5X checkpoint of T5: {error!r:.200}") from error


def _zarr(checkpoint: Path, name: str) -> dict[str, Any]:
    return {"driver": "zarr", "kvstore": {"driver": "file", "path": str(checkpoint.absolute() / name)}}


def _orbax_folder(checkpoint: Path) -> Any:
    from etils import epath

    return epath.Path(checkpoint.absolute() / _ORBAX_STATE)


def stored_parameters(checkpoint: Path) -> dict[str, Any]:
    """The parameters as things with a shape; large ones are not read yet."""
    from flax.serialization import msgpack_restore
    from flax.traverse_util import flatten_dict

    if not (checkpoint / _INDEX).is_file():
        import orbax.checkpoint as ocp

        described = ocp.PyTreeCheckpointHandler().metadata(_orbax_folder(checkpoint))
        return flatten_dict(described.tree["target"], sep="/")

    import tensorstore

    def opened(spec: Mapping[str, Any]) -> Any:
        # The index may name the bucket that it was written to. The arrays lie beside it, wherever it is now.
        name = Path(spec.get("path") or spec["kvstore"]["path"]).name
        return tensorstore.open(_zarr(checkpoint, name), read=True).result()

    index = msgpack_restore((checkpoint / _INDEX).read_bytes())
    leaves = flatten_dict(index.get("optimizer", index)["target"], is_leaf=lambda _, node: "kvstore" in node, sep="/")
    return {name: opened(leaf) if isinstance(leaf, dict) else leaf for name, leaf in leaves.items()}


def _read_orbax(checkpoint: Path, names: Mapping[str, Any]) -> dict[str, Any]:
    import orbax.checkpoint as ocp
    from flax.traverse_util import flatten_dict, unflatten_dict

    def tree(leaf: Any) -> dict[str, Any]:
        return {"target": unflatten_dict(dict.fromkeys(names, leaf), sep="/")}

    on_host = tree(ocp.RestoreArgs(restore_type=np.ndarray))
    wanted = ocp.args.PyTreeRestore(tree(0), restore_args=on_host, partial_restore=True)
    restored = ocp.PyTreeCheckpointHandler().restore(_orbax_folder(checkpoint), args=wanted)
    return flatten_dict(restored["target"], sep="/")


def read_checkpoint(checkpoint: Path) -> dict[str, np.ndarray]:
    """The weights in float32, without the optimiser's state. A tied output matrix becomes a scaled copy."""
    with _reading(checkpoint):
        stored = stored_parameters(checkpoint)
        stored = stored if (checkpoint / _INDEX).is_file() else _read_orbax(checkpoint, stored)
        weights = {name: _as_float32(np.asarray(array)) for name, array in stored.items()}
        if _OUTPUT not in weights:
            weights[_OUTPUT] = weights[_EMBEDDING].T * np.float32(weights[_EMBEDDING].shape[1] ** -0.5)
    return weights


def _as_float32(array: np.ndarray) -> np.ndarray:
    import ml_dtypes

    # Early checkpoints store bfloat16 as its bits.
    return (array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array).astype(np.float32, copy=False)


def checkpoint_config(checkpoint: Path) -> dict[str, Any]:
    """The `config.json` that the parameters' shapes imply."""
    with _reading(checkpoint):
        shapes = {name: tuple(array.shape) for name, array in stored_parameters(checkpoint).items()}
        vocabulary, model = shapes[_EMBEDDING]
        heads, buckets = shapes["encoder/relpos_bias/rel_embedding"]

        def layers(stack: str) -> int:
            return sum(name.startswith(stack) and name.endswith("mlp/wo/kernel") for name in shapes)

        return {
            "model_type": "mt5" if vocabulary == 250_112 else "t5",
            "vocab_size": vocabulary,
            "d_model": model,
            "d_kv": shapes["encoder/layers_0/attention/query/kernel"][1] // heads,
            "d_ff": shapes["encoder/layers_0/mlp/wo/kernel"][0],
            "num_heads": heads,
            "num_layers": layers("encoder"),
            "num_decoder_layers": layers("decoder"),
            "feed_forward_proj": "gated-gelu" if "encoder/layers_0/mlp/wi_0/kernel" in shapes else "relu",
            "relative_attention_num_buckets": buckets,
        }


def _fresh_moments(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The state of T5X's default Adafactor before its first step."""
    is_factored = len(shape) == 2 and min(shape) >= _LEAST_FACTORED
    used = {"v_row": (min(shape),), "v_col": (max(shape),)} if is_factored else {"v": shape}
    return {name: np.zeros(used.get(name, (1,)), np.float32) for name in ("m", "v", "v_col", "v_row")}


def write_checkpoint(weights: Mapping[str, np.ndarray], folder: Path) -> Path:
    """Writes `checkpoint_0` into `folder`, in the format of the public T5X checkpoints."""
    import tensorstore
    from flax.serialization import msgpack_serialize
    from flax.traverse_util import unflatten_dict

    checkpoint = folder / "checkpoint_0"

    def written(name: str, array: np.ndarray) -> dict[str, Any]:
        name = name.replace("/", ".")
        chunks = [min(side, 4096) for side in array.shape]
        metadata = {"shape": list(array.shape), "chunks": chunks, "compressor": None}
        described = {"driver": "zarr", "dtype": "float32", "metadata": metadata}
        store = tensorstore.open(described | _zarr(checkpoint, name), create=True, delete_existing=True).result()
        store.write(array).result()
        return described | {"kvstore": {"driver": "file", "path": name}}

    state: dict[str, Any] = {"state/step": np.zeros((), np.int32)}
    for name, array in weights.items():
        state[f"target/{name}"] = written(f"target/{name}", array)
        state[f"state/param_states/{name}"] = _fresh_moments(array.shape)
    # The index comes last, so that a folder with one is a whole checkpoint.
    (checkpoint / _INDEX).write_bytes(msgpack_serialize({"version": 3, "optimizer": unflatten_dict(state, sep="/")}))
    return checkpoint
