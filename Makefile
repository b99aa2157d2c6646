# 3.14, until h5py has a build for 3.15.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
DEVELOPED := .venv/developed

.PHONY: demo test test-thorough test-slow lint docs bench bench-gpu

demo: $(INSTALLED)
	$(BIN)/geodesics demo

test: $(DEVELOPED)
	$(BIN)/pytest -n 2 --dist loadfile

test-thorough: $(DEVELOPED)
	$(BIN)/pytest -n 2 --dist loadfile -m 'thorough and not slow'

test-slow: $(DEVELOPED)
	$(BIN)/pytest -m slow

lint: $(DEVELOPED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports --no-cache

# The reference formats its signatures with the ruff that it finds on the path.
docs: $(DEVELOPED)
	PATH="$(BIN):$$PATH" $(BIN)/mkdocs build --strict

bench: $(DEVELOPED)
	for name in $$($(BIN)/geodesics-bench list | cut -d ' ' -f 1); do \
		$(BIN)/geodesics-bench run $$name --out results || exit; \
	done

# Stops at once if JAX finds no GPU.
bench-gpu: export JAX_PLATFORMS := cuda,cpu
bench-gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
bench-gpu: $(DEVELOPED)
	$(BIN)/pip install --quiet --editable '.[cuda,torch]'
	$(BIN)/python -c 'import jax; print(jax.devices("gpu"))'
	for name in linear softplus race-adam race-sweep wide wide-batch; do \
		$(BIN)/geodesics-bench run $$name --out results/gpu || exit; \
	done
	$(BIN)/pytest -m 'not slow'

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(DEVELOPED): $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
