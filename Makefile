PYTHON ?= $(shell command -v python3)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: report test long faults oldest bench mi-suite gpu install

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

# In an environment of its own, with the lowest version that pyproject.toml allows of each dependency.
oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n 's/^    "\(.*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-oldest/lowest.txt
	.venv-oldest/bin/pip install --quiet --requirement .venv-oldest/lowest.txt --editable ".[dev]"
	.venv-oldest/bin/pytest --numprocesses 2 --dist loadgroup

bench: install
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	.venv/bin/python -m benchmarks.inputs
	for name in ei ei_wide vib vib_curve views modules embed mi sweep interfaces; do .venv/bin/python -m benchmarks.$$name || exit; done

# The tasks are drawn in an environment of their own.
mi-suite: install
	$(PYTHON) -m venv .venv-mi
	.venv-mi/bin/pip install --quiet --requirement benchmarks/mi-suite.txt
	.venv-mi/bin/python benchmarks/mi_tasks.py .infosweep/mi-suite 101 102 103
	.venv/bin/python -m benchmarks.mi_suite .infosweep/mi-suite

gpu: install
	.venv/bin/python -m benchmarks.inputs
	.venv/bin/pytest tests/test_cuda.py
	.venv/bin/python -m benchmarks.gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
