# The tests under sanitizers, the fuzzers, coverage and the soak. docs/limits.md describes them.
SECONDS ?= 1200
SOAK_SECONDS ?= 300
SOAK_MODEL ?= demo/digits.onnx

.PHONY: test-sanitized test-address test-thread fuzz coverage soak

instrumented = cmake -S . -B $(BUILD)-$(1) -G Ninja -DREPRISE_INSTRUMENT=$(1) $(2) $(CMAKE_FLAGS) \
               && cmake --build $(BUILD)-$(1) -j $(JOBS)
# A finding must not pass for the exit status that a test expects.
export ASAN_OPTIONS = exitcode=99:allocator_may_return_null=1:hard_rss_limit_mb=2048
export UBSAN_OPTIONS = exitcode=99:print_stacktrace=1
export LSAN_OPTIONS = suppressions=$(CURDIR)/tests/trust/sanitizers/leaks.supp:print_suppressions=0
# These test the emulator and the kernels in it, or measure the allocator that a sanitizer replaces.
UNSANITIZED = ^cuda_|sealed_test
# Those of Vulkan run on lavapipe.
ON_VULKAN = vulkan_(lending|recording)|runtime_plan_test
THREADED = executor|plan|capture|team|jit_cache|thread
SANITIZED_PYTEST = REPRISE_SANITIZED=1 $(PYTHON) -m pytest --build=$(BUILD)-address -n $(JOBS)
ON_EACH_DEVICE = runtime_(builder|control|executor|plan|plugin|state)|trust_(files|misuse|runs_test)
COVERING = tests/cli tests/conformance tests/trust tests/python tests/runtime/test_plugins.py
CONTROL_FLOW = tests/conformance/test_control_flow.py

test-sanitized: test-address test-thread
	$(PYTHON) tests/fuzz/run.py --build $(BUILD)-address

# A sanitizer makes dlopen forget the run path, where glslang and NVRTC are.
test-address: export LD_LIBRARY_PATH = $(abspath $(BUILD))-address:$(abspath \
  $(wildcard .venv/lib/python*/site-packages/nvidia/cu13/lib))
test-address:
	@$(SETUP) sanitizers
	$(call instrumented,address,-DCMAKE_C_COMPILER=clang)
	ctest --test-dir $(BUILD)-address -j $(JOBS) --output-on-failure -E '$(UNSANITIZED)|^vulkan_'
	REPRISE_BACKEND=vulkan ctest --test-dir $(BUILD)-address -j $(JOBS) --output-on-failure -R '$(ON_VULKAN)'
	$(SANITIZED_PYTEST) --basetemp=$(BUILD)-address/written tests/cli tests/conformance tests/trust

test-thread:
	@$(SETUP) test
	$(call instrumented,thread)
	ctest --test-dir $(BUILD)-thread -j $(JOBS) --output-on-failure -R '$(THREADED)'
	$(MAKE) --no-print-directory soak BUILD=$(BUILD)-thread SOAK_SECONDS=1 ARGS='--target cpu'

fuzz: test-address
	$(PYTHON) tests/fuzz/run.py --build $(BUILD)-address --seconds $(SECONDS) $(ARGS)

COVERED_CTEST = ctest --test-dir $(BUILD)-coverage -j $(JOBS) --output-on-failure
COVERED_PYTEST = $(PYTHON) -m pytest --build=$(BUILD)-coverage -n $(JOBS)
coverage: export LLVM_PROFILE_FILE = $(abspath $(BUILD))-coverage/profiles/%m.profraw
coverage:
	@$(SETUP) sanitizers
	$(call instrumented,coverage,-DCMAKE_C_COMPILER=clang)
	rm -rf $(BUILD)-coverage/profiles
	$(COVERED_CTEST) -E '$(UNSANITIZED)|^vulkan_'
	export LD_LIBRARY_PATH=$(abspath $(BUILD))-coverage/tests/cuda/emulator REPRISE_BACKEND; \
	for REPRISE_BACKEND in cuda vulkan; do $(COVERED_CTEST) -R '$(ON_EACH_DEVICE)' || exit; done
	REPRISE_BACKEND=vulkan $(COVERED_CTEST) -R '^vulkan_|jit_context'
	$(COVERED_CTEST) -R cuda_kernels_run
	$(COVERED_PYTEST) $(COVERING) $(ARGS)
	$(COVERED_PYTEST) --backend vulkan tests/vulkan $(CONTROL_FLOW)
	$(COVERED_PYTEST) --emulate sm_87 $(CONTROL_FLOW)
	$(PYTHON) tests/trust/branches.py $(BUILD)-coverage

soak: all
	$(BUILD)/reprise build $(SOAK_MODEL) -o $(BUILD)/soak.rpe $(ARGS)
	$(BUILD)/tests/soak $(BUILD)/soak.rpe $(SOAK_SECONDS)
