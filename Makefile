# `make demo` and `make test` set up whatever they need. They use the torch that $(PYTHON) has, and
# otherwise make .venv with one.

PYTHON ?= python3
CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc || echo /usr/local/cuda/bin/nvcc)))
# What .venv gets. Its CUDA major version must be the toolkit's.
TORCH ?= torch==2.11.0

has = $(1) -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' $(2)
ifeq ($(shell $(call has,$(PYTHON),torch) && echo yes),yes)
python := $(PYTHON)
else
python := $(CURDIR)/.venv/bin/python
endif
# Installs packages $(2) unless modules $(1) are there, so that a complete environment needs no network.
ensure = @$(call has,$(python),$(1)) || $(python) -m pip install $(2)

export PYTHONPATH := $(CURDIR)/torch_ext$(if $(PYTHONPATH),:$(PYTHONPATH))
export PATH := $(dir $(shell command -v $(python) || echo $(python))):$(PATH)

.PHONY: demo test host-test bench lint build kernels environment clean

demo: build
	$(python) -m fastpw

test: build host-test
	$(call ensure,pytest xdist hypothesis matplotlib torch_geometric,pytest pytest-xdist hypothesis expecttest matplotlib torch-geometric)
	$(python) -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

bench: build
	$(call ensure,matplotlib,matplotlib)
	$(python) -m bench $(ARGS)

build: environment
	$(python) setup.py -q egg_info build_ext --inplace

environment:
	@command -v $(python) >/dev/null || $(PYTHON) -m venv .venv
	$(call ensure,torch,'$(TORCH)' 'setuptools>=77')
	$(call ensure,ninja numpy setuptools,ninja numpy 'setuptools>=77')

# The kernels' arithmetic, indexing and schedules, compiled for the host under the sanitizers.
host_sources := $(wildcard tests/host/*.cpp) $(shell find csrc/kernels -name 'schedule*.cpp' -o -name tuning.cpp)
host_objects := $(host_sources:%.cpp=build/host/%.o)
host_includes := -std=c++20 -Icsrc -isystem $(CUDA_HOME)/include -isystem $(CUDA_HOME)/include/cccl
host_flags := -O1 -fno-strict-aliasing -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all

build/host/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(host_includes) $(host_flags) -MMD -MP -c $< -o $@

build/host/host_tests: $(host_objects)
	$(CXX) $(host_flags) $^ -lgtest -lgtest_main -pthread -o $@

-include $(host_objects:.o=.d)

host-test:
	@if $(CXX) -E -x c++ -include gtest/gtest.h /dev/null >/dev/null 2>&1; then \
	  $(MAKE) -s -j$$(nproc) build/host/host_tests && build/host/host_tests --gtest_brief=1; \
	else echo "SKIPPED: the host C++ tests need GoogleTest (apt install libgtest-dev)"; fi

# Compiles the kernels alone, which needs no torch, to try another toolkit.
NVCC ?= $(CUDA_HOME)/bin/nvcc
kernel_sources := $(shell find csrc/kernels -name '*.cu')
kernels: $(kernel_sources:%=compile/%)

compile/%:
	@echo $(NVCC) $*
	@$(NVCC) -std=c++20 -arch=sm_90 --expt-relaxed-constexpr -Werror all-warnings -Icsrc -c $* -o /dev/null

cpp_files = $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
torch_includes = $(shell $(python) -c 'from torch.utils.cpp_extension import include_paths as p; print(*("-isystem " + d for d in p()))')

lint: environment
	$(call ensure,ruff mypy clang_format clang_tidy,-r .ci/linters.txt)
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	$(python) -m mypy
	@clang-format --dry-run --Werror $(cpp_files)
	@printf '%s\n' $(filter %.cpp,$(cpp_files)) | \
	  xargs -P $$(nproc) -I{} clang-tidy --quiet {} -- $(host_includes) $(torch_includes)

clean:
	rm -rf build torch_ext/*.egg-info torch_ext/fastpw/*.so torch_ext/fastpw/_build_info.py
