PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lint test test-cache test-quick test-rtl bench

demo: .venv/.base
	$(BIN)/midge sim follow --seconds 12 --seed 5 --out runs/demo --overwrite

test: .venv/.dev
	$(MAKE) -j2 lint test-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal -m 'not rtl'

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One flight compiles the emulator and the renderer, which every worker would otherwise do at once.
test-cache: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/test_api.py::test_compare_rates

test-quick: .venv/.dev
	$(BIN)/ruff check .
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal -m 'not rtl and not install and not slow'

# Needs Verilator, g++ and make. Later releases of the RTL lack the XpulpV2 encodings.
test-rtl: .venv/.dev
	$(BIN)/pip install pythondata-cpu-cv32e40p==0.0.post152
	$(BIN)/pytest -m rtl tests/rtl

# Rewrites the tables of docs/benchmarks.md and the README.
# Accuracy needs DATA, a directory with hands/, flow/ and flights/.
bench: .venv/.dev
	for name in compiler mobilenets other_networks commands hands flow follow streams avoid pilot_step fly; do \
		$(BIN)/python benchmarks/$$name.py --write $(if $(DATA),--data "$(DATA)") || exit; \
	done
	$(BIN)/python benchmarks/readme.py

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --no-compile torch==2.13.0 -e '.[train,fly,gym,dev]'
	touch $@
