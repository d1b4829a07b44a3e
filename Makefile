# Every target installs what it lacks: Debian packages from debian-packages.txt, and the rest into .venv.

PYTHON ?= python3
JOBS ?= $(shell nproc)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
HAS_GPU := $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo yes)

VENV := $(CURDIR)/.venv
# Frameworks that the tests take expected results from. Each is a dependency group with an environment of its own.
REFERENCES := $(patsubst %,.venv/reference-%/installed,paddle2 paddle3 tensorflow)
RUN := PATH="$(VENV)/bin:$$PATH" PYTHONPATH="$(CURDIR)/build/python"
THREAD_CHECKED := -O1 -g1 -fsanitize=thread
CLANG := clang++-22
FUZZ_TARGETS ?= onnx graph_def saved_model paddle_legacy paddle_json engine npy shapes
FUZZ_SECONDS ?= 900
# Under the sanitizers, the tests left out would take longer than all the others.
SANITIZED_UNIT_TESTS := -*/Portable:*Thousand*:*InHalf:*Exactly
SANITIZED_TESTS := $(patsubst %,tests/python/test_%.py,onnx_files engine_files operators quantized_models gguf \
  edge_cases control_flow recurrent running contexts shapes refit)
# Python and its extension stay as they are, and get the sanitized library in place of the usual one.
PRELOAD_SANITIZED = ASAN_OPTIONS=detect_leaks=0 OMP_WAIT_POLICY=passive LD_PRELOAD="$(shell $(CLANG) \
  -print-file-name=libclang_rt.asan-x86_64.so) $(CURDIR)/build-sanitized/python/tensorkiln/lib/libtensorkiln.so"
CXX_SOURCES = $(shell git ls-files '*.c' '*.cpp' '*.cuh' '*.h' '*.hpp')

.PHONY: help demo build build-tests build-sanitized test test-full test-gpu test-threads test-sanitized fuzz bench-building bench-serving bench-cpu bench-gpu bench-operators bench-trained bench-paddle bench-tensorflow lint format wheel clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: build .venv/group-demo ## Rank sentences with a trained model, on the GPU if there is one
	$(RUN) python examples/rank_sentences.py

build: .venv/group-build $(if $(HAS_GPU),.venv/group-cuda) ## Build the library, the command and the Python package
	$(call compile,OFF)

build-tests: debian-test .venv/group-build .venv/group-test .venv/group-cuda
	$(call compile,ON)

test: build-tests $(REFERENCES) ## Run the tests, with a sample of the whole networks
	$(call run_tests,cpu,-m "not slow")

test-full: build-tests $(REFERENCES) ## Run every test
	$(call run_tests,cpu,)

test-gpu: build-tests $(REFERENCES) ## Run every test that uses the GPU
	$(call run_tests,cuda,-k cuda)

test-threads: .venv/group-build ## Run eight threads under ThreadSanitizer, on the CPU; name further models in ARGS
	$(RUN) cmake -S . -B build-threads -G Ninja -DKILN_TESTS=OFF -DKILN_CUDA=OFF -DCMAKE_PREFIX_PATH="$(VENV)" \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$(THREAD_CHECKED)"
	$(RUN) cmake --build build-threads --parallel $(JOBS) --target tensorkiln
	$(CXX) -std=c++23 $(THREAD_CHECKED) -Iinclude tests/api/threads.cpp -o build-threads/threads \
	  "$(CURDIR)/build-threads/python/tensorkiln/lib/libtensorkiln.so" '-Wl,-rpath,$$ORIGIN/python/tensorkiln/lib'
	build-threads/threads cpu tests/data/format-1.kiln $(ARGS)

build-sanitized: debian-sanitize debian-test .venv/group-build .venv/group-cuda
	$(call compile_sanitized,$@,Debug,fuzzer unit_tests)

test-sanitized: build-sanitized build/seeds ## Run tests and the fuzz seeds under AddressSanitizer and UBSan
	seq 0 $$(($(JOBS) - 1)) | xargs -P $(JOBS) -I {} env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX={} \
	  LSAN_OPTIONS=suppressions=tests/leaks.supp build-sanitized/unit_tests --gtest_brief=1 \
	  '--gtest_filter=$(SANITIZED_UNIT_TESTS)'
	echo $(FUZZ_TARGETS) | xargs -n 1 -P $(JOBS) tests/fuzz/replay build-sanitized/fuzzer build/seeds
	$(RUN) $(PRELOAD_SANITIZED) pytest --numprocesses $(JOBS) --capture=sys -k "not cuda" -m "not slow" \
	  $(SANITIZED_TESTS)

fuzz: debian-sanitize debian-test build/seeds ## Fuzz each of FUZZ_TARGETS for FUZZ_SECONDS
	$(call compile_sanitized,build-fuzz,Release,fuzzer)
	echo $(FUZZ_TARGETS) | xargs -n 1 -P $(JOBS) tests/fuzz/search build-fuzz build/seeds $(FUZZ_SECONDS)

build/test-files:
	$(MAKE) test

build/seeds: build/test-files tests/fuzz/seeds.py
	$(RUN) python tests/fuzz/seeds.py $@ build/test-files tests/data tests/python/data
	@touch $@

bench-building: build .venv/group-bench ## Time building, saving and loading, up to 50,000 nodes; pass options in ARGS
	$(RUN) python -m bench.building $(ARGS)

bench-serving: build .venv/group-bench ## Time first calls, loading and streams, and watch memory; pass options in ARGS
	$(RUN) python -m bench.serving $(if $(HAS_GPU),cuda,cpu) $(ARGS)

bench-cpu: build .venv/group-bench ## Time the CPU cases beside the peers; pass options in ARGS
	$(RUN) python -m bench cpu $(ARGS)

bench-gpu: build .venv/group-bench ## Time the GPU cases beside the peers; pass options in ARGS
	$(RUN) python -m bench cuda $(ARGS)

bench-operators: build .venv/group-bench ## Time each operator alone beside a peer, worst first; pass options in ARGS
	$(RUN) python -m bench.operators $(if $(HAS_GPU),cuda,cpu) $(ARGS)

bench-trained: build .venv/group-bench ## Time trained models and recurrent layers beside ONNX Runtime
	$(RUN) python -m bench.trained $(ARGS)

bench-paddle: build .venv/reference-paddle-bench/installed ## Time the PaddleOCR models in MODELS beside Paddle
	$(RUN) .venv/reference-paddle-bench/bin/python -m bench.paddleocr cpu $(MODELS) $(ARGS)

bench-tensorflow: build .venv/reference-tensorflow/installed ## Time Keras networks on the CPU beside TensorFlow
	$(RUN) TF_ENABLE_ONEDNN_OPTS=1 .venv/reference-tensorflow/bin/python -m bench.tensorflow_cpu $(ARGS)

lint: debian-lint build-sanitized .venv/group-test .venv/group-lint ## Check format, types and layering, and run clang-tidy
	clang-format-22 --dry-run --Werror $(CXX_SOURCES)
	$(RUN) ruff format --check
	$(RUN) ruff check
	$(RUN) mypy
	$(RUN) python .ci/layering.py
	$(RUN) run-clang-tidy-22 -p build-sanitized -j $(JOBS) -quiet \
	  -extra-arg=--gcc-install-dir="$$(dirname "$$($(CXX) -print-libgcc-file-name)")" \
	  '^$(CURDIR)/(src|cli|python|tests|build-sanitized/.*Unity)/'

format: debian-lint .venv/group-lint ## Format the sources in place
	clang-format-22 -i $(CXX_SOURCES)
	$(RUN) ruff check --fix-only
	$(RUN) ruff format

wheel: .venv/group-build .venv/group-cuda ## Build a wheel with both back ends into dist/
	$(RUN) uv build --wheel --no-build-isolation --python .venv

clean: ## Remove what was built, and keep what was installed
	rm -rf build build-fuzz build-sanitized build-threads dist

# $(call compile,TESTS)
define compile
	$(RUN) cmake -S . -B build -G Ninja -DKILN_TESTS=$(1) -DCMAKE_PREFIX_PATH="$(VENV)" \
	  -DPython_EXECUTABLE="$(VENV)/bin/python"
	$(RUN) cmake --build build --parallel $(JOBS)
endef

# $(call compile_sanitized,FOLDER,BUILD_TYPE,TARGETS). clang-tidy reads such a folder, for its precompiled headers.
define compile_sanitized
	$(RUN) cmake -S . -B $(1) -G Ninja -DKILN_SANITIZE=ON -DCMAKE_BUILD_TYPE=$(2) -DCMAKE_CXX_COMPILER=$(CLANG) \
	  -DCMAKE_PREFIX_PATH="$(VENV)" -DPython_EXECUTABLE="$(VENV)/bin/python"
	$(RUN) cmake --build $(1) --parallel $(JOBS) --target $(3)
endef

# $(call run_tests,DEVICE,PYTEST_OPTIONS). Tests skip a device that does not work, so DEVICE is checked first.
define run_tests
	build/python/tensorkiln/bin/tensorkiln doctor --device $(1)
	$(RUN) ctest --test-dir build --output-on-failure
	$(RUN) OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= pytest --numprocesses auto --maxprocesses $(JOBS) \
	  --basetemp build/test-files $(2)
endef

# debian-PURPOSE installs the packages listed for that purpose, unless they are all there.
debian-%:
	@packages=$$(awk '$$2 == "$*" { print $$1 }' debian-packages.txt); \
	for package in $$packages; do \
	  dpkg-query --show --showformat '$${db:Status-Status}' $$package 2>/dev/null | grep -q '^installed' && continue; \
	  set -ex; \
	  $(SUDO) apt-get update --quiet; \
	  $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends $$packages; \
	  break; \
	done

.venv/bin/uv: | debian-build
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

# .venv/group-NAME records that one of pyproject.toml's dependency groups is installed.
.venv/group-%: pyproject.toml | .venv/bin/uv
	.venv/bin/uv pip install --quiet --python .venv --requirements pyproject.toml --group $* $(EXTRAS)
	@touch $@

.venv/reference-%/installed: pyproject.toml | .venv/bin/uv
	.venv/bin/uv venv --quiet --allow-existing --python .venv $(@D)
	.venv/bin/uv pip install --quiet --python $(@D) --group $*
	@touch $@

.venv/group-cuda: EXTRAS := --extra cuda
