PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint format bench bench-scale bench-soak bench-catalog schema lock clean

setup: .venv/installed
	@$(BIN)/python -m lab.tools

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing Python packages into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: setup
	@$(BIN)/python -m lab.demo

# The test of the Dockerfile installs from these, so that it needs no network.
.lab/wheels: .venv/installed
	@$(BIN)/pip wheel --quiet --wheel-dir $@ --constraint constraints.txt '.[aws]' hatchling
	@touch $@

test: setup .lab/wheels
	$(BIN)/pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# PEER=path/to/prometheus-adapter makes that the baseline. PODS sets the cluster's size.
PODS ?= 10000
bench: setup
	$(BIN)/python -m lab.bench compare --pods $(PODS) $(if $(PEER),--peer $(PEER))

bench-scale: setup
	$(BIN)/python -m lab.bench scale

bench-soak: setup
	$(BIN)/python -m lab.bench soak --pods $(PODS)

bench-catalog: setup
	$(BIN)/python -m lab.bench catalog $(if $(PEER),--peer $(PEER)) $(if $(RULES),--rules $(RULES))

schema: .venv/installed
	$(BIN)/metrics-adapter schema > rules/rules.schema.json

# Pins the newest versions that pyproject.toml allows.
lock:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv .lab
