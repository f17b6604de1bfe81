"""T5X's logical axis names for each parameter, which the sharding rules map to devices."""

import re

_AXES: dict[str, tuple[str | None, ...]] = {
    r"token_embedder/embedding": ("vocab", "embed"),
    r"(position|type)_embedder/embedding": (None, "embed"),
    r"logits_dense/kernel": ("embed", "vocab"),
    r"rel_embedding": ("heads", "relpos_buckets"),
    r"(query|key|value)/kernel": ("embed", "joined_kv"),
    r"/out/kernel": ("joined_kv", "embed"),
    r"/wi(_\d)?/kernel": ("embed", "mlp"),
    r"/wo/kernel": ("mlp", "embed"),
    r"norm/scale": ("embed",),
}


def logical_axes(name: str, rank: int) -> tuple[str | None, ...]:
    """A parameter that no pattern names, such as a bias or a task head, has unnamed axes and is replicated."""
    return next((axes for pattern, axes in _AXES.items() if re.search(f"{pattern}$", name)), (None,) * rank)
