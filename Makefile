PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test lint spec bench

serve: .venv/has-base
	@$(BIN)/receivers serve $(ARGS)

test: .venv/has-test
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

spec: .venv/has-base
	$(BIN)/receivers spec --output docs/spec.md

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
