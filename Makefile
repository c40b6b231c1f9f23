# Each target works alone on a fresh clone: it makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo bench protection agents faults test lint

demo: .venv/.demo
	@rm -f examples/demo/plugward.db*
	@cd examples/demo && ../../$(BIN)/plugward check --file calls.jsonl
	@cat examples/demo/next.txt

bench: .venv/.dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

protection: .venv/.protection
	.venv/protection/bin/python -m benchmarks.protection $(ARGS)

# Linux only: the agents run in a network namespace that has nothing but loopback.
agents: .venv/.dev .venv/.agents
	PATH="$(CURDIR)/.venv/agents/node_modules/.bin:$$PATH" unshare --map-root-user --net \
		sh -c 'ip link set lo up && $(BIN)/pytest -q tests/agents/real_agents.py $(ARGS)'

faults: .venv/.dev
	$(BIN)/python -m tests.faults $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -q -n 4 --dist loadgroup $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable '.[rules]'
	@touch $@

.venv/.dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	@touch $@

.venv/.protection: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv .venv/protection
	.venv/protection/bin/python -m pip install --quiet --upgrade pip
	.venv/protection/bin/python -m pip install --quiet --group protection --editable .
	@touch $@

.venv/.agents: | $(BIN)/pip
	npm install --silent --prefix .venv/agents @anthropic-ai/claude-code@2.1.358 \
		@openai/codex@0.177.3 @google/gemini-cli@0.72.0 @github/copilot@1.0.102
	@touch $@
