PYTHON ?= python3
BIN := .venv/bin
# The CUDA extra that the driver supports. Without a GPU the tests still get the compiler, to compile every kernel for CUDA.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
GPU_EXTRA := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cuda12,cuda13),cuda-compiler)
# The tests start many Pythons, and each would otherwise compile every library that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: env lab test quick lint pytest

env: .venv/.ready

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[test,$(GPU_EXTRA)]'
	touch $@

lab: env
	$(BIN)/reco lab $(LAB_OPTIONS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

test: env
	$(MAKE) --jobs 2 --keep-going lint pytest

quick: env
	$(MAKE) --jobs 2 --keep-going lint pytest TESTS='-m "not slow"'

pytest: env
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS)
