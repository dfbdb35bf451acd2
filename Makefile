PYTHON ?= python3
TOX := .venv/bin/tox
BIN := .tox/test/bin
OFFLINE := CLEARML_OFFLINE_MODE=1 WANDB_MODE=offline WANDB_ERROR_REPORTING=false

.PHONY: quick test test-suites test-install test-versions docs demo bench environment tools

quick: tools
	$(TOX) run -e quick

test: tools
	$(TOX) run-parallel --parallel-live

test-suites: tools
	$(TOX) run-parallel --parallel 2 --parallel-no-spinner -m suites

test-install: tools
	$(TOX) run -m install

test-versions: tools
	$(TOX) run -m versions

docs: tools
	$(TOX) run -e docs
	@echo "Open build/docs/index.html"

demo: environment
	$(OFFLINE) $(BIN)/python examples/digits_lightning.py
	$(OFFLINE) $(BIN)/python examples/digits_paddle.py
	@echo "Open the charts with: $(BIN)/runcast view"

bench: environment
	$(BIN)/python -m benchmarks.run

environment: tools
	$(TOX) run -q -e test --notest

# setuptools would put the modules of an earlier build into the wheel, also deleted ones.
tools: $(TOX)
	@rm -rf build/lib

$(TOX):
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet "tox>=4.28"
