PYTHON ?= python3
PYTHONS ?= $(PYTHON)
MODELS ?= .models
FOLDER ?= .
CUDA ?= cuda
CLIENTS ?= .clients
PLATFORMS ?= .platforms
BIN := .venv/bin
BENCH := .venv/bench
export ORT_DISABLE_TELEMETRY := 1

.PHONY: bench-cuda test-cuda demo test test-peers test-clients test-clients-alone test-install test-arm test-windows fuzz lint format bench bench-avx2 bench-large

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/peers: .venv/ready
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

# Apart from the tests, since transformers needs an older tokenizers than they do.
$(BENCH)/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0
	$(@D)/bin/pip install --quiet --editable ".[dev]"
	$(@D)/bin/pip install --quiet --no-warn-conflicts "dask[array]" huggingface_hub jax onnxscript transformers
	$(@D)/bin/pip install --quiet --no-deps openvino  # its dependencies send telemetry
	touch $@

.venv/cuda: .venv/ready
	$(BIN)/pip install --quiet --editable ".[$(CUDA)]"
	touch $@

# torch goes first, or the clients would ask for the newest build, with CUDA.
$(CLIENTS)/both/ready: tests/clients/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0
	$(@D)/bin/pip install --quiet --editable . --requirement $<
	touch $@

# The same versions of everything, but no onnxruntime.
$(CLIENTS)/alone/ready: $(CLIENTS)/both/ready
	$(PYTHON) -m venv $(@D)
	$(<D)/bin/pip freeze --exclude-editable --exclude onnxruntime --exclude torch > $(@D)/requirements.txt
	$(@D)/bin/pip install --quiet --no-deps torch==2.13.0 --editable . --requirement $(@D)/requirements.txt
	touch $@

$(PLATFORMS)/%/python: tools/platforms/%.sh tools/platforms/common.sh
	PYTHON=$(PYTHON) $< $(@D)

demo: .venv/ready
	$(BIN)/python examples/digits.py

test: .venv/ready
	$(BIN)/pytest -q -n auto --ignore tests/peers

test-peers: .venv/peers
	$(BIN)/pytest -q -n auto tests/peers

test-clients: $(CLIENTS)/both/ready
	$(<D)/bin/python tests/clients/make_models.py $(CLIENTS)/models
	$(<D)/bin/pytest -q tests/clients --clients=$(CLIENTS)

test-clients-alone: $(CLIENTS)/alone/ready
	$(<D)/bin/pytest -q tests/clients --clients=$(CLIENTS)

test-install:
	$(PYTHON) tools/check_install.py $(PYTHONS)

test-arm: $(PLATFORMS)/arm/python
	PYTHONPATH=$(CURDIR)/src $< -m tools.platforms.subset arm
	PYTHONPATH=$(CURDIR)/src QEMU_CPU=cortex-a72 $< -m tools.platforms.subset quantized

test-windows: $(PLATFORMS)/windows/python
	PYTHONPATH=Z:$(CURDIR)/src $< -m tools.platforms.subset windows

fuzz: .venv/ready
	$(BIN)/python -m tests.fuzz.harness

test-cuda: .venv/cuda
	$(BIN)/pytest -q --cuda real tests/backends/cuda tests/onnx/test_node_cases.py

bench: $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/make_models.py $(MODELS)
	$(BENCH)/bin/python benchmarks/startup.py $(MODELS)
	$(BENCH)/bin/python benchmarks/decoding.py $(MODELS)/smollm2/model.onnx
	$(BENCH)/bin/python benchmarks/table.py $(MODELS) $(CHART)

bench-avx2: $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/make_models.py $(MODELS)
	$(CC) -O2 -shared -fPIC -o $(BENCH)/avx2.so benchmarks/avx2.c
	LD_PRELOAD=$(CURDIR)/$(BENCH)/avx2.so $(BENCH)/bin/python benchmarks/table.py $(MODELS)

bench-large: $(BENCH)/ready
	$(BENCH)/bin/python benchmarks/large.py $(FOLDER)

bench-cuda: $(BENCH)/ready
	$(BENCH)/bin/pip install --quiet --editable ".[$(CUDA)]"
	$(BENCH)/bin/python benchmarks/make_models.py $(MODELS) seeded_resnet50 seeded_minilm
	$(BENCH)/bin/python benchmarks/compare.py cuda:$(MODELS)/seeded_resnet50.onnx@1.5 \
		cuda:$(MODELS)/seeded_minilm.onnx@1.5 cuda:mlp@1.5 cuda:cnn cuda:transformer

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/ready
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
