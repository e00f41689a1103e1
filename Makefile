PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal
TORCH = torch==2.13.0
TITLES ?= build/titles.gz
EXTRAS = postgresql,mysql,ray,transformers

.PHONY: demo test test-all lint gpu check-gpu

demo: $(VENV)/.installed
	rm -rf build/demo && mkdir -p build/demo
	$(BIN)/python -c "import sqlite3, sys; sqlite3.connect('build/demo/forum.db').executescript(sys.stdin.buffer.read().decode())" < examples/forum.sql
	$(BIN)/dedup run sqlite:///build/demo/forum.db
	$(BIN)/dedup export build/demo/pairs.csv --store sqlite:///build/demo/forum.db
	$(BIN)/dedup report build/demo/report.html --store sqlite:///build/demo/forum.db

test: $(VENV)/.developing
	$(PYTEST) -m 'not slow'

test-all: $(VENV)/.developing
	$(PYTEST)

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# The two builds of FAISS install the same files, so one must go before the other comes.
gpu: $(VENV)/.installed
	$(PIP) uninstall --quiet --yes faiss-cpu faiss-gpu
	$(PIP) install --quiet faiss-gpu

# It installs nothing, so that it also runs on a borrowed machine without a network.
check-gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'The torch of $(PYTHON) sees no GPU. Set PYTHON to one with a CUDA build.')"
	$(PYTHON) -m pytest --noconftest tests/models/test_cuda.py
	PYTHONPATH=. $(PYTHON) benchmarks/gpu.py $(TITLES)

# On Linux, PyPI's torch brings gigabytes of CUDA. Without a GPU, look for the CPU build first:
# where pip is set to look, then on PyTorch's own index.
$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet 'pip>=25.1'
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(PIP) install --quiet '$(TORCH)+cpu' 2>/dev/null \
		|| $(PIP) install --quiet '$(TORCH)' --index-url https://download.pytorch.org/whl/cpu \
		|| $(PIP) install --quiet '$(TORCH)'; \
	fi
	touch $@

# Installing brings faiss-cpu back, so where faiss-gpu was chosen, it is chosen again.
define install
	$(PIP) install --quiet $(1)
	touch $(VENV)/.installed $@
	if $(PIP) show --quiet faiss-gpu 2>/dev/null; then $(MAKE) gpu; fi
endef

$(VENV)/.installed: pyproject.toml | $(VENV)/.created
	$(call install,--editable .)

$(VENV)/.developing: pyproject.toml | $(VENV)/.created
	$(call install,--editable '.[$(EXTRAS)]' --group dev)
