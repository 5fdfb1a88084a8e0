# Each target sets up the virtual environment that it needs, under .venv/.

PYTHON ?= python3
DEVICE ?= cpu
RUN := .venv/run
DEV := .venv/dev
FREE := .venv/free-threaded
OLDEST := .venv/oldest

GENERATED := mpsx/abi.pxd $(wildcard mpsx/*/*generated_*.py)
CYTHON_FILES := $(filter-out $(GENERATED),$(shell find mpsx -name '*.pyx' -o -name '*.pxd'))
SOURCES := setup.py pyproject.toml tools/libmpsx.py tools/generate.py tools/declarations.py \
	$(shell find csrc -type f) $(CYTHON_FILES)
C_FILES := $(shell find csrc tests bench -name '*.[chm]' -o -name '*.mm' -o -name '*.cu' \
	-o -name '*.cuh')

UV_INSTALL := $(DEV)/bin/uv pip install --quiet --python $(OLDEST)
BUILD_REQUIREMENTS := import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")
# The real model's tests are slow, and NumPy before 2.1 exports no read-only array through DLPack.
OLDEST_TESTS := tests/formats tests/llm tests/onnx tests/cli tests/api tests/test_conformance.py \
	--ignore tests/llm/test_real_model.py \
	--deselect tests/api/test_dlpack.py::test_read_only_is_kept \
	tests/cuda/test_compile.py::test_the_cache_is_used_when_sound_and_replaced_when_not

.PHONY: run test test-compilers test-standin test-onnx test-free-threaded test-oldest
.PHONY: lint format docs peers bench clean
.PHONY: check-links check-package check-names check-sdk check-faults

# The demo, from an ordinary install with only the required dependencies.
run: $(RUN)/installed
	$(RUN)/bin/mpsx demo $(ARGS)

test: $(DEV)/installed
	$(DEV)/bin/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

# Every GPU kernel, as Metal's source and as CUDA's.
test-compilers: $(DEV)/installed
	$(DEV)/bin/python -m pytest --numprocesses 2 --slow $(ARGS) \
		tests/standin/test_portable_source.py::test_every_kernel_compiles \
		tests/cuda/test_compile.py::test_the_kernels_compile_for_hopper

# pytest finds the long suites of these two targets only by name.
test-standin: $(DEV)/installed
	$(DEV)/bin/python -m pytest tests/standin/suite_backend.py $(ARGS)

test-onnx: $(DEV)/installed $(DEV)/peers
	$(DEV)/bin/python -m pytest --numprocesses 2 --device $(DEVICE) tests/onnx/suite_*.py $(ARGS)

# The tests of threads, on a CPython without the GIL, which micromamba installs.
test-free-threaded: $(DEV)/installed $(FREE)/installed
	$(FREE)/bin/python setup.py --quiet build_ext --inplace
	$(FREE)/bin/python -m pytest tests/rules/test_threads.py tests/api/test_package.py -k 'not stubs'

# The tests that use dependencies, with each at the lower bound that pyproject.toml gives it.
# The build is of a copy, which leaves the one in place alone.
test-oldest: $(OLDEST)/installed
	rm -rf $(OLDEST)/source && mkdir $(OLDEST)/source
	tar -c --exclude '*.so' --exclude '*.dylib' --exclude __pycache__ \
		$(filter-out build dist %.egg-info,$(wildcard *)) | tar -xC $(OLDEST)/source
	$(UV_INSTALL) --no-build-isolation --no-deps --editable $(OLDEST)/source
	cd $(OLDEST)/source && ../bin/python -m pytest --device cpu $(OLDEST_TESTS) $(ARGS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	PATH="$(DEV)/bin:$$PATH" cython-lint $(CYTHON_FILES)
	$(DEV)/bin/mypy
	@$(DEV)/bin/clang-format --dry-run --Werror $(C_FILES)

format: $(DEV)/installed
	$(DEV)/bin/ruff format .
	@$(DEV)/bin/clang-format -i $(C_FILES)

# Adds the libraries that tests compare with. Without them, those tests are skipped.
peers: $(DEV)/peers

bench: $(DEV)/installed $(DEV)/bench
	$(DEV)/bin/python -m bench --json build/bench.json --plots build/plots $(ARGS)

# The API reference, from the docstrings. Open build/docs/index.html.
docs: $(DEV)/installed
	rm -rf build/docs
	$(DEV)/bin/python -m tools.build_reference

check-links: docs
	$(DEV)/bin/python -m tools.check_links

check-package: $(DEV)/installed
	$(DEV)/bin/python -m tools.check_package

check-names: $(DEV)/installed
	$(DEV)/bin/python -m tools.check_apple_names

check-sdk:
	$(PYTHON) -m tools.check_sdk

check-faults: $(DEV)/installed
	$(DEV)/bin/python -m tools.check_planted_faults

clean:
	rm -rf .venv build dist mpsx.egg-info mpsx/include $(GENERATED)
	rm -f mpsx/*.so mpsx/*/*.so mpsx/*.dylib

$(RUN)/pyvenv.cfg $(DEV)/pyvenv.cfg $(OLDEST)/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

$(RUN)/installed: $(RUN)/pyvenv.cfg $(SOURCES) $(shell find mpsx -name '*.py' -o -name '*.pyi')
	$(RUN)/bin/pip install --quiet .
	touch $@

$(DEV)/installed: $(DEV)/pyvenv.cfg $(SOURCES) requirements/dev.txt
	$(DEV)/bin/pip install --quiet --editable '.[llm,onnx]' --requirement requirements/dev.txt
	touch $@

$(FREE)/installed:
	micromamba create --quiet --yes --prefix $(abspath $(FREE)) --channel conda-forge \
		python-freethreading=3.14 pip
	$(FREE)/bin/pip install --quiet numpy ml_dtypes Cython setuptools pytest psutil
	touch $@

# cuBLAS is left out, since it is large and does nothing without a GPU.
$(OLDEST)/installed: $(OLDEST)/pyvenv.cfg pyproject.toml | $(DEV)/installed
	$(PYTHON) -c '$(BUILD_REQUIREMENTS)' > $(OLDEST)/build.in
	$(DEV)/bin/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct --upgrade \
		--only-binary :all: --all-extras --no-emit-package nvidia-cublas \
		pyproject.toml $(OLDEST)/build.in --output-file $(OLDEST)/pins.txt
	$(UV_INSTALL) --requirement $(OLDEST)/pins.txt pytest hypothesis psutil safetensors
	touch $@

$(DEV)/peers: $(DEV)/pyvenv.cfg requirements/peers.txt requirements/dequantizers.txt
	$(DEV)/bin/pip install --quiet --requirement requirements/peers.txt
	$(DEV)/bin/pip install --quiet --no-deps --requirement requirements/dequantizers.txt
	touch $@

$(DEV)/bench: $(DEV)/pyvenv.cfg requirements/bench.txt
	$(DEV)/bin/pip install --quiet --requirement requirements/bench.txt
	touch $@
