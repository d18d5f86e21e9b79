PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN := $(VENV)/bin
READY := $(VENV)/.ready-$(EXTRAS)
SPEED_SUITES := commands dej_live stack_speed cluster_speed scaling mosaic_speed lesion_segment_speed

.PHONY: demo test test-viewer lint docs benchmark gpu-mock gpu-check

demo: $(READY)
	$(BIN)/gpuskin demo --overwrite -o out/demo

test: $(READY)
	$(BIN)/pytest -n 2

# The plug-in in a real napari window. Where there is no screen, Xvfb stands in for one.
XVFB = $(if $(DISPLAY),,$(if $(shell command -v xvfb-run),xvfb-run -a -s "-screen 0 1500x950x24"))
ifeq ($(findstring napari,$(EXTRAS)),)
test-viewer:
	@$(MAKE) test-viewer EXTRAS=$(EXTRAS),napari
else
test-viewer: $(READY)
	$(XVFB) $(BIN)/pytest tests/viewer/window/test_window.py
endif

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python docs/build_api.py --check

docs: $(READY)
	$(BIN)/python docs/build_api.py

# m2stitch would downgrade pandas, though it runs with the newer one.
PEERS = $(BIN)/pip install --quiet --no-deps m2stitch tqdm
benchmark: $(READY)
	$(PEERS)
	$(BIN)/python -m benchmarks -o docs

# Without EXTRAS, this takes CUDA 13's wheels, unless the driver or a GPU is too old for them.
OLD_DRIVER = nvidia-smi | grep -E "CUDA.*Version: 12"
OLD_GPU = nvidia-smi --query-gpu=compute_cap --format=csv,noheader | awk '$$1 < 7.5'
CUDA_EXTRA = $(if $(shell { $(OLD_DRIVER); $(OLD_GPU); } 2>/dev/null),cuda12,cuda13)
ifeq ($(EXTRAS),dev)
gpu-check:
	@$(MAKE) gpu-check EXTRAS=dev,$(CUDA_EXTRA)

gpu-mock:
	@$(MAKE) gpu-mock EXTRAS=dev,cuda13
else
gpu-mock: $(READY)
	$(BIN)/python -m pytest -p tests.mockgpu -m gpu -n 2

gpu-check: $(READY)
	$(BIN)/gpuskin demo --device gpu --no-report --overwrite -o out/gpu-check/demo
	$(BIN)/gpuskin doctor --speed
	$(BIN)/pytest -m gpu
	$(PEERS)
	$(BIN)/python -m benchmarks $(SPEED_SUITES) -o out/gpu-check
endif

$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(PIP_OPTIONS) --editable ".[$(EXTRAS)]"
	touch $@
