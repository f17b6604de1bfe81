"""A TFDS builder for recipe tables: `RecipeTable("recipes.csv").download_and_prepare()`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qdgf_jax.data.splits import split_name
from qdgf_jax.data.tables import read_table, row_name
from qdgf_jax.errors import UserError
from qdgf_jax.interop.stack import tfds

_DEMO = Path(__file__).parent / "demo" / "synthetic_recipes.csv"
_TFDS_SPLITS = {"train": "train", "dev": "validation", "test": "test"}


class RecipeTable(tfds.core.GeneratorBasedBuilder):
    """Every column of a table as text, with "" for a blank. Its `split` column, if any, gives the splits."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self, table: str | Path = _DEMO, *, encoding: str = "utf-8", config: Any = None, **options: Any
    ) -> None:
        """`config` names this table among others, and is by default the file's name."""
        self._table = read_table(table, encoding, ["title", "instructions"])
        name = config or re.sub(r"\W", "_", Path(table).name.partition(".")[0], flags=re.ASCII)
        super().__init__(config=tfds.core.BuilderConfig(name=name) if isinstance(name, str) else name, **options)

    def _info(self) -> Any:
        features = tfds.features.FeaturesDict({name: tfds.features.Text() for name in self._table.column_names})
        description = "Recipes with their labels, from a local table."
        return tfds.core.DatasetInfo(builder=self, description=description, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        has_splits = "split" in self._table.column_names
        rows: dict[str, list[int]] = {}
        for index, cell in enumerate(self._table["split"].to_pylist() if has_splits else ["train"] * len(self._table)):
            if (split := split_name(cell)) is None:
                raise UserError(f"{row_name(self._table, index)}: the split is {cell!r}, not train, dev or test.")
            rows.setdefault(_TFDS_SPLITS[split], []).append(index)
        return {split: self._generate_examples(indices) for split, indices in rows.items()}

    def _generate_examples(self, indices: list[int]) -> Iterator[tuple[int, dict[str, str]]]:
        for index, row in zip(indices, self._table.take(indices).to_pylist(), strict=True):
            yield index, {name: cell or "" for name, cell in row.items()}
