"""Importing this registers the shipped tables with SeqIO, as `paper_mixture`, `demo_shared` and so on.

The vocabulary is mT5's, or that of the model which the environment variable QDGF_MODEL names.
"""

import os
from pathlib import Path

from qdgf_jax.mixtures import register_tasks

_HERE = Path(__file__).parent

for _name, _spec in {"paper": _HERE / "paper.toml", "demo": _HERE / "demo" / "recipes.toml"}.items():
    register_tasks(_spec, _name, model=os.environ.get("QDGF_MODEL"))
