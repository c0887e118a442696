PYTHON ?= python3
IMAGE_PYTHON ?= 3.12
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.venv/servers/bin:$(PATH)
# Real recordings for tests and benchmarks; docs/quality.md says what the folder holds.
export VALLE_SPEECH_DIR ?= $(abspath $(wildcard ../shared/speech))
# Through the environment, so that no path or text is ever read by the shell.
export CORPUS PRESET TEXT B
# The tests start hundreds of processes, and each would compile valle anew.
unexport PYTHONDONTWRITEBYTECODE
INSTALLED := .venv/.installed
COMPILE := --compile-bytecode
PINNED := --quiet --constraint constraints.txt

.PHONY: install demo up down check test test-all lint bench wheels docs servers

install: $(INSTALLED)

demo: $(INSTALLED)
	.venv/bin/valle demo $${CORPUS:+--corpus "$$CORPUS"} $${PRESET:+--preset "$$PRESET"} \
		$${TEXT:+--text "$$TEXT"}

up down: $(INSTALLED)
	.venv/bin/valle $@

check test test-all: COMPILE :=  # they compile what they import, which is quicker than all there is
test-all: SELECT := -m ""
check: SELECT := -m "not integration and not thorough"
test test-all: servers
check test test-all: lint
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(SELECT)

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# On a GPU image without a network, B=gpu takes what the image lacks from `make wheels`.
ifneq ($(and $(filter gpu,$(value B)),$(wildcard .wheels/*.whl)),)
bench:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target .wheels/site .wheels/*.whl
	PYTHONPATH="$(CURDIR)/.wheels/site" $(PYTHON) -m benchmarks "$$B"
else
bench: $(INSTALLED) servers
	.venv/bin/python -m benchmarks "$$B"
endif

wheels:
	rm -rf .wheels
	$(PYTHON) -m pip download $(PINNED) --no-deps --only-binary :all: --dest .wheels \
		--python-version $(IMAGE_PYTHON) --platform manylinux_2_28_x86_64 \
		--platform manylinux_2_17_x86_64 --platform manylinux2014_x86_64 \
		--requirement benchmarks/gpu/requirements.txt

docs: $(INSTALLED)
	.venv/bin/python docs/params_reference.py > docs/params.md

# An S3 server and Compose, from conda-forge. Tests that need them skip without them.
servers: $(INSTALLED)
	@if command -v micromamba >/dev/null && ! test -d .venv/servers; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/servers" --channel conda-forge \
			seaweedfs docker-compose; fi

# uv is minutes faster. pip, which knows the user's indexes, picks torch and is the fallback.
$(INSTALLED): pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --no-compile $(PINNED) torch uv
	.venv/bin/uv pip install --python .venv/bin/python $(COMPILE) $(PINNED) -e ".[dev]" \
		|| .venv/bin/pip install $(PINNED) -e ".[dev]"
	touch $@
