PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-models lint check-wheel clean

demo: $(VENV)/.installed-base
	$(BIN)/python -m minispec.demo $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(ARGS)

test-models: $(VENV)/.installed-test $(VENV)/.installed-oracles
	$(BIN)/python -m pytest -m models $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-wheel: $(VENV)/.installed-base
	bash .ci/check-wheel $(abspath $(BIN))/python

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/.installed-base: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed-base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
