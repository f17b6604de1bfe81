"""A prepared TFDS data set as tables of text."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from qdgf_jax.data.cells import cell_text
from qdgf_jax.data.splits import split_name
from qdgf_jax.errors import UserError
from qdgf_jax.interop.stack import tfds

_log = logging.getLogger(__name__)


def _columns(feature: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Texts, numbers and class labels, and lists of them. Images, audio and matrices are no columns."""
    kinds = tfds.features
    item = feature.feature if isinstance(feature, kinds.Sequence) else feature
    if isinstance(item, kinds.FeaturesDict):
        for name, child in item.items():
            yield from _columns(child, (*path, name))
    elif isinstance(item, kinds.Tensor) and len(item.shape) <= 1:
        yield path, item


def _cell(example: Mapping[str, Any], path: tuple[str, ...], feature: Any) -> str | None:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if isinstance(feature, tfds.features.ClassLabel):  # -1 is TFDS's blank
            return None if value < 0 else feature.int2str(value)
        return value.decode() if isinstance(value, bytes) else value

    value: Any = example
    for key in path:
        value = value[key]
    value = value.to_list() if hasattr(value, "to_list") else value
    return cell_text(plain(value.tolist() if hasattr(value, "tolist") else value)) or None


def read_tfds(name: str, folder: str | None) -> Iterator[tuple[str, pa.Table]]:
    """Its train, dev and test splits. Nested features become columns such as `answers/text`. Nothing is downloaded."""
    unprepared = f"The TFDS data set {name!r} is not prepared in {folder or 'TFDS_DATA_DIR'}. Run `tfds build` first."
    try:
        builder = tfds.builder(name, data_dir=folder, try_gcs=False)
    except (ValueError, OSError) as error:
        raise UserError(unprepared) from error
    if not builder.is_prepared():
        raise UserError(unprepared)

    columns = dict(_columns(builder.info.features))
    for split in builder.info.splits:
        if (ours := split_name(split)) is None:
            _log.warning("The split %r of %s is none of train, validation and test, and is left out.", split, name)
            continue
        in_order = tfds.ReadConfig(interleave_cycle_length=1)
        cells: dict[str, list[str | None]] = {"/".join(path): [] for path in columns}
        for example in tfds.as_numpy(builder.as_dataset(split=split, shuffle_files=False, read_config=in_order)):
            for column, (path, feature) in zip(cells.values(), columns.items(), strict=True):
                column.append(_cell(example, path, feature))
        table = pa.table({key: pa.array(column, pa.string()) for key, column in cells.items()})
        yield ours, table.replace_schema_metadata({"source": f"{name} ({split})"})
