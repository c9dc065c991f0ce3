# Every target sets up what it needs. It takes any python3; uv finds or downloads Python 3.14.
VENV ?= .venv
BIN := $(VENV)/bin
UV := build/uv/bin/uv
FOLDERS := api protos rollout trainer services

.PHONY: quickstart test test-recovery test-gpu benchmark-gpu lint protos docs install

quickstart: install
	$(BIN)/elision train quickstart

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-recovery: install
	$(BIN)/pytest -n 2 tests/recovery

# With the python3 at hand, which needs torch, transformers, peft, pytest, pytest-asyncio and hypothesis, and no Ray.
test-gpu: build/types
	PYTHONPATH=build/types python3 -m pytest -o addopts=--import-mode=importlib tests/gpu

# The same python3, and a GPU with 80 GB.
benchmark-gpu: build/types
	PYTHONPATH=build/types python3 benchmarks/gpu_learner.py
	PYTHONPATH=build/types python3 benchmarks/weight_update.py --gpu
	PYTHONPATH=build/types python3 benchmarks/memory.py --gpu
	PYTHONPATH=build/types python3 benchmarks/learner.py --gpu --layers 12

lint: install build/types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p elision
	PYTHONPATH=build/types $(BIN)/lint-imports

protos: install build/types
	$(BIN)/python -m grpc_tools.protoc -Ibuild/types --python_out=build/types --pyi_out=build/types \
		--grpc_python_out=build/types build/types/elision/protos/*.proto

docs: install
	$(BIN)/python -m elision.services.config.manual docs/configuration.md

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml | $(UV)
	$(UV) venv --allow-existing $(VENV)
	$(UV) pip install --compile-bytecode --python $(VENV) --editable '.[sciworld,search,tensorboard,wandb]' --group dev
	touch $@

$(UV):
	python3 -m venv build/uv
	build/uv/bin/pip install --quiet uv

# The code folders as the one package that they install as, for tools that read source.
build/types: Makefile
	mkdir -p $@/elision
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder $@/elision/$$folder; done
	touch $@
