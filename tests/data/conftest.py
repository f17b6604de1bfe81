import json

import pytest

from qdgf_jax.data.dataset import load_dataset
from qdgf_jax.data.spec import load_spec


@pytest.fixture
def write_file(tmp_path):
    """Writes text, bytes or a list of dicts (as JSON Lines), and returns the path."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load_table(write_file):
    """Loads one table with the main task `label`. Its `split` column, or else a dev file, keeps rows in place."""

    def load(content, task="", data="", name=None, **options):
        name = name or ("rows.jsonl" if isinstance(content, list) else "rows.csv")
        write_file(name, content)
        files = f'path = "{name}"' if "split" in data else f'train = "{name}"\ndev = "{name}"'
        spec = f'[data]\n{files}\ntext = "text"\n{data}\n[tasks.label]\nrole = "main"\n{task}\n'
        return load_dataset(load_spec(write_file("spec.toml", spec)), **options)

    return load
