"""Makes one data folder for the SemEval-2023 specs: joins NLI4CT's files, and copies those of the other tasks."""

import argparse
import json
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qdgf_jax.errors import UserError

COPIED = ("afrisenti", "edos", "intimacy", "lewidi", "multiconer2", "valueeval")
NLI4CT = Path("nli4ct", "Complete_dataset.zip")
_STATEMENTS = {"train": "train.json", "dev": "dev.json", "test": "Gold_test.json"}  # test.json has no labels

Row = dict[str, str]


def prepare(source: Path, out: Path) -> list[str]:
    """Fills `out`, which must be new or empty, and returns the names of the task folders found in `source`."""
    if out.exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty. Name a new folder.")
    found = [name for name in COPIED if (source / name).is_dir()]
    tables = join_nli4ct(source / NLI4CT) if (source / NLI4CT).exists() else {}
    if not found and not tables:
        raise UserError(f"{source} holds neither {NLI4CT} nor any of the folders {', '.join(COPIED)}.")

    for name in found:
        (out / name).mkdir(parents=True)
        for file in filter(Path.is_file, (source / name).iterdir()):
            shutil.copyfile(file, out / name / file.name)
    for name, rows in tables.items():
        (out / "nli4ct").mkdir(parents=True, exist_ok=True)
        with (out / "nli4ct" / f"{name}.jsonl").open("w", encoding="utf-8") as lines:
            lines.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return [*found, "nli4ct"] if tables else found


def join_nli4ct(archive: Path) -> dict[str, list[Row]]:
    """The table `entailment`, with a row per statement, and `evidence`, with a row per statement and sentence."""
    tables: dict[str, list[Row]] = {"entailment": [], "evidence": []}
    try:
        with zipfile.ZipFile(archive) as files:
            for split, name in _STATEMENTS.items():
                for key, item in _read_json(files, name).items():
                    shared = {"split": split, "statement": item["Statement"], "section": item["Section_id"]}
                    trials = dict(_cited_sections(files, item))
                    report = "\n".join(f"{trial} trial: {' '.join(lines)}" for trial, lines in trials.items())
                    tables["entailment"].append({"id": key, **shared, "report": report, "entailment": item["Label"]})
                    tables["evidence"] += (shared | row for row in _evidence(key, item, trials))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"{archive} is not NLI4CT's complete data set ({error}). Download it again.") from None
    return tables


def _read_json(files: zipfile.ZipFile, name: str) -> Any:
    return json.loads(files.read(f"Complete_dataset/{name}"))


def _cited_sections(files: zipfile.ZipFile, item: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    for trial in ("Primary", "Secondary"):
        if trial_id := item.get(f"{trial}_id"):
            lines = _read_json(files, f"CT json/{trial_id}.json")[item["Section_id"]]
            yield trial, [line.strip() for line in lines]


def _evidence(key: str, item: dict[str, Any], trials: dict[str, list[str]]) -> Iterator[Row]:
    for trial, lines in trials.items():
        for index, line in enumerate(lines):
            evidence = "yes" if index in item[f"{trial}_evidence_index"] else "no"
            yield {"id": f"{key}-{trial.lower()}-{index}", "sentence": line, "evidence": evidence}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m qdgf_jax.tasks.semeval2023.prepare", description=__doc__)
    parser.add_argument("source", type=Path, help="the folder with one subfolder per task")
    parser.add_argument("out", type=Path, help="a new folder, to pass as --data-dir")
    arguments = parser.parse_args()
    try:
        prepared = prepare(arguments.source, arguments.out)
    except (UserError, OSError) as error:
        parser.exit(2, f"{error}\n")
    parser.exit(0, f"Prepared {', '.join(prepared)} in {arguments.out}.\n")


if __name__ == "__main__":
    main()
