"""Installs the top-level `gin/` and `tasks/` folders inside the package; all else is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

INSIDE = ("gin", "tasks")

setup(
    packages=[
        *find_namespace_packages(include=["qdgf_jax", "qdgf_jax.*"], exclude=["*__pycache__"]),
        *(
            f"qdgf_jax.{package}"
            for top in INSIDE
            for package in find_namespace_packages(include=[top, f"{top}.*"], exclude=["*__pycache__"])
        ),
    ],
    package_dir={"qdgf_jax": "qdgf_jax", **{f"qdgf_jax.{top}": top for top in INSIDE}},
    package_data={"": ["py.typed", "*.gin", "*.toml", "*.csv", "*.jsonl", "*.html", "*.css", "*.jinja", "*.md"]},
)
