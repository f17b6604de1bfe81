"""A spec's rows, from files or from TFDS."""

from collections.abc import Iterator

import pyarrow as pa

from qdgf_jax.data.dataset import Dataset, load_dataset
from qdgf_jax.data.spec import Spec
from qdgf_jax.recipes.preparations import PREPARATIONS


def _read_tfds(name: str, folder: str | None) -> Iterator[tuple[str, pa.Table]]:
    from qdgf_jax.interop.tfds_tables import read_tfds  # TensorFlow, for those specs only that need it

    return read_tfds(name, folder)


def open_dataset(spec: Spec) -> Dataset:
    return load_dataset(spec, PREPARATIONS, _read_tfds)
