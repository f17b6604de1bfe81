"""Training, dev and test rows: by a column's values, or by a seeded choice."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence

from qdgf_jax.data.names import fold
from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Task

SPLITS = ("train", "dev", "test")
HELD_OUT_SHARE = 0.1
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("dev", "development", "devel", "val", "valid", "validation", "validate"), "dev"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}


def split_name(cell: str | None) -> str | None:
    return _SPLIT_NAMES.get(fold(cell or ""))


def text_key(fields: Sequence[str]) -> bytes:
    """Equal for texts that differ at most in case and spaces. Its order is the seeded shuffle."""
    text = " ".join(unicodedata.normalize("NFC", " ".join(fields)).casefold().split())
    return hashlib.blake2b(text.encode(), digest_size=12, key=b"split").digest()


def hold_out(rows: Rows, tasks: Sequence[Task], parts: int) -> list[Rows]:
    """The rows that stay for training, then `parts` held-out sets of a tenth each.

    Equal texts stay together, and the choice does not depend on the rows' order. Rows without a main label, and the
    last rows of a main task's class, stay for training.
    """
    main = [task for task in tasks if task.role == "main"]
    groups: dict[bytes, list[int]] = {}
    for i, fields in enumerate(rows.texts):
        groups.setdefault(text_key(fields), []).append(i)

    def answers(i: int) -> list[tuple[str, object]]:
        labels = ((task, rows.labels[task.name][i]) for task in main)
        return [(task.name, label if task.type == "class" else None) for task, label in labels if label is not None]

    left: Counter[tuple[str, object]] = Counter()
    labelled = 0
    for found in filter(None, map(answers, range(len(rows)))):
        left.update(found)
        labelled += 1
    wanted = max(1, round(HELD_OUT_SHARE * labelled))
    held: list[list[int]] = [[] for _ in range(parts)]
    for key in sorted(groups):
        part = next((part for part in held if len(part) < wanted), None)
        if part is None:
            break
        taken = Counter(answer for i in groups[key] for answer in answers(i))
        fits = len(groups[key]) <= max(2 * wanted - len(part), 10)
        if taken and fits and all(left[answer] > count for answer, count in taken.items()):
            left.subtract(taken)
            part.extend(groups[key])
    gone = {i for part in held for i in part}
    return [rows.take(i for i in range(len(rows)) if i not in gone), *(rows.take(sorted(part)) for part in held)]
