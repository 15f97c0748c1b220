# Each target sets up what it needs, in .venv and .tools. It takes Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
APPS := $(wildcard apps/*)
# Most tests wait on processes, so more of them than cores run at once.
JOBS ?= 4

.PHONY: demo test check lint programs bench chaos constraints clean

demo: .venv/.demo
	$(BIN)/oxcart demo
	@echo
	@echo "To watch a lively workload on the dashboard: $(BIN)/oxcart demo --serve"

test: lint check

check: .venv/.dev programs
	$(BIN)/pytest --quiet --numprocesses $(JOBS) --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src bench $(addsuffix /src,$(APPS))
	$(BIN)/lint-imports

programs: .venv/.dev
	$(BIN)/python -m tests.support.programs

bench: .venv/.dev
	$(BIN)/python -m bench $(ARGS)

chaos: .venv/.dev programs
	$(BIN)/python -m tests.chaos $(ARGS)

# Pins whatever is installed now.
constraints: .venv/.dev
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv .venv-django .tools

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Oxcart needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Oxcart in .venv"
	$(PIP) --editable '.[web]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt requirements-dev.txt $(addsuffix /pyproject.toml,$(APPS)) | $(BIN)/python
	@echo "Installing Oxcart, its applications and the test tools in .venv"
	$(PIP) --requirement requirements-dev.txt
	@touch $@
