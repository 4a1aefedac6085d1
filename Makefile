PYTHON ?= python$(shell cat .python-version)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: report test long faults bench mi-suite gpu install

report: install
	.venv/bin/dvc repro

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest --numprocesses 2 --dist loadgroup

long: install
	.venv/bin/pytest -m long

faults: install
	.venv/bin/pytest -m faults

bench: install
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	.venv/bin/python -m benchmarks.inputs
	for name in ei ei_wide vib vib_curve views modules embed mi sweep interfaces; do .venv/bin/python -m benchmarks.$$name || exit; done

# The tasks are drawn in an environment of their own, whose packages have no builds for a later Python.
mi-suite: install
	python3.11 -m venv .venv-mi
	.venv-mi/bin/pip install --quiet --requirement benchmarks/mi-suite.txt
	.venv-mi/bin/python benchmarks/mi_tasks.py .infosweep/mi-suite 101 102 103
	.venv/bin/python -m benchmarks.mi_suite .infosweep/mi-suite

gpu: install
	.venv/bin/python -m benchmarks.inputs
	.venv/bin/pytest tests/test_cuda.py
	.venv/bin/python -m benchmarks.gpu

install: .venv/installed

.venv/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
