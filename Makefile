# The everyday commands. CMake does the building, and scripts/setup.sh the installing.
BUILD ?= build
PYTHON ?= $(shell test -x .venv/bin/python && echo .venv/bin/python || echo python3)
JOBS ?= $(shell nproc)
# SETUP=: leaves the installing to you, as on a system that is not Debian or Ubuntu.
SETUP ?= scripts/setup.sh
# Options for pytest or the benchmark.
ARGS ?=

C_FILES = $(shell find include src cli examples tests -name '*.[ch]' -o -name '*.cpp' \
            -o -name '*.cu' -o -name '*.cuh')
PYTEST = $(PYTHON) -m pytest --build=$(BUILD) -n $(JOBS)
LAVAPIPE ?= tests/vulkan/lavapipe
# A later lavapipe, with cooperative matrices, where set-up has fetched one.
MATRICES = env $(addprefix VULKAN_PREFIX=,$(realpath .deps/lavapipe)) $(LAVAPIPE)
VULKAN_CTEST = env REPRISE_BACKEND=vulkan ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure \
                 -R '^vulkan_|runtime_(plan|executor|control|state|plugin)_'

.PHONY: all configure setup demo test test-gpu test-emulated test-vulkan test-models test-wheel bench lint format operators clean

all: $(BUILD)/build.ninja
	cmake --build $(BUILD) -j $(JOBS)

$(BUILD)/build.ninja configure:
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)

# A job's installs come before CMake looks for them.
ready-%:
	@$(SETUP) $*
	@$(MAKE) --no-print-directory configure all

setup:
	$(SETUP) lint

demo: ready-build
	@demo/run.sh $(BUILD)/reprise

test: ready-test
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure -E '^vulkan_'
	$(PYTEST) $(ARGS)
	$(PYTEST) tests/conformance/test_random_graphs.py --emulate sm_90 --graphs 20
	$(LAVAPIPE) $(VULKAN_CTEST)
	$(MATRICES) $(BUILD)/tests/vulkan_tiles_test 2
	$(MATRICES) $(PYTEST) --backend vulkan tests/vulkan/test_matrices.py
	$(LAVAPIPE) $(PYTEST) --backend vulkan tests/vulkan tests/conformance/test_random_graphs.py \
	  tests/conformance/test_control_flow.py --graphs 20

# The whole conformance suite on the Vulkan back end. LAVAPIPE= runs it on a real GPU.
test-vulkan: ready-test
	$(LAVAPIPE) $(VULKAN_CTEST)
	$(LAVAPIPE) $(BUILD)/tests/vulkan_tiles_test 60
	$(MATRICES) $(BUILD)/tests/vulkan_tiles_test 60
	$(LAVAPIPE) env REPRISE_BACKEND=vulkan $(BUILD)/tests/jit_context_test
	$(LAVAPIPE) $(PYTEST) --backend vulkan tests/vulkan tests/conformance $(ARGS)
	$(MATRICES) $(PYTEST) --backend vulkan tests/vulkan tests/conformance -k 'fp16 or matrices or precision'

# The whole conformance suite on the CUDA back end, without a GPU.
test-emulated: ready-test
	$(PYTEST) tests/conformance --emulate sm_90 $(ARGS)

test-gpu: ready-test
	$(BUILD)/reprise check demo/digits.onnx --backend cuda
	REPRISE_BACKEND=cuda ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure -E '^vulkan_'
	$(PYTEST) --backend cuda --dist loadgroup $(ARGS)

test-models: ready-models
	$(PYTEST) tests/models --models $(ARGS)

test-wheel: ready-test
	$(PYTEST) tests/packaging --wheel $(ARGS)

bench: ready-models
	$(PYTHON) -m bench --build $(BUILD) $(ARGS)

lint: setup $(BUILD)/build.ninja
	.venv/bin/clang-format --dry-run -Werror $(C_FILES)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	@echo $(filter %.c,$(C_FILES)) | xargs -n 4 -P $(JOBS) clang-tidy --quiet -p $(BUILD)

format: setup
	.venv/bin/clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format

operators: all
	sed -i '/^| Op |/,$$d' docs/operators.md
	$(BUILD)/tests/operator_table >> docs/operators.md

clean:
	rm -rf $(BUILD)

include tests/trust/checks.mk
