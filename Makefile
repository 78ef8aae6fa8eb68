PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-live test-interop chaos lint bench pins

demo: .venv/installed
	@$(BIN)/python examples/licences/demo.py $(MODEL)

test: .venv/installed services
	@$(BIN)/python -m compileall -q shared api workers cli tests/harness  # The tests start hundreds of processes.
	$(BIN)/pytest -n 5 --dist worksteal $(ARGS)

test-live: .venv/installed
	$(BIN)/uv pip install -q --python $(BIN)/python gguf huggingface-hub
	scripts/conda-install llama 'llama.cpp=*=cpu*'
	$(BIN)/pytest tests/live $(ARGS)

test-interop: .venv/installed
	tests/interop/install
	$(BIN)/pytest tests/interop $(ARGS)

chaos: .venv/installed services
	$(BIN)/python -m tests.chaos $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed services
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python .tools/peers
	$(BIN)/uv pip install -q --python .tools/peers --compile-bytecode -r benchmarks/peers/requirements.txt
	$(if $(findstring --every-peer,$(ARGS)),scripts/conda-install temporal temporalio-cli=1.7.0)
	$(BIN)/python -m benchmarks $(ARGS)

pins: .venv/installed
	$(BIN)/uv pip compile -q pyproject.toml --group dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.txt
	$(BIN)/uv pip compile -q benchmarks/peers/requirements.in --python-version 3.11 --no-header --no-annotate -o benchmarks/peers/requirements.txt

.PHONY: services
services:
	@scripts/install-services

.venv/installed: pyproject.toml requirements.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -c requirements.txt uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	@touch $@
