# Every target sets up what it needs, inside this folder. Only Python 3.11 and make must be there.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
SOURCES := src/shardmill flows tasks storage deployments
# Without bytecode, each process would rewrite the asserts of all tests and plugins again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-all test-tools quality bench bench-gpu soak lives fuzz install pins docs

demo: install
	@$(BIN)/shardmill run

test: install .tools/minio
	$(PYTEST) --quick

test-all: install test-tools
	$(PYTEST)

test-tools: .tools/minio .tools/seaweedfs .tools/tfds .tools/torch .tools/jax .tools/publishers .tools/workers .tools/compose .tools/mlflow .tools/python

quality: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install .tools/minio .tools/peers .tools/ffmpeg .tools/quality .tools/publishers
	$(BIN)/python benchmarks/run.py $(ONLY)

# It installs nothing, since a machine with a GPU may have no network: without this folder's environment it uses $(PYTHON).
bench-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu.py $(ONLY)

soak: install .tools/minio
	$(BIN)/python benchmarks/soak.py

lives: install
	$(BIN)/python -u benchmarks/lives.py $(ONLY)

fuzz: install .tools/atheris
	PYTHONPATH=.tools/atheris $(BIN)/python tests/fuzz.py $(or $(SECONDS_EACH),60) $(ONLY)

docs: install
	$(BIN)/python docs/generate.py

$(VENV)/.dependencies: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --upgrade --constraint constraints.txt pip setuptools
	$(PIP) install --quiet --requirement constraints.txt
	touch $@

# mypy follows the four top folders into `shardmill` only in a strict editable install, which is a tree
# of links. It is made again whenever a file is added or removed.
install: $(VENV)/.dependencies
	@find $(SOURCES) -type f -not -name '*.pyc' | sort | cat - pyproject.toml | cksum > $(VENV)/.files.new
	@cmp -s $(VENV)/.files.new $(VENV)/.files && test -d build || { \
		$(PIP) install --quiet --no-deps --no-build-isolation --editable . --config-settings editable_mode=strict \
			> $(VENV)/.install.log 2>&1 && cp $(VENV)/.files.new $(VENV)/.files || { cat $(VENV)/.install.log; false; }; }
	@$(BIN)/python -m compileall -q build/__editable__*  # As an install from a wheel does.

# Where one of these cannot be had, its tests skip and say why. In CI they fail instead.
.tools/minio:
	-micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge minio-server

.tools/seaweedfs:
	-micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge seaweedfs=4.18

# TFDS and PyTorch go beside the environment, not into it.
.tools/tfds: tests/tfds-requirements.txt | install
	-$(PIP) install --quiet --no-deps --upgrade --target $@ --requirement $<

.tools/torch: tests/torch-requirements.txt | install
	-$(PIP) install --quiet --no-deps --upgrade --target $@ --requirement $<

# The backbones' own libraries. They run on the PyTorch in .tools/torch.
.tools/publishers: tests/publishers-requirements.txt | install
	-$(PIP) install --quiet --no-deps --upgrade --target $@ --requirement $<

.tools/jax: tests/jax-requirements.txt | install
	-$(PIP) install --quiet --no-deps --upgrade --target $@ --requirement $<

.tools/workers .tools/mlflow: .tools/%: tests/%-requirements.txt | install
	-$(PIP) install --quiet --no-deps --upgrade --target $@ --requirement $<

.tools/compose:
	-micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge docker-compose

.tools/python:
	-micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge python=3.14

.tools/atheris: | install
	$(PIP) install --quiet --no-deps --target $@ atheris==3.0.0

# It sees the main environment's packages, so the peers run on the same TensorFlow and NumPy. Nothing sees it.
.tools/peers: benchmarks/peers-requirements.txt | install .tools/torch
	$(BIN)/python -m venv --clear $@
	echo $(abspath $(VENV))/lib/python3*/site-packages > $$(echo $@/lib/python3*/site-packages)/main.pth
	echo $(abspath .tools/torch) > $$(echo $@/lib/python3*/site-packages)/torch.pth
	$@/bin/pip install --quiet --requirement $<
	$@/bin/pip install --quiet --no-deps litdata==0.2.76

.tools/quality: benchmarks/quality-requirements.txt | install
	$(PIP) install --quiet --no-deps --upgrade --target $@ --requirement $<

# SPDL decodes with FFmpeg's libraries.
.tools/ffmpeg:
	-micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge ffmpeg=7

pins: install
	$(PIP) freeze --all --exclude-editable \
		| sed "/^cykooz/s/$$/; sys_platform != 'linux' or platform_machine == 'x86_64'/" > constraints.txt
