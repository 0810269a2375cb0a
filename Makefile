# Every target sets up what it needs in .venv. Python 3.11 or newer is all that must be there.
PYTHON ?= python3
EXAMPLES ?= 2000
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml

.PHONY: demo test lint kafka soak bench lock settings-doc

demo: .venv/.runtime
	$(BIN)/driftwake demo

# make test ARGS="tests/pipeline -x"
test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Apache Kafka on 127.0.0.1:9092, in the foreground. Needs Java 17 and Maven.
kafka: .venv/.dev
	$(BIN)/python -m tests.brokers

soak: .venv/.dev
	DRIFTWAKE_TEST_SOAK=$(EXAMPLES) $(BIN)/python -m pytest tests/simulation --timeout 0

# make bench DATA=folder
bench: .venv/.dev
	$(BIN)/pip install --quiet --disable-pip-version-check vowpalwabbit
	$(BIN)/python -m benchmarks.speed $(DATA)
	$(BIN)/python -m benchmarks.worker $(DATA)

# Brings the exact versions in line with pyproject.toml. ARGS=--upgrade takes the newest.
lock: .venv/.dev
	$(LOCK) --extra dev --output-file requirements/dev.txt $(ARGS)
	$(LOCK) --constraint requirements/dev.txt --output-file requirements/runtime.txt
	$(LOCK) --constraint requirements/dev.txt --extra msk | grep -vxFf requirements/runtime.txt > requirements/msk.txt

settings-doc: .venv/.dev
	$(BIN)/python -m tests.settings_reference

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.%: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $< --editable .
	@touch $@
