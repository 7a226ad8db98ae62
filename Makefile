PYTHON ?= python3
# Test processes: one for each core, but no more than four, since each loads its own networks.
WORKERS ?= logical --maxprocesses 4
BIN := .venv/bin
# The package as it is laid out once installed, which mypy and import-linter need.
TREE := build/tree
SITE := build/site

.PHONY: run test quick lint docs

run: .venv/.installed
	$(BIN)/python experiments/entropy_svm.py --out out/

# With a process on every core, more threads for BLAS and OpenMP would only wait for each other.
test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal $(TESTS)

quick: TESTS = -m "not slow"
quick: test

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TREE) && mkdir -p $(TREE)
	cp -Rp featurekit $(TREE) && cp -Rp extractors selection classifiers experiments $(TREE)/featurekit
	cd $(TREE) && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache featurekit
	cd $(TREE) && $(CURDIR)/$(BIN)/lint-imports $(CURDIR)/pyproject.toml --no-cache

# Every warning is an error: a broken link or anchor, an unlisted page, a name without a reference.
docs: .venv/.installed-dev
	rm -rf $(SITE)
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs . $(SITE)
	cp $(SITE)/README.html $(SITE)/index.html
	@echo "Open $(SITE)/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed
