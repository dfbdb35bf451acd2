PYTHON ?= python3
TOX := .venv/bin/tox
BIN := .tox/test/bin
OFFLINE := CLEARML_OFFLINE_MODE=1 WANDB_MODE=offline WANDB_ERROR_REPORTING=false

.PHONY: quick test test-suites test-install test-versions docs demo bench environment

quick: $(TOX)
	$(TOX) run -e quick

test: $(TOX)
	$(TOX) run-parallel --parallel-live

test-suites: $(TOX)
	$(TOX) run -m suites

test-install: $(TOX)
	$(TOX) run -m install

test-versions: $(TOX)
	$(TOX) run -m versions

docs: $(TOX)
	$(TOX) run -e docs
	@echo "Open build/docs/index.html"

demo: environment
	$(OFFLINE) $(BIN)/python examples/digits_lightning.py
	$(OFFLINE) $(BIN)/python examples/digits_paddle.py
	@echo "Open the charts with: $(BIN)/runcast view"

bench: environment
	$(BIN)/python -m benchmarks.run

environment: $(TOX)
	$(TOX) run -q -e test --notest

$(TOX):
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet "tox>=4.28"
