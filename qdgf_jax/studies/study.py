"""From a study file to its runs and its tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qdgf_jax.buckets import fetched, remove
from qdgf_jax.reports.html import Section, render_report
from qdgf_jax.reports.tables import Table
from qdgf_jax.runs import REPORT, RunFolder, out_folder
from qdgf_jax.settings import Bindings, user_bindings
from qdgf_jax.studies.bench import Bench
from qdgf_jax.studies.files import Split, Transfer, load_study, slug
from qdgf_jax.studies.grid import run_grid
from qdgf_jax.studies.grid_tables import grid_sections
from qdgf_jax.studies.transfer import run_transfer
from qdgf_jax.studies.transfer_tables import transfer_sections

MARKDOWN, TABLES = "report.md", "tables"


def run_study(
    file: str | Path,
    out: str | Path,
    *,
    split: Split | None = None,
    data_dir: str | Path | None = None,
    bindings: Bindings = (),
) -> list[Section]:
    """Trains whatever `out` does not hold yet, and writes the tables. `bindings` win over the file's settings."""
    file = fetched(file)
    study, folder = load_study(file), RunFolder(out_folder(out))
    data = None if data_dir is None else Path(data_dir)
    bench = Bench(study, file.parent, folder.path, split or study.split, data, user_bindings((), bindings))
    with folder.claim({"kind": f"{study.kind} study"}):
        if isinstance(study, Transfer):
            sections = transfer_sections(study, run_transfer(study, bench), bench.split)
        else:
            sections = grid_sections(study, run_grid(study, bench), bench.split)
        _write_tables(folder, study.title, sections)
    return sections


def _write_tables(folder: RunFolder, title: str, sections: Sequence[Section]) -> None:
    for stale in (folder.path / TABLES).glob("[0-9][0-9]*-*.csv"):
        remove(stale)
    pages: list[str] = []
    for section in sections:
        for table in (block for block in section.blocks if isinstance(block, Table)):
            heading = f"{table.title} ({section.title})"
            pages.append(replace(table, title=heading).to_markdown())
            folder.write(f"{TABLES}/{len(pages):02}-{slug(heading)}.csv", table.to_csv())
    folder.write(MARKDOWN, "\n".join(pages))
    folder.write(REPORT, render_report(sections=sections, title=title))
