PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -q
# Each process may run a trainer, which takes about 5 GB.
JOBS ?= 2
PARALLEL := $(PYTEST) -n $(JOBS) --dist loadgroup --no-loadscope-reorder --durations 15
SIDE_BY_SIDE := $(MAKE) --no-print-directory --keep-going --jobs $(JOBS) --output-sync=target
IN_VENV := not vllm and not others and not llamacpp and not wheel
# The folder of labelled responses that the benchmarks read; benchmarks/README.md describes it.
DATA ?= data

# The tests start hundreds of interpreters, and each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-tensor test test-all test-fast test-extended test-environments test-trl test-others test-vllm-classes
.PHONY: test-vllm-oldest test-judge test-vllm test-wheel environments lint bench bench-prime docs chromium g++

demo: .venv/.ready
	$(BIN)/python -m recipes.tensor_demo
	$(BIN)/python -m recipes.demo

demo-tensor: .venv/.ready
	$(BIN)/python -m recipes.tensor_demo

test: g++
	+$(SIDE_BY_SIDE) .venv/.ready chromium
	$(BIN)/python $(PARALLEL) -m "not extended and $(IN_VENV)"

test-all:
	$(MAKE) --no-print-directory --keep-going test test-environments test-extended

test-fast: .venv/.ready g++
	$(BIN)/python $(PARALLEL) -m "not slow and not extended and $(IN_VENV)"

test-extended: .venv/.ready .verl/.ready g++ chromium
	$(BIN)/python $(PARALLEL) -m "extended and $(IN_VENV)"

test-environments:
	+$(SIDE_BY_SIDE) test-wheel test-vllm-classes test-trl test-vllm-oldest test-others

test-trl: .venv-trl/.ready
	.venv-trl/bin/python $(PYTEST) -m trl tests/integrations

test-others: .venv-others/.ready
	.venv-others/bin/python $(PYTEST) -m others tests/integrations

test-vllm-classes: .venv-vllm/.ready
	.venv-vllm/bin/python $(PYTEST) -m vllm tests/integrations tests/verifiers/test_classify_protocol.py

test-vllm-oldest: .venv-vllm-oldest/.ready
	.venv-vllm-oldest/bin/python $(PYTEST) -m vllm tests/integrations/test_vllm.py tests/verifiers/test_classify_protocol.py -k 'not smollm2'

test-judge: .venv/.ready
	command -v llama-server || test -x .llamacpp/bin/llama-server \
		|| micromamba create -y -p $(CURDIR)/.llamacpp -c conda-forge 'llama.cpp=*=cpu*'
	PATH="$$PATH:$(CURDIR)/.llamacpp/bin" $(BIN)/python $(PYTEST) -m llamacpp tests/verifiers/test_judge_llamacpp.py

test-vllm: .venv-vllm-engine/.ready
	.venv-vllm-engine/bin/python $(PYTEST) tests/vllm_engine

test-wheel: .venv/.ready
	$(BIN)/python $(PYTEST) -m wheel tests/test_install.py

lint: .venv/.ready
	status=0; for check in 'ruff check .' 'ruff format --check .' lint-imports mypy; do \
		$(BIN)/$$check || status=1; \
	done; exit $$status

bench: .venv/.ready
	$(BIN)/python -m benchmarks.managers --data $(DATA)

bench-prime: .venv/.ready
	$(BIN)/python -m benchmarks.prime

docs: .venv/.ready
	$(BIN)/python docs/generate.py
	$(BIN)/python -m mkdocs build
	@echo "Open site/index.html"

environments: .venv-trl/.ready .venv-vllm/.ready .venv-vllm-oldest/.ready .venv-others/.ready .verl/.ready

# pip would compile every file on one core. What is skipped here is seldom imported.
.venv/.ready: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[verl,trl,reasoning-gym,dev]'
	$(BIN)/python -W ignore -m compileall -qq -j0 -x '/(tests|rllib)/|/transformers/models/(?!auto/)' \
		.venv/lib reward_managers || true  # some packages ship files for a newer Python
	touch $@

# The newest TRL breaks verl, and vLLM and the other trainers pin their own torch. Each gets a thin environment on top of .venv.
.venv-%/.ready: requirements/%.txt .venv/.ready
	$(BIN)/python -m venv --clear --without-pip .venv-$*
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$(.venv-$*/bin/python -c 'import site; print(site.getsitepackages()[0])')/main.pth"
	.venv-$*/bin/python -m pip install --quiet --no-deps --no-compile --ignore-installed --requirement $<
	touch $@

.venv-vllm-engine/.ready: tests/vllm_engine/build.sh requirements/vllm.txt requirements/vllm-engine.txt .venv/.ready
	tests/vllm_engine/build.sh .venv-vllm-engine
	touch $@

# Each older verl, alone in a folder that its tests put in front of .venv, and the libraries that the oldest need.
.verl/.ready: requirements/verl-versions.txt requirements/verl-deps.txt | .venv/.ready
	rm -rf .verl
	for version in $$(sed -n 's/^verl==//p' $<); do \
		$(BIN)/python -m pip install --quiet --no-deps --no-compile --target .verl/$$version verl==$$version || exit; \
	done
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target .verl/deps --requirement requirements/verl-deps.txt
	touch $@

# The page is tested in a real browser, which only root can install.
chromium:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq -y chromium >/dev/null; } \
		|| { echo "The tests need Chromium on PATH, for example: sudo apt-get install chromium" >&2; exit 1; }

# Answers in C++ are built with the system's compiler.
g++:
	@command -v g++ >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq -y g++ >/dev/null; } \
		|| { echo "The tests need g++ on PATH, for example: sudo apt-get install g++" >&2; exit 1; }
