PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint reports guides bench bench-scale bench-coverage bench-peaks

demo: .venv/installed
	$(BIN)/glmkit fit doctors "deaths ~ smoker + age" --family poisson \
		--exposure person_years --exponentiate --report demo.html

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reports: .venv/installed
	$(BIN)/python reports/build.py

guides: .venv/installed-dev
	$(BIN)/python docs/build.py

bench: .venv/installed-dev .venv-peers/installed
	$(BIN)/python benchmarks/speed.py .venv-peers/bin/python
	$(BIN)/python benchmarks/sizes.py

bench-scale: .venv/installed-dev
	$(BIN)/python benchmarks/scale.py

bench-coverage: .venv/installed
	$(BIN)/python benchmarks/coverage_study.py
	$(BIN)/python benchmarks/mixed_coverage.py
	$(BIN)/python benchmarks/checks_study.py 50

bench-peaks: .venv/installed
	$(BIN)/python benchmarks/peaks.py
	$(BIN)/python benchmarks/mixed_peaks.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The peers pin other versions of numpy, so they get an environment of their own.
.venv-peers/installed: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet ".[bench]"
	touch $@
