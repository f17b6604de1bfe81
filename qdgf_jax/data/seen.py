"""Which texts a model was trained on, kept as hashes, so that it is not scored on them unawares."""

from collections.abc import Collection

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.splits import text_key


def _hashes(rows: Rows) -> list[str]:
    return [text_key(fields)[:8].hex() for fields in rows.texts]


def describe_seen(train: Rows) -> dict[str, str]:
    return {"texts": " ".join(sorted(set(_hashes(train))))}


def unseen(rows: Rows, seen: Collection[str]) -> Rows:
    return rows.take(index for index, key in enumerate(_hashes(rows)) if key not in seen)


def read_seen(stored: dict[str, str]) -> frozenset[str]:
    return frozenset(stored["texts"].split())
