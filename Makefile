PYTHON ?= python3
BIN := .venv/bin
# Window tests start their own X server. The demo uses Xvfb only on Linux with DISPLAY unset.
XVFB_PREFIX := $(if $(DISPLAY)$(filter Darwin,$(shell uname)),,xvfb-run -a -s "-screen 0 1920x1080x24")

.PHONY: demo test test-slow lint

demo: .venv/installed
	@bash .ci/system-packages demo
	$(XVFB_PREFIX) $(BIN)/ado-psychopy demo --out demo --overwrite

test: .venv/installed
	@bash .ci/system-packages test
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-slow: .venv/installed
	@bash .ci/system-packages test
	$(BIN)/pytest -n auto --dist worksteal -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: setup.cfg setup.py pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 10) <= sys.version_info[:2] <= (3, 12) or sys.exit("PsychoPy needs Python 3.10 to 3.12. Set PYTHON, for example: make PYTHON=python3.11")'
	@bash .ci/system-packages venv $(PYTHON)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
