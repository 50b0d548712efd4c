# Every target does its own set-up. ARGS is passed on, as in: make test ARGS="-k decoding -x"
PYTHON ?= python3 python3.13 python3.12 python3.11 python3.14
# Where torch's CPU build comes from. Leave it empty to take the default build.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# With no bytecode cache, each process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
DEV := .venv/.installed-dev
BENCH := .venv/.installed-bench
INSTALL := $(BIN)/python scripts/dependencies.py install --torch-index='$(TORCH_INDEX)'
# Each file goes to one worker, as tests/support/scheduling.py chooses.
# A second thread for BLAS would only spin, on a core that another worker needs.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-fast lint bench faults shipped pins schemas package-check

install: $(DEV)

demo: $(DEV)
	$(BIN)/streamrec demo $(ARGS)

test: $(DEV)
	$(BIN)/python -m tests.support.prepare
	$(PYTEST) $(ARGS)

test-fast: $(DEV)
	$(PYTEST) -m 'not slow' tests/unit streamrec $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy streamrec

bench: $(BENCH)
	$(BIN)/python -m benchmarks $(ARGS)

faults: $(DEV)
	$(BIN)/python -m tests.faults $(ARGS)

# As root on Debian, with buildah, debootstrap, iproute2 and micromamba.
shipped: $(DEV)
	test -x .tools/bin/kube-apiserver || micromamba install -qy -p "$$PWD/.tools" -c conda-forge \
	    kubernetes-server kubernetes-client etcd
	CI=true TORCH_INDEX='$(TORCH_INDEX)' $(BIN)/python -m pytest tests/deploy/shipped.py $(ARGS)

pins: | $(BIN)/pip
	$(BIN)/python scripts/dependencies.py pin $(ARGS)

schemas: $(DEV)
	for topic in article-published page-visit click impression conversion recommendations dead-letter; do \
	    $(BIN)/streamrec schema $$topic > streamrec/events/schemas/$$topic.json || exit; \
	done

package-check: $(DEV)
	$(BIN)/python -m tests.deploy.package_check $(ARGS)

# The first of $(PYTHON) that is new enough. The target is pip, which a failed venv never has.
$(BIN)/pip:
	@for python in $(PYTHON); do \
	    if $$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
	        echo "$$python -m venv .venv"; exec $$python -m venv .venv; \
	    fi; \
	done; \
	echo "error: Python 3.11 or later is needed; name one with make PYTHON=/path/to/python" >&2; \
	exit 1

$(DEV): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) dev,msk
	$(BIN)/python -m streamrec.ranking.warmup  # compiles the kernels once
	@touch $@

$(BENCH): $(DEV)
	$(INSTALL) bench
	@touch $@
