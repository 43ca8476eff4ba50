BIN := .venv/bin
PYTHON ?= python3
WHEEL_PYTHON ?= python3.15
# The current interpreter, importing the source tree.
SOURCE_PYTHON = PYTHONPATH=$(CURDIR)/python:$(CURDIR)/training:$(CURDIR)/apps:$$PYTHONPATH $(PYTHON)

.PHONY: setup demo grc test test-core test-wheel lint bench bench-gpu accuracy real_accuracy real_scenarios hammerstein papers

setup: .venv/ready-core

# Each set of extras is installed once, and again when the requirements change.
.venv/ready-%: pyproject.toml scripts/setup.sh
	PYTHON=$(PYTHON) scripts/setup.sh $(filter-out core,$*)
	touch $@ .venv/ready-core

demo/site.fsei: | setup
	rm -rf demo/enrol demo/test
	$(BIN)/fsei simulate radios -o demo --runs 4 --bursts 1
	$(BIN)/fsei train demo/enrol -o $@

demo: demo/site.fsei | setup
	$(BIN)/python examples/identify_file.py demo/site.fsei demo/test

grc: demo/site.fsei | setup
	cd examples && GRC_BLOCKS_PATH=$(CURDIR)/grc $(CURDIR)/$(BIN)/python "$$(command -v gnuradio-companion)" demo.grc

test: .venv/ready-test
	$(BIN)/python -m pytest

test-core:
	$(SOURCE_PYTHON) -m pytest --ignore-glob='*/qa_*'

test-wheel:
	scripts/test_wheel.sh $(WHEEL_PYTHON) $(ARGS)

lint: .venv/ready-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready-bench
	$(BIN)/python benchmarks/speed_core.py
	$(BIN)/python benchmarks/speed_features.py
	$(BIN)/python benchmarks/speed_blocks.py
	$(BIN)/python benchmarks/speed_identifier.py
	$(BIN)/python benchmarks/speed_commands.py

bench-gpu:
	$(SOURCE_PYTHON) benchmarks/speed_gpu.py $(ARGS)

accuracy real_accuracy real_scenarios hammerstein papers: setup
	$(BIN)/python benchmarks/$@.py $(ARGS)
