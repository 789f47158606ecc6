PYTHON ?= python3
# More than there are cores, as most of a long test is waiting.
WORKERS ?= 6
BIN := .venv/bin
DEMO := SKYCTL_STATE=state/skyctl.db SKYCTL_HOME=state/nodes $(BIN)/skyctl -C examples/quickstart
# As a real install does. Where Python may not write bytecode, each command would otherwise compile it all again.
COMPILE := $(BIN)/python -m compileall -q skyctl

.PHONY: demo demo-clean test heavy lint bench schemas

demo: .venv/.installed
	@$(COMPILE)
	$(DEMO) plan
	$(DEMO) apply --yes >/dev/null
	$(DEMO) logs job/train
	$(DEMO) logs job/evaluate
	$(DEMO) status
	@echo
	@echo 'To go on from here, edit examples/quickstart/pipeline.yaml and:'
	@echo '  source .venv/bin/activate && export SKYCTL_STATE=$$PWD/state/skyctl.db SKYCTL_HOME=$$PWD/state/nodes'
	@echo '  skyctl -C examples/quickstart plan'
	@echo 'The cluster stops itself in two minutes. `make demo-clean` deletes it.'

demo-clean: .venv/.installed
	$(DEMO) destroy --yes

test: .venv/.installed-dev
	$(COMPILE)
	$(BIN)/pytest -n $(WORKERS) --dist load --maxschedchunk 1 --durations 10 -q

heavy: .venv/.installed-dev
	$(COMPILE)
	tests/heavy/run

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed
	$(COMPILE)
	$(BIN)/python benchmarks/run.py

schemas: .venv/.installed
	$(BIN)/skyctl schema manifest >schemas/manifest.schema.json
	$(BIN)/skyctl schema project >schemas/project.schema.json

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "skyctl needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.installed
