# Python 3.12 gets a newer and faster JAX, so it is preferred where it runs.
PYTHON ?= $(shell python3.12 -c '' 2>/dev/null && echo python3.12 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: install demo test lint
install: .venv/installed

.venv/installed: pyproject.toml setup.py constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[seqio,dev]'
	touch $@

demo: .venv/installed
	$(BIN)/qdgf train tasks/demo/recipes.toml --out runs/demo --model google/flan-t5-small --max-length 128 --epochs 6
	$(BIN)/qdgf predict runs/demo tasks/demo/new.jsonl
	@echo "The report is runs/demo/report.html. The table is synthetic, so its scores are no evidence of quality."

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
