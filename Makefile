PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
INSTALLED := $(VENV)/installed
PEERS := $(VENV)/peers
KERNELS := $(wildcard darknet/runtime/kernels/*)

.PHONY: install demo test test-all lint format docs bench bench-files cpp wheels windows neon multinode asan rtsp fuzz installs gpu-check clean

install: $(INSTALLED)

# opencv-python needs libGL, which servers lack; there the headless build takes its place.
# The bytecode is compiled as a plain `pip install` would, for machines where Python does not write it on import.
$(INSTALLED): pyproject.toml setup.py constraints.txt $(KERNELS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) install --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -c 'import cv2' 2>/dev/null || \
	  ($(PIP) uninstall --yes opencv-python opencv-python-headless && $(PIP) install opencv-python-headless)
	$(BIN)/python -m compileall -q darknet
	touch $@

# Other programs that the tests compare with; they lie apart, since OpenCV 4 cannot live beside 5.
$(PEERS): $(INSTALLED)
	rm -rf $@
	$(PIP) install --no-deps --target $@.new --upgrade opencv-python-headless==4.14.0.94 openvino
	mv $@.new $@

demo: $(INSTALLED)
	$(BIN)/python -m tools.draw_shapes demo
	cd demo && $(BIN)/darknet_cli detector train shapes.data yolo-demo -seed 1 > train.log
	cd demo && $(BIN)/darknet_cli detector test shapes.data yolo-demo backup/yolo-demo_final.weights 'valid/000?.jpg' -thresh 0.5
	cd demo && $(BIN)/darknet_cli detector map shapes.data yolo-demo backup/yolo-demo_final.weights
	@echo "The pictures with boxes are in demo/predictions."

# Threads that spin while they wait would take the other process's core.
test: $(INSTALLED)
	$(MAKE) --jobs 2 lint $(PEERS)
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2 --dist worksteal

# Also every case of the sweeps over seeds, stock networks and real files.
test-all:
	DARKNET_TESTS=all $(MAKE) test

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(KERNELS)

# The generated files: cfg/*.cfg, the cfg reference, the performance tables and the charts.
docs: $(INSTALLED)
	$(BIN)/python -m tools.stock_cfgs
	$(BIN)/python -m tools.cfg_reference
	$(BIN)/python -m tools.performance_page
	$(BIN)/darknet_cli schedule yolov4-tiny -policy all -max_batches 6000 -set burn_in=0 -set steps=4800,5400 -out docs/schedules.png

# Both store their figures, which `make docs` then writes into docs/performance.md.
BENCH := DARKNET_FIGURES=$(abspath docs/figures.json) $(BIN)/python -m benchmarks

bench: $(INSTALLED)
	for precision in float32 half int8; do \
	  $(BENCH).race --need 0 --precision $$precision && \
	  $(BENCH).race --need 0 --precision $$precision cfg/yolov5n.cfg:640 || exit; done
	$(BENCH).footprint
	$(BENCH).training
	$(BENCH).startup
	$(BENCH).parsing
	$(BIN)/python -m tools.build_wheels manylinux2014_x86_64
	$(BENCH).compilers dist/*manylinux2014_x86_64.whl

# These need pretrained models, data sets and a video, which are not in the repository.
FILES ?= ../shared
DATA := $(FILES)/datasets
MODELS := $(FILES)/models
RACED := $(MODELS)/yolo-fastest-1.1/*.cfg $(MODELS)/yolov4-tiny/*.cfg $(foreach name,yolov5n yolov8n yolo11n,$(MODELS)/$(name).pt)
CLIP := $(FILES)/video/one-by-one-person-detection.mp4
model = $(MODELS)/$1/$1.cfg $(MODELS)/$1/$1.weights
TINY := $(call model,yolov4-tiny)

bench-files: $(INSTALLED)
	mkdir -p build && $(BIN)/darknet_cli import $(MODELS)/yolo11n.pt -out build/yolo11n -force
	for precision in float32 half int8; do \
	  $(BENCH).race --need 0 --precision $$precision cfg/yolo11n.cfg:640 --weights build/yolo11n.weights && \
	  $(BENCH).race --need 0 --precision $$precision $(abspath $(MODELS))/yolo-fastest-1.1-xl/yolo-fastest-1.1-xl.cfg:416 || exit; done
	$(BENCH).accuracy $(DATA)/coco-val/coco.data $(MODELS)/yolo-fastest-1.1/*.cfg $(MODELS)/yolov4-tiny/*.cfg $(MODELS)/*.pt
	$(BENCH).frames $(DATA)/coco-val/images $(RACED)
	$(BENCH).cores $(FILES)/images/dog.jpg $(RACED)
	$(BENCH).cold_start $(TINY) $(FILES)/images/dog.jpg
	$(BENCH).many $(TINY) $(DATA)/coco-val/images
	$(BENCH).server $(TINY) $(DATA)/coco-val/images 5000
	$(BENCH).tracking $(TINY) $(CLIP)
	$(BENCH).tracking $(DATA)/mot/*
	$(BENCH).video $(call model,yolo-fastest-1.1_body) $(CLIP)
	$(BENCH).fine_tuning $(DATA)/bccd/bccd.data $(MODELS)/yolov5n.pt -size 320 -batch 16 -epochs 20
	$(BENCH).fine_tuning $(DATA)/bccd/bccd.data $(MODELS)/yolo11n.pt -size 320 -batch 16 -epochs 20
	$(BENCH).fine_tuning $(DATA)/raccoon/raccoon.data $(MODELS)/yolov5n.pt -size 320 -batch 16 -epochs 20
	$(BENCH).fine_tuning $(DATA)/aerial/aerial.data $(MODELS)/yolov5n.pt -size 320 -tile 640 -epochs 12
	$(BENCH).labelling $(DATA)/bccd/bccd.data $(MODELS)/yolov5n.pt
	$(BENCH).labelling $(DATA)/raccoon/raccoon.data $(MODELS)/yolov5n.pt

# The C++ examples, against OpenCV and ONNX Runtime from conda-forge. It needs micromamba and a C++ compiler.
cpp: $(INSTALLED)
	$(BIN)/python -m tools.check_cpp $(VENV)/cpp $(FILES)

asan: $(INSTALLED)
	$(BIN)/python -m tools.check_kernels asan

wheels: $(INSTALLED)
	$(BIN)/python -m tools.build_wheels

windows: $(INSTALLED)
	$(BIN)/python -m tools.build_wheels win_amd64
	$(BIN)/python -m tools.check_windows

neon: $(INSTALLED)
	$(BIN)/python -m tools.build_wheels manylinux2014_aarch64
	$(BIN)/python -m tools.check_kernels neon

multinode: $(INSTALLED)
	$(BIN)/python -m tools.check_multinode

# A real RTSP server, from conda-forge, is stopped and restarted under a running tracker.
rtsp: $(INSTALLED)
	command -v mediamtx || test -x $(VENV)/mediamtx/bin/mediamtx || \
	  micromamba create --yes --quiet --prefix $(abspath $(VENV))/mediamtx --channel conda-forge mediamtx
	PATH="$$PATH:$(abspath $(VENV))/mediamtx/bin" $(BIN)/python -m pytest -q -k an_rtsp_camera tests/serve

fuzz: $(INSTALLED)
	$(PIP) install atheris
	for reader in cfg data yaml list labels weights engine graph; do $(BIN)/python -m tools.fuzz $$reader 120 || exit; done

installs: $(INSTALLED)
	$(BIN)/python -m tools.check_installs

# Uses the machine's own Python, and installs nothing. It needs torch, numpy, OpenCV, pyparsing, PyYAML, filelock,
# Pillow, safetensors, pytest and hypothesis.
gpu-check:
	$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no CUDA device")'
	$(PYTHON) -m pytest -q -m cuda
	$(PYTHON) -m benchmarks.gpu

clean:
	rm -rf $(VENV) build dist demo *.egg-info darknet/runtime/_kernels_*
