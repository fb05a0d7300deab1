# Every target sets up what it needs, given Python 3.11 or later.
PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
UV := .venv-uv/bin/uv
FOR_BEHAVIOUR_TESTS := duckdb hypothesis plotly polars psutil pyarrow pytest pytest-timeout pytest-xdist sqlalchemy
PROTOC := .venv-proto/bin/python -m grpc_tools.protoc -Iexecutor_sidecar/wire=proto proto/executor.proto
WITH_OWN_TARGET := docs e2e frameworks install packaging released
FRAMEWORKS := dspy fastmcp openai_agents pydantic_ai smolagents
FRAMEWORK_NEEDS := $(FRAMEWORKS:%=--extra %) --group frameworks
# Trust the machine's certificate store, as pip does, so that private indexes work.
export UV_SYSTEM_CERTS := 1
# Tests start thousands of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
# A confined script can't cache bytecode. Some packages ship files that don't compile, which harms nothing.
compile_packages_of = $(1)/bin/python -m compileall -qq -j0 -x /tests/ $(1)/lib/python3*/site-packages || true

.PHONY: demo test test-docs installs test-postgres lint proto e2e released frameworks newest conformance bench load soak pins

demo: .venv/.core
	$(BIN)/python examples/demo.py

test: .venv/.dev
	$(BIN)/pytest -q -n 3 --dist loadfile $(WITH_OWN_TARGET:%=--ignore tests/%)

test-docs: .venv/.dev
	$(BIN)/pytest -q -n 2 tests/docs

# These make environments as users do, so they need a package index.
installs: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile tests/packaging tests/install

# The store's tests again, on a PostgreSQL server that they start. It must be installed.
test-postgres: .venv/.dev
	TEST_STORE=postgresql $(BIN)/pytest -q -n 2 --dist loadfile tests/store

lint: .venv/.dev .venv-proto/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf build/proto && mkdir -p build/proto
	$(PROTOC) $(call stubs_in,build/proto)
	for stub in $$(cd build/proto && find . -type f); do cmp $$stub build/proto/$$stub || exit 1; done

stubs_in = --python_out=$(1) --pyi_out=$(1) --grpc_python_out=$(1)
proto: .venv-proto/.ready
	$(PROTOC) $(call stubs_in,.)

e2e: .venv/.dev
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder tests/e2e

released: .venv/.dev
	$(BIN)/pytest -q -n 2 tests/released

# These frameworks need newer SDKs than CrewAI allows.
frameworks: .venv-frameworks/.ready
	.venv-frameworks/bin/mypy --cache-dir .mypy_cache/frameworks --follow-imports silent $(FRAMEWORKS:%=codemode/integrations/%*.py)
	.venv-frameworks/bin/pytest -q -n 2 --dist loadfile tests/frameworks

# The pins in constraints.txt may have no wheels for a Python this new.
newest: | $(UV)
	rm -rf build/newest
	micromamba create -qy -p $(CURDIR)/build/newest -c conda-forge python
	$(UV) pip install -q -p build/newest/bin/python --only-binary :all: --no-binary codemode \
		-e ".[data]" $(FOR_BEHAVIOUR_TESTS)
	$(call compile_packages_of,build/newest)
	build/newest/bin/python -V
	build/newest/bin/python examples/demo.py
	build/newest/bin/python -m pytest -q -n 2 --dist loadfile tests/behaviour

conformance: .venv/.dev
	$(BIN)/python benchmarks/cpython.py
	$(UV) pip install -q -p .venv -c constraints.txt seaborn
	$(BIN)/python benchmarks/conformance.py $(DATA)

bench: .venv-bench/.ready .venv-frameworks/.ready
ifneq ($(ONLY),frameworks)
	PATH=$$PATH:$(CURDIR)/.venv-uv/bin .venv-bench/bin/python benchmarks/speed $(filter-out frameworks,$(ONLY))
endif
ifneq ($(filter frameworks,$(or $(ONLY),frameworks)),)
	PYTHONPATH=benchmarks/speed .venv-frameworks/bin/python benchmarks/frameworks.py
endif

load: .venv/.dev
	PATH=$$PATH:$(CURDIR)/.venv-uv/bin $(BIN)/python -m benchmarks.load $(ONLY)

soak: .venv/.core
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/failures.py

pins: $(UV)
	$(UV) pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt
	$(UV) pip compile -q pyproject.toml $(FRAMEWORK_NEEDS) --universal --python-version 3.11 \
		--no-header --no-annotate -o tests/frameworks/constraints.txt

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install -q uv

.venv/.core: pyproject.toml | $(UV)
	$(UV) venv -q --allow-existing -p .venv-uv/bin/python .venv
	$(UV) pip install -q -p .venv --compile-bytecode -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.core constraints.txt
	$(UV) pip install -q -p .venv -c constraints.txt -e ".[dev]"
	$(call compile_packages_of,.venv)
	touch $@

.venv-frameworks/.ready: pyproject.toml tests/frameworks/constraints.txt | $(UV)
	$(UV) venv -q --allow-existing -p .venv-uv/bin/python .venv-frameworks
	$(UV) pip install -q -p .venv-frameworks -c tests/frameworks/constraints.txt -e . -r pyproject.toml $(FRAMEWORK_NEEDS)
	touch $@

.venv-bench/.ready: pyproject.toml | $(UV)
	$(UV) venv -q --allow-existing -p .venv-uv/bin/python .venv-bench
	$(UV) pip install -q -p .venv-bench --compile-bytecode -e . pandas pyarrow sqlalchemy pydantic-monty ipykernel smolagents
	touch $@

# Stubs refuse a runtime older than their generator, so this is the oldest version that pyproject.toml allows.
.venv-proto/.ready: | $(UV)
	$(UV) venv -q --allow-existing -p .venv-uv/bin/python .venv-proto
	$(UV) pip install -q -p .venv-proto grpcio-tools==1.66.2
	touch $@
