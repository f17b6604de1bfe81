"""Multilingual classifiers that learn from sparse side columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qdgf_jax.errors import UserError

if TYPE_CHECKING:
    from qdgf_jax.fitting import train
    from qdgf_jax.pretraining import pretrain
    from qdgf_jax.trained import TrainedModel, load

__all__ = ["TrainedModel", "UserError", "load", "pretrain", "train"]

_HOMES = {"train": "fitting", "pretrain": "pretraining", "load": "trained", "TrainedModel": "trained"}


def __getattr__(name: str) -> Any:
    """Imports JAX only when it is needed, so that `qdgf --help` answers at once."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
