PYTHON ?= $(shell command -v python3)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: report test faults bench install

report: install
	.venv/bin/dvc repro

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest

faults: install
	.venv/bin/pytest -m faults

bench: install
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	.venv/bin/python -m benchmarks.inputs
	for name in ei vib views mi sweep interfaces; do .venv/bin/python -m benchmarks.$$name || exit; done

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
