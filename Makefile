PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-frameworks lint benchmark

demo: .venv/.package
	$(BIN)/python examples/coding_agent --yes
	$(BIN)/agent-otel show

test: .venv/.tools
	$(BIN)/python -m pytest -n auto

test-frameworks: .venv/.tools
	$(BIN)/python -m pytest -m frameworks -n auto --dist loadgroup

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

benchmark: .venv/.tools
	$(BIN)/python -m benchmarks

.venv/.package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Dependency groups need pip 25.1.
.venv/.tools: .venv/.package
	$(BIN)/python -m pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable '.[query,mcp,prices]' --group test --group lint
	touch $@
