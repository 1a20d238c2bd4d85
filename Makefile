# `make demo`, `make test` and `make lint` need only Python, make and a C++ compiler. The rest goes into .venv.
# The default is the first Python on the PATH that is recent enough. That of Apple's command-line tools is 3.9.
IS_SUPPORTED := -c 'import sys; sys.exit(sys.version_info < (3, 10))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python3.10; do \
	$$name $(IS_SUPPORTED) 2>/dev/null && echo $$name && exit; done; echo python3)
VENV ?= .venv
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(VENV)/bin
CONFIGURE := $(BIN)/cmake -S . -G Ninja --log-level=WARNING \
	-DCMAKE_MAKE_PROGRAM="$(abspath $(BIN))/ninja" -DPython_EXECUTABLE="$(abspath $(BIN))/python"
CPP_SOURCES := $(shell find src tests examples -name '*.cpp')
CPP_HEADERS := $(shell find src tests include -name '*.h')

# Unless there is a Vulkan SDK, the tests use conda-forge's packages, or else the system's.
export VULKAN_SDK ?= $(abspath $(VENV))/vulkan
export SINTER_BUILD := $(abspath $(BUILD))

.PHONY: build demo wheel test sanitize harness conformance test-arm64 lint format gpu-report clean
.NOTPARALLEL:

# Afterwards the environment's Python imports torch_sinter from this tree.
build: $(VENV)/has-build
	$(CONFIGURE) -B $(BUILD)
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS) --target sinter
	@echo "$(CURDIR)/python" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/torch_sinter.pth"

demo: build
	$(BIN)/python examples/demo.py

wheel: $(VENV)/has-build
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip wheel --no-build-isolation --no-deps --wheel-dir dist .

harness: $(VENV)/has-vulkan build $(VENV)/has-test
	$(CONFIGURE) -B $(BUILD) -DSINTER_TESTS=ON
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS) --target sinter_tests

test: harness $(VENV)/has-pyobjc
	$(BUILD)/sinter_tests --gtest_brief=1 --gtest_filter='-*/vulkan_*:*/cuda_*$(if $(filter Darwin,$(shell uname)),,:*/metal_*)'
	SINTER_TARGET=cpu $(BIN)/python -m pytest -rfEs

# The core's tests on the cpu target, under AddressSanitizer with UBSan, and then under ThreadSanitizer.
sanitize: $(VENV)/has-build
	for checks in address,undefined thread; do \
		folder=$(BUILD)/sanitize-$${checks%,*} && \
		$(CONFIGURE) -B $$folder -DSINTER_TORCH=OFF -DSINTER_TESTS=ON -DSINTER_HARNESS=OFF -DCMAKE_BUILD_TYPE=None \
			-DCMAKE_CXX_FLAGS="-O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=$$checks -fno-sanitize-recover=all" && \
		$(BIN)/cmake --build $$folder --parallel $(JOBS) --target sinter_tests && \
		SINTER_TARGET=cpu $$folder/sinter_tests --gtest_brief=1 --gtest_filter='-*/vulkan_*:*/cuda_*:*/metal_*' || exit 1; \
	done

# Writes docs/operators.md. It needs Linux, and downloads 2.5 GB of pretrained models.
conformance: harness $(VENV)/has-models
	rm -rf $(BUILD)/conformance
	PYTHONPATH=tests $(BIN)/python -m conformance --jobs $(JOBS) $(BUILD)/conformance
	PYTHONPATH=tests $(BIN)/python -m conformance.pretrained

# From x86-64 Linux: builds for macOS, and runs the NEON kernels under an emulator.
test-arm64: $(VENV)/has-build $(VENV)/has-cross
	PATH="$(abspath $(BIN)):$$PATH" JOBS=$(JOBS) tests/arm64.sh $(abspath $(BUILD))

# With CMake on the PATH and a Python that has PyTorch and the test group, it needs no network. REPORT takes options.
REPORT_MODULES := torch numpy tqdm pytest expecttest mpmath sklearn transformers accelerate peft lightning keras
HAS_REPORT_MODULES := import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))
REPORT_PYTHON := $(PYTHON)
REPORT_CMAKE := cmake
ifneq ($(filter gpu-report,$(MAKECMDGOALS)),)
ifneq ($(shell test ! -d $(VENV) && command -v cmake >/dev/null && \
	$(PYTHON) -c '$(HAS_REPORT_MODULES)' $(REPORT_MODULES) 2>&1 && echo ready),ready)
REPORT_PYTHON := $(abspath $(BIN))/python
# macOS's make 3.81 does not search an exported PATH for a recipe's program.
REPORT_CMAKE := $(abspath $(BIN))/cmake
gpu-report: $(VENV)/has-build $(VENV)/has-test
endif
endif
gpu-report: export PATH := $(abspath $(BIN)):$(PATH)
gpu-report:
	$(REPORT_CMAKE) -S . -B $(BUILD)/report --log-level=NOTICE -DPython_EXECUTABLE="$$(command -v $(REPORT_PYTHON))"
	$(REPORT_CMAKE) --build $(BUILD)/report --parallel $(JOBS)
	PYTHONPATH=python $(REPORT_PYTHON) benchmarks/gpu_report.py $(REPORT)

# clang-tidy cannot read another compiler's precompiled header, so it gets a configuration without one.
lint: $(VENV)/has-vulkan $(VENV)/has-build $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP_SOURCES) $(CPP_HEADERS)
	$(CONFIGURE) -B $(BUILD)/lint -DSINTER_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	printf '%s\n' $(CPP_SOURCES) | xargs -n 1 -P $(JOBS) $(BIN)/clang-tidy --quiet -p $(BUILD)/lint

format: $(VENV)/has-lint
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP_SOURCES) $(CPP_HEADERS)

clean:
	rm -rf $(BUILD) python/torch_sinter/libsinter.* $(addprefix python/torch_sinter/,built_for.txt cmake include)

# Fails unless the interpreter $(1) is recent enough. $(2) is the remedy.
check_python = $(1) $(IS_SUPPORTED) || \
	{ echo "Sinter needs Python 3.10 or later, but $(1) is $$($(1) --version 2>&1). $(2)" >&2; exit 1; }

# Dependency groups need pip 25.1.
$(VENV)/has-pip:
	@test -x $(BIN)/pip || $(call check_python,$(PYTHON),Install a newer one or name it: make PYTHON=python3.13)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	@touch $@

$(VENV)/has-vulkan: | $(VENV)/has-pip
	if [ ! -d "$(VULKAN_SDK)" ] && [ "$$(uname)" = Linux ] && command -v micromamba; then \
		micromamba create --quiet --yes --prefix "$(VULKAN_SDK)" --channel conda-forge \
			mesa-lavapipe shaderc libvulkan-headers libvulkan-loader vulkan-validation-layers; \
	fi
	@touch $@

# Its metadata is what the tests check Metal's selectors and constants against. None of it is run.
$(VENV)/has-pyobjc: | $(VENV)/has-pip
	$(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/pyobjc --no-deps --only-binary :all: \
		--platform macosx_11_0_universal2 pyobjc-framework-Metal
	@touch $@

$(addprefix $(VENV)/has-,build test models lint cross): $(VENV)/has-%: pyproject.toml $(VENV)/has-pip
	@$(call check_python,$(BIN)/python,Delete $(VENV) and run make again.)
	$(BIN)/python -m pip install --group $*
	@touch $@
