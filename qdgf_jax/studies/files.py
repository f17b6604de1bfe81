"""Study files: what to compare, in TOML."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

from qdgf_jax.data.documents import StrictTable, require_known
from qdgf_jax.data.names import listing, quote
from qdgf_jax.data.spec import Names
from qdgf_jax.errors import UserError
from qdgf_jax.settings import Settings

Split = Literal["dev", "test"]


def slug(name: str) -> str:
    """A name as a folder's or file's."""
    return re.sub(r"[\W_]+", "-", name.casefold()).strip("-")[:80] or "-"


def require_distinct_folders(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if slug(name) in seen:
            raise UserError(
                f"{quote(seen[slug(name)])} and {quote(name)} would share the folder {quote(slug(name))}. "
                "Make their names differ in a letter or digit."
            )
        seen[slug(name)] = name


def _by_gin_name(table: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `Training.epochs = 2` as a table in a table."""
    bindings: dict[str, Any] = {}
    for key, value in table.items():
        is_group = "." not in key and isinstance(value, dict)
        bindings |= {f"{key}.{name}": item for name, item in value.items()} if is_group else {key: value}
    for name, key in (("Model.name", "models"), ("Training.seed", "seeds")):
        if name in bindings:
            raise ValueError(f"a study sets {name} itself, from its key `{key}`.")
    try:
        Settings.from_bindings(bindings)
    except UserError as error:
        raise ValueError(str(error)) from None
    return bindings


SettingsTable = Annotated[dict[str, Any], AfterValidator(_by_gin_name)]
Seeds = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1), AfterValidator(lambda x: tuple(dict.fromkeys(x)))]
Subset = Annotated[tuple[str, ...] | None, BeforeValidator(lambda names: None if names == "*" else names)]


class _Study(StrictTable):
    title: str = "qdgf study"
    split: Split = "dev"
    seeds: Seeds = (0,)
    models: Names = ()  # none: the default model
    gin: Names = ()
    settings: SettingsTable = {}
    keep_weights: bool = True


class Variant(StrictTable):
    gin: Names = ()
    settings: SettingsTable = {}
    pretrained: bool = False
    seeds: Seeds | None = None  # in place of the study's


class ProtocolTable(StrictTable):
    """In the file, `after` stands among the settings."""

    after: str | None = None  # the protocol whose runs these go on from
    settings: SettingsTable = {}

    @model_validator(mode="before")
    @classmethod
    def _split(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {"after": table.get("after"), "settings": {key: table[key] for key in table if key != "after"}}


class PretrainingData(StrictTable):
    data: str
    text: Names = Field(min_length=1)
    encoding: str = "utf-8"
    settings: SettingsTable = {}


class Comparison(_Study):
    """Variants of one spec's model."""

    kind: Literal["comparison"] = "comparison"
    spec: str
    variants: dict[str, Variant] = Field(min_length=1)
    baseline: Names = ()  # none: the first variant
    questions: dict[str, Subset] = {}
    protocols: dict[str, ProtocolTable] = {}
    language_groups: dict[str, Names] = {}
    pretraining: PretrainingData | None = None
    equal_steps: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_known("variant", self.baseline, self.variants)
        for place, (name, protocol) in enumerate(self.protocols.items()):
            if protocol.after not in (None, *list(self.protocols)[:place]):
                raise ValueError(f"the protocol {quote(name)} comes `after` one that does not stand above it.")
        for name, variant in self.variants.items():
            if variant.pretrained and not self.pretraining:
                raise ValueError(f"the variant {quote(name)} is `pretrained`, which needs a [pretraining] table.")
        return self


class Source(StrictTable):
    spec: str
    domain: str | None = None
    settings: SettingsTable = {}


class Transfer(_Study):
    """What each of several data sets gains from training on the others."""

    kind: Literal["transfer"]
    datasets: dict[str, Source] = Field(min_length=2)
    multitask: dict[str, SettingsTable] = {"all": {}}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if both := set(self.datasets) & set(self.multitask):
            raise ValueError(f"{listing(sorted(both))} names both a data set and a multi-task model.")
        return self


def load_study(path: Path) -> Comparison | Transfer:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the study {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"The study {path} is not valid TOML in UTF-8: {error}.") from None
    if "tasks" in document:
        raise UserError(f"{path} is a spec. A study is another file, which names it; see docs/studies.md.")
    try:
        return (Transfer if document.get("kind") == "transfer" else Comparison).model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = fault["loc"][:2] if fault["loc"][:3:2] == ("protocols", "settings") else fault["loc"]
        key = f"`{'.'.join(map(str, place))}`: " if place else ""
        reason = fault["ctx"]["error"] if fault["type"] == "value_error" else f"{fault['msg'].lower()}."
        raise UserError(f"{path}: {key}{reason}") from None
