"""What the tables of a spec and of a study file have in common."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from qdgf_jax.data.names import listing, quote, suggestion


def require_known(kind: str, names: Iterable[str], known: Mapping[str, Any]) -> None:
    """Raises a ValueError, which pydantic reports under the key that it was validating."""
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or f" Known: {listing(known, 30) or 'none'}."
            raise ValueError(f"there is no {kind} {quote(name)}.{hint}")


class StrictTable(BaseModel):
    """A misspelt key is an error, since it would otherwise be ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        require_known("key", given if isinstance(given, Mapping) else (), cls.model_fields)
        return given
