# Every target does its own set-up: Debian's packages, .venv and the build.

PYTHON ?= python3
BIN := .venv/bin
JOBS := $(shell nproc)
PIP := $(BIN)/pip --disable-pip-version-check

BUILD_PACKAGES := g++ cmake ninja-build pkg-config python3-dev python3-venv libhwy-dev \
  libhwloc-dev libfmt-dev libcli11-dev nlohmann-json3-dev libpugixml-dev
TEST_PACKAGES := libgtest-dev libgmock-dev openmpi-bin libopenmpi-dev

.PHONY: demo install test test-threads test-memory test-aarch64 soak fuzz lint wheel bench \
  cuda gpu-bundle gpu-check build-tools test-tools test-build clean
.NOTPARALLEL:

# Builds in build/release, with these CMake options, and installs into .venv.
define install_with
	@echo "== Building Plait"
	@set -o pipefail; $(PIP) install -v --no-build-isolation --no-deps . --config-settings=build-dir=build/release \
	  $(addprefix --config-settings=cmake.define.,PLAIT_MPI=ON $(1)) 2>&1 | grep --line-buffered -v -e '-- Installing' -e 'copying'
endef
SHELL := bash

demo: install
	@echo "== The down projection of Llama-3-8B, 4096 x 14336, on two ranks"
	$(BIN)/plait bench linear_all_reduce --ranks 2 --dtype bf16 -m 1,16,512 -n 4096 -k 7168

install: build-tools
	$(call install_with,PLAIT_TESTS=OFF)

test-build: test-tools
	$(call install_with,PLAIT_TESTS=ON PLAIT_WERROR=$(if $(CI),ON,OFF))

test: test-build
	ctest --test-dir build/release --output-on-failure -j $(JOBS)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -q

# ThreadSanitizer cannot see into OpenMP, so each rank has one thread.
test-threads: test-tools
	cmake -S . -B build/threads -G Ninja -DPLAIT_TESTS=ON -DPLAIT_SANITIZE=thread
	cmake --build build/threads --target runtime_tests
	OMP_NUM_THREADS=1 PLAIT_SOAK_CALLS=5000 setarch -R build/threads/tests/runtime_tests --gtest_brief=1

test-memory: test-tools
	cmake -S . -B build/memory -G Ninja -DPLAIT_TESTS=ON -DPLAIT_SANITIZE=address,undefined
	cmake --build build/memory
	ctest --test-dir build/memory --output-on-failure -j $(JOBS) -E allocation

test-aarch64:
	scripts/test-aarch64

soak: test-build
	PLAIT_SOAK_CALLS=1000000 build/release/tests/runtime_tests
	PLAIT_KILL_TRIALS=200 $(BIN)/pytest -q tests/python/test_failures.py -k killed_rank

fuzz:
	scripts/fuzz

lint: test-tools
	@scripts/install-packages clang-format clang-tidy libomp-dev mpich libmpich-dev libopenblas-dev
	scripts/lint

# OpenMP's library stays out of the wheel, so that Plait and PyTorch share one pool of threads.
wheel: build-tools
	$(PIP) install -q auditwheel patchelf
	rm -rf build/unrepaired
	$(PIP) wheel --no-build-isolation --no-deps . -w build/unrepaired --config-settings=build-dir=build/release \
	  --config-settings=cmake.define.PLAIT_MPI=OFF --config-settings=cmake.define.PLAIT_TESTS=OFF
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --exclude libgomp.so.1 -w dist build/unrepaired/*.whl

# The benchmarks' programs. docs/performance.md says how to run them.
bench: test-tools install
	@scripts/install-packages mpich libmpich-dev iproute2 libopenblas-dev
	$(PIP) install -q matplotlib
	cmake -S . -B build/bench -G Ninja -DPLAIT_BENCH=ON
	cmake --build build/bench

cuda: test-build
	scripts/build-cuda

gpu-bundle: test-tools
	scripts/gpu-bundle

gpu-check:
	scripts/gpu-check

build-tools:
	@scripts/install-packages $(BUILD_PACKAGES)
	@test -x $(BIN)/pip || { echo "== Making .venv"; $(PYTHON) -m venv .venv; }
	@$(PIP) install -q -r requirements/build.txt

test-tools: build-tools
	@scripts/install-packages $(TEST_PACKAGES)
	@echo "== Installing the tests' Python packages"
	@$(PIP) install -q -r requirements/test.txt

clean:
	rm -rf build dist .venv
