PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

PLAIN_PATH := $(PATH)
export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(BIN):$(PATH)
# The tests start hundreds of kernels, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
# uv ignores pip's settings; pass on a local wheel folder if there is one.
ifdef PIP_FIND_LINKS
export UV_FIND_LINKS ?= $(PIP_FIND_LINKS)
endif

FRONT_END := jupyter_memwatch/static/widget.js
FRONT_END_SOURCES := $(shell find labextension -type f -not -path '*/node_modules/*' -not -path '*/lib/*' \
	-not -name '*.tsbuildinfo')
INSTALLED_EXTENSION := .venv/share/jupyter/labextensions/jupyter-memwatch
NPM_CI := $(BIN)/npm ci --no-audit --no-fund

# The folders in tests_slow that need no more libraries than `make test` does.
PLAIN_SUITES := test-frameworks test-hosts test-installs test-lab test-long_use test-pythons test-rescues test-tutorials

.PHONY: demo test test-thorough test-gpu test-cuda-double $(PLAIN_SUITES) other-pythons lint lint-python lint-front-end bench build
.PRECIOUS: .venv/.group-%

demo: .venv/.installed .venv/.group-demo
	$(BIN)/jupyter lab example_notebooks/01_first_fit.ipynb $(ARGS)

# tests/conftest.py sets the order.
test: .venv/.library .venv/.group-test
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not thorough" $(ARGS)

test-thorough: .venv/.library .venv/.group-test
	$(BIN)/pytest -n 2 --dist loadfile -m thorough $(ARGS)

# One target for each folder in tests_slow, such as test-kills.
test-%: .venv/.library .venv/.group-slow
	$(BIN)/pytest tests_slow/$* $(ARGS)

$(PLAIN_SUITES): test-%: .venv/.library .venv/.group-test
	MEMWATCH_REQUIRE_BROWSER=1 MEMWATCH_REQUIRE_COMPILER=1 $(BIN)/pytest tests_slow/$* $(ARGS)

# On a machine with a card. It installs nothing, so PYTHON needs torch, pytest, ipykernel and our dependencies.
GPU_SUITE := -m pytest --confcutdir tests_slow/gpu tests_slow/gpu

test-gpu:
	PATH="$(PLAIN_PATH)" $(PYTHON) $(GPU_SUITE) $(ARGS)

# The same suite with no card, on the CUDA build of torch over a stand-in for the runtime. It takes 6 GB of disk.
test-cuda-double: .venv-cuda/.installed
	MEMWATCH_CUDA_DOUBLE=1 .venv-cuda/bin/python $(GPU_SUITE) $(ARGS)

.venv-cuda/.installed: pyproject.toml | $(BIN)/uv
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/pip install --quiet torch==2.14.1
	$(BIN)/uv pip install --quiet --python .venv-cuda -r pyproject.toml --group cuda
	touch $@

test-pythons: other-pythons

other-pythons:
	.ci/pythons 3.10 3.13 3.14

lint: lint-python lint-front-end

lint-python: .venv/.library .venv/.group-test .venv/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_types.py --check

lint-front-end: labextension/node_modules/.package-lock.json
	cd labextension && $(BIN)/npm run lint && $(BIN)/npm run typecheck

bench: .venv/.library .venv/.group-slow .venv/.group-bench
	$(BIN)/python -m benchmarks $(ARGS)

build: $(FRONT_END) .venv/.library

# An install builds it too, but lets warnings pass.
.venv/.library: $(wildcard jupyter_memwatch/overflow/native/*.[ch]) jupyter_memwatch/overflow/build.py | .venv/.installed
	$(BIN)/python -I jupyter_memwatch/overflow/build.py
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.group-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --group $*
	$(AFTER_INSTALL)
	touch $@

# Else the first kernel to import a library would compile it, and differ in memory from the next.
# These folders are large and hardly imported, and a few files elsewhere are not meant to compile.
$(addprefix .venv/.group-,demo test slow bench): AFTER_INSTALL := \
	$(BIN)/python -m compileall -qq -j0 -x 'site-packages.*/(tests|testing/_internal|pip|mypy|plotly)/' .venv/lib || true

# The second try is for a cache that is older than the lock file.
labextension/node_modules/.package-lock.json: labextension/package-lock.json | .venv/.group-build
	cd labextension && { $(NPM_CI) --prefer-offline || $(NPM_CI); }

$(FRONT_END): $(FRONT_END_SOURCES) labextension/node_modules/.package-lock.json
	cd labextension && $(BIN)/npm run build

# An editable install copies the Lab extension; a link lets it follow each build.
.venv/.installed: pyproject.toml $(wildcard etc/*/*/*) | $(FRONT_END)
	rm -rf $(INSTALLED_EXTENSION)
	$(BIN)/uv pip install --quiet --reinstall-package jupyter-memwatch --editable .
	rm -rf $(INSTALLED_EXTENSION)
	ln -s $(CURDIR)/jupyter_memwatch/labextension $(INSTALLED_EXTENSION)
	touch $@
