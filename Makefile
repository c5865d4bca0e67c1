PYTHON ?= python3
BIN := .venv/bin
# uv installs the tools in seconds, where pip takes minutes. Like pip, it trusts the system's CAs.
UV_INSTALL := $(BIN)/uv pip install --quiet --system-certs
# Many tests wait for a timeout, so there are more workers than the two cores that we plan for.
PARALLEL := -n 4 --dist worksteal

.PHONY: serve test test-postgres test-lowest lint spec bench

serve: .venv/has-base
	@$(BIN)/receivers serve $(ARGS)

test: .venv/has-test
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-postgres: .venv/has-dev
	$(BIN)/python -m tests.postgres $(BIN)/pytest $(PARALLEL) -m 'database and not browser' $(ARGS)

# A quick part of the tests, in which each direct dependency is used, on its lowest version.
LOWEST_ON_SQLITE := tests/audit/test_command.py tests/audit/test_databases.py tests/caller \
	tests/cli/test_guard.py tests/cli/test_runs_command.py tests/conformance/test_suite.py \
	tests/sender/test_commands.py tests/sender/test_delivery.py tests/sender/test_enqueue.py \
	tests/standin/store/test_old_databases.py tests/standin/web/test_pages.py
LOWEST_ON_POSTGRES := tests/audit/test_databases.py tests/sender/test_enqueue.py \
	tests/sender/test_postgresql.py::TestLockedRows \
	tests/sender/test_stored_format.py tests/standin/store/test_old_databases.py

test-lowest: .venv/has-lowest
	.venv/lowest/bin/pytest $(LOWEST_ON_SQLITE)
	.venv/lowest/bin/python -m tests.postgres .venv/lowest/bin/pytest $(LOWEST_ON_POSTGRES)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

spec: .venv/has-base
	$(BIN)/receivers spec --output docs/spec.md
	$(BIN)/receivers spec --json --output docs/spec.json

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet 'uv>=0.13'

.venv/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-lowest: pyproject.toml | $(BIN)/uv
	$(PYTHON) -m venv --clear --without-pip .venv/lowest
	$(UV_INSTALL) --python .venv/lowest --resolution lowest-direct --editable '.[audit,postgres,testing]'
	$(UV_INSTALL) --python .venv/lowest aiosqlite greenlet hypothesis
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(UV_INSTALL) --python .venv --editable '.[$*]'
	@touch $@
