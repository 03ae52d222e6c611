# Each target makes the virtual environment that it needs.
PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.12

DEMO := .venv-demo
DEV := .venv
NEWEST := .venv-newest
COMPILER := .venv-gpu-report
GPU := .venv-gpu
PIP := -m pip --quiet --disable-pip-version-check

.PHONY: demo test test-all test-native test-huge test-newest test-models conformance converter-coverage lint bench gpu-report gpu-test docs

demo: $(DEMO)/ready
	$(DEMO)/bin/python -m examples.digits

test: $(DEV)/ready
	$(DEV)/bin/pytest -q -n logical --dist worksteal

test-all: $(DEV)/ready
	$(DEV)/bin/pytest -q -n logical --dist worksteal -m "not (models or native or huge)"

# The installed package on the newest JAX: from a git URL, then from a wheel, outside the checkout.
test-newest:
	$(NEWEST_PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/python $(PIP) install "git+file://$(CURDIR)"
	.ci/use-installed $(NEWEST)
	$(NEWEST)/bin/python $(PIP) wheel --no-deps --wheel-dir $(NEWEST)/dist .
	$(NEWEST)/bin/python $(PIP) install --force-reinstall --no-deps $(NEWEST)/dist/*.whl
	.ci/use-installed $(NEWEST)
	$(NEWEST)/bin/python $(PIP) install "$$(ls $(NEWEST)/dist/*.whl)[test]"
	$(NEWEST)/bin/pytest -q -n logical --dist worksteal \
		tests/check tests/test_cli.py tests/backends/test_native_runtime.py tests/backends/test_layouts.py \
		tests/core tests/nn/test_attention.py tests/tensor tests/transforms tests/test_checked.py tests/train

# The native loops with their bounds checked, for this processor and for one with AVX2 alone.
CHECKED := NUMBA_BOUNDSCHECK=1 $(DEV)/bin/pytest -q -n logical -m native tests/backends
test-native: $(DEV)/ready
	$(CHECKED)
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+f16c $(CHECKED)

test-huge: $(DEV)/ready
	$(DEV)/bin/pytest -q -m huge tests/backends

test-models: $(DEV)/ready
	$(DEV)/bin/pytest -q -m models

conformance: $(DEV)/ready
	$(DEV)/bin/python -m tests.conformance --jobs 2 --write

converter-coverage: $(DEV)/ready
	status=0; for suite in architectures modules ops; do \
		$(DEV)/bin/python -m tests.convert $$suite --jobs 2 --write || status=1; \
	done; exit $$status

lint: $(DEV)/ready
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

bench: $(DEV)/ready
	$(DEV)/bin/python -m benchmarks --allocator kept default --write

gpu-report: $(COMPILER)/ready
	$(COMPILER)/bin/python -m benchmarks.gpu --write

# JAX would take most of the card's memory in each process, and the oracles allow for no TF32.
gpu-test: $(GPU)/ready
	$(GPU)/bin/python -c "import jax; jax.devices('gpu')"
	XLA_PYTHON_CLIENT_PREALLOCATE=false NVIDIA_TF32_OVERRIDE=0 $(GPU)/bin/pytest -q -n auto --maxprocesses 8 \
		-m "not (models or native or huge)" \
		tests/backends/test_bodies.py tests/backends/test_gpu.py tests/nn/test_attention.py \
		tests/test_extremes.py tests/check/test_compare.py
	$(GPU)/bin/python -m benchmarks resnet18 vit llama norms activations losses attention \
		--size gpu --dtype bfloat16 --peers jax eager channels_last --write

docs: $(DEV)/ready
	$(DEV)/bin/mkdocs build --strict --quiet

$(DEMO)/ready: pyproject.toml
	python3 -m venv $(DEMO)
	$(DEMO)/bin/python $(PIP) install -e . scikit-learn
	touch $@

# The oldest JAX that fvjp supports, beside the PyTorch whose meaning it has.
$(DEV)/ready: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/python $(PIP) install torch==2.13.0 jax==0.10.2 -e ".[dev]"
	touch $@

# XLA's compiler for CUDA, without the libraries that only running a program needs.
$(COMPILER)/ready: pyproject.toml
	$(PYTHON) -m venv $(COMPILER)
	$(COMPILER)/bin/python $(PIP) install jax==0.10.2 jax-cuda13-plugin==0.10.2 nvidia-cuda-nvcc -e .
	touch $@

$(GPU)/ready: pyproject.toml
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/python $(PIP) install torch==2.13.0 "jax[cuda13]==0.10.2" -e ".[dev]"
	touch $@
