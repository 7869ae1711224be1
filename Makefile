# Every target sets up what it needs in $(VENV). `make` lists them.
VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
READY := $(VENV)/.nnhal-installed
DEMO_READY := $(VENV)/.nnhal-installed-for-demo
FLOORS := build/floors
# The others exercise C, or PyTorch, which `make test` has at its oldest already.
FLOOR_TESTS := $(addprefix tests/,abi conformance custom hal isolation mindspore_adapter onnx_adapter \
	recording tensorflow_adapter tflite_adapter vendor_drivers)
C_SOURCES := $(shell find hal adapters drivers tests benchmarks examples fuzz -name '*.[ch]' -o -name '*.cpp')
KERNELS := $(wildcard drivers/nnhal_opencl/native/kernels/*.cl)
BUILD_FILES := pyproject.toml CMakeLists.txt hal/runtime/CMakeLists.txt hal/runtime/install.cmake \
	drivers/nnhal_opencl/native/CMakeLists.txt
DEVICE ?= cpu
# Flags for the target's program, such as `make bench ARGS="float --model vit"`.
ARGS ?=

# The set-up compiles no bytecode, and the tests start many processes that would each do it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo test test-slow test-floors test-arm test-avx512 lint format bench conform mutants coverage docs abi
.PHONY: sanitized-build sanitize fuzz fuzz-quick stress

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

$(READY): $(BUILD_FILES) $(C_SOURCES) $(KERNELS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(DEMO_READY)

$(DEMO_READY): $(BUILD_FILES) $(C_SOURCES) $(KERNELS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[demo]'
	touch $@

setup: $(READY) ## install nnhal and its development tools, and build the cpu driver

demo: $(DEMO_READY) ## compile a PyTorch and a Keras network, check them, show the speed-up
	$(BIN)/python examples/demo.py

test: $(READY) ## run the tests
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-slow: $(READY) ## run the long tests, which download pretrained models
	$(BIN)/python -m pytest -m slow $(ARGS)

# PyTorch comes through pip, whose settings may offer its small CPU build. uv does not read them.
test-floors: ## test with the oldest release of each library that pyproject.toml allows
	test -x $(FLOORS)/bin/python || $(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/python tools/floors.py > $(FLOORS)/requirements.txt
	$(FLOORS)/bin/pip install --quiet --no-compile --no-deps uv $$(grep ^torch= $(FLOORS)/requirements.txt)
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS) --requirements $(FLOORS)/requirements.txt
	$(FLOORS)/bin/pip install --quiet --no-compile --no-deps --no-build-isolation . \
		--config-settings build-dir=$(FLOORS)-cmake
	$(FLOORS)/bin/python -m pytest $(or $(ARGS),$(FLOOR_TESTS))

# The newest PyTorch is a build for CUDA, of several GB.
NEWEST ?= build/newest
.PHONY: test-newest
test-newest: ## test the PyTorch adapter with the newest PyTorch, in a venv of its own
	test -x $(NEWEST)/bin/python || $(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --no-compile --upgrade \
		'.[conformance]' torch transformers expecttest hypothesis
	$(NEWEST)/bin/python -m pytest tests/torch_adapter $(ARGS)

# MindSpore's wheel is 800 MB.
MINDSPORE ?= build/mindspore
.PHONY: test-mindspore record-mindspore mindspore-environment
mindspore-environment:
	test -x $(MINDSPORE)/bin/python || $(PYTHON) -m venv $(MINDSPORE)
	$(MINDSPORE)/bin/python -m pip install --quiet --no-compile \
		'.[conformance]' ./examples/deform_conv mindspore==2.10.0 hypothesis

test-mindspore: mindspore-environment ## test the adapter against MindSpore itself, in a venv of its own
	$(MINDSPORE)/bin/python -m pytest -m slow tests/mindspore_adapter/test_cells.py $(ARGS)

record-mindspore: mindspore-environment ## export and run the MindSpore cases that the tests' archive lacks
	$(MINDSPORE)/bin/python -m tests.mindspore_adapter.record $(ARGS)

test-avx512: $(READY) ## check the cpu driver's AVX-512 kernels in emulation; needs libsimde-dev
	cmake -S . -B build/avx512 -DNNHAL_EMULATE_AVX512=ON
	cmake --build build/avx512 --target nnhal_cpu --parallel 4
	NNHAL_TEST_CPU_LIBRARY=build/avx512/libnnhal_cpu.so $(BIN)/python -m pytest tests/cpu -k avx512
	$(BIN)/nnhal conform --driver build/avx512/libnnhal_cpu.so --device cpu --quick $(ARGS)

.PHONY: test-oclgrind gpu-check gpu-check-packages
test-oclgrind: $(READY) ## look for races and stray accesses in opencl's kernels; needs oclgrind
	$(BIN)/python -m pytest -m slow tests/opencl/test_oclgrind.py $(ARGS)

# These two use $(PYTHON) as it is, and set nothing up.
gpu-check: ## check and time opencl on the GPU at hand, with no network, CMake or installation
	$(PYTHON) -m tools.gpu_check $(ARGS)

gpu-check-packages: ## fetch the Python packages that gpu-check needs, to take along
	$(PYTHON) -m tools.gpu_check.packages $(ARGS)

test-arm: $(READY) ## build for aarch64 and static musl; run models and conformance cases under qemu
	$(BIN)/python -m tests.arm $(ARGS)

.PHONY: certify-arm
certify-arm: $(READY) ## certify the aarch64 cpu driver under qemu, as build/cpu-aarch64.json
	$(BIN)/python -m tests.arm --certify build/cpu-aarch64.json $(ARGS)

ZIG ?= build/zig/ziglang/zig
build/zig/ziglang/zig: | $(READY)
	$(BIN)/python -m pip install --quiet --no-compile --target build/zig ziglang==0.17.1

.PHONY: test-ports
test-ports: $(READY) $(ZIG) ## link for Windows and macOS with Zig, and run models under Wine
	$(BIN)/python -m tests.ports --zig $(ZIG) $(ARGS)

# Headers: conda-forge's onnxruntime-cpp, and libtensorflow-lite-dev of Debian's unstable release.
.PHONY: check-plugins
check-plugins: $(READY) ## hold the plugins to the headers in ORT_INCLUDE and TFLITE_INCLUDE; run all their tests
	test -d "$(ORT_INCLUDE)" -a -d "$(TFLITE_INCLUDE)"
	$(BIN)/python -m pip install --quiet --no-compile --no-deps skl2onnx
	$(BIN)/python -m pip install --quiet --no-compile scikit-learn
	$(BIN)/python -m pytest -m '' tests/plugins $(ARGS)

lint: $(READY) ## check style, types and the layering of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@echo clang-format
	@$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(READY) ## format the Python and C sources
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_SOURCES)

# In a folder of their own: see benchmarks/architectures/timm_models.py.
build/timm: | $(READY)
	$(BIN)/python -m pip install --quiet --no-deps --target $@ timm==1.0.31 torchvision==0.28.0

bench: $(READY) build/timm ## time nnhal against ONNX Runtime, OpenVINO, LiteRT and PyTorch
	$(BIN)/python -m benchmarks $(ARGS)

stress: $(READY) ## make 100,000 mixed calls from 8 threads, and kill 100 workers meanwhile
	$(BIN)/python -m tests.stress $(ARGS)

conform: $(READY) ## run the whole conformance suite on DEVICE
	$(BIN)/nnhal conform --device $(DEVICE) $(ARGS)

mutants: $(READY) ## run the conformance suite on faulty drivers, and print its catch rate
	$(BIN)/python -m tests.mutants $(ARGS)

sanitized-build:
	cmake -S fuzz -B build/sanitized -DCMAKE_C_COMPILER=clang
	cmake --build build/sanitized --parallel 4

# Python itself frees little at exit, and freed blocks that ASan holds back would look like leaks.
sanitize: $(READY) sanitized-build ## run the quick conformance set on cpu under ASan and UBSan
	LD_PRELOAD=$(CURDIR)/build/sanitized/libclang_rt.asan.so UBSAN_OPTIONS=print_stacktrace=1 \
	ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=16:malloc_context_size=0 \
	$(BIN)/nnhal conform --driver build/sanitized/libnnhal_cpu.so --device cpu --quick $(ARGS)

fuzz: $(READY) sanitized-build ## fuzz the file readers, the caches and the cpu driver for an hour
	$(BIN)/python -m fuzz $(ARGS)

fuzz-quick: $(READY) sanitized-build ## the same for a few seeded runs
	$(BIN)/python -m fuzz --quick $(ARGS)

coverage: $(READY) ## run ONNX's node tests and PyTorch's OpInfo samples, and write their tables
	$(BIN)/python -m tools.coverage.onnx_nodes
	$(BIN)/python -m tools.coverage.opinfo

.PHONY: coverage-architectures
coverage-architectures: $(READY) build/timm ## run architectures that a seed draws, and write their table
	$(BIN)/python -m tools.coverage.architectures $(ARGS)

docs: $(READY) ## regenerate what derives from the operator definitions
	$(BIN)/python tools/generate.py

abi: $(READY) ## add what the C headers have gained to the record of the ABI
	$(BIN)/python tools/abi.py
