PYTHON ?= python3
TOX := .venv/bin/tox

.PHONY: test demo bench

test: $(TOX)
	$(TOX) run

demo: $(TOX)
	$(TOX) run -q -e demo

$(TOX):
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet "tox>=4.22"

bench: $(TOX)
	$(TOX) run -q -e bench
