PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup pong test pytest quick lint

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]'
	touch $@

pong: setup
	$(BIN)/accelerate launch recipes/atari_pong.py $(ARGS)

test: lint pytest

pytest: setup
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

quick: setup
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow and not network" $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
