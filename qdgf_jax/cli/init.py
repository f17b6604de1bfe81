"""`qdgf init`."""

from pathlib import Path
from typing import Annotated

import typer

from qdgf_jax.buckets import fetched, publish, url_of
from qdgf_jax.cli.options import column_names


def init(
    data: Annotated[Path, typer.Argument(help="The table: CSV, TSV, JSON Lines, Parquet, Excel or CoNLL.")],
    text: Annotated[str, typer.Option(metavar="COL[,COL]", help="The columns that the model reads.")],
    main: Annotated[str, typer.Option(metavar="COL[,COL]", help="The columns to predict.")],
    out: Annotated[Path, typer.Option(metavar="SPEC", help="Where to write the spec.")],
    encoding: Annotated[str, typer.Option(help="The table's encoding.")] = "utf-8",
    sheet: Annotated[str | None, typer.Option(help="The sheet, if a workbook has several.")] = None,
) -> None:
    """Propose a commented spec for a table."""
    from qdgf_jax.data.propose import propose_spec
    from qdgf_jax.errors import UserError

    if (out := fetched(out)).exists():
        raise UserError(f"{out} already exists. Remove it, or name another file with --out.")
    spec = propose_spec(data, column_names(text), column_names(main), out, encoding=encoding, sheet=sheet)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(spec, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from None
    publish(out)
    typer.echo(f"Wrote {url_of(out)}. Read it, then run `qdgf check` on it.", err=True)
