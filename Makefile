PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
CPU_BUILDS ?= https://download.pytorch.org/whl/cpu
TPURANK := $(BIN)/python -m pipeline

# The shell reads the path from its environment, so spaces and quotes in it need no escaping.
export DATA_DIR := $(value DATA)
HAS_DATA := $(filter-out undefined,$(origin DATA))
DATA_KEY := $(if $(HAS_DATA),"data.root=$$DATA_DIR")
DATA_FLAG := $(if $(HAS_DATA),--data "$$DATA_DIR")
TIME_KEY := $(if $(TIME),"time_limit=$(TIME)")
TRIALS_KEY := $(if $(TRIALS),tune.trials=$(TRIALS))
IS_DRY_RUN := $(findstring dry_run=true,$(ARGS))$(findstring dry_run=True,$(ARGS))
FINDS_DATA := $(BIN)/python -c 'from pipeline.data.dataset import default_root; assert default_root()' 2>/dev/null

# A short schedule, so that the demo ends within three minutes.
DEMO := train.layout.epochs=18 train.layout.min_steps=240
ABLATIONS := reference,untrained,no_pooled_head,no_caution,no_uniform_draws,hops_0,hops_2,no_padding,no_dots,no_physical,no_frequency,no_operand_slots,operand_messages,no_attention
# Pruning, the -1 filler, dot dimensions, attention and the reranker, on the valid split.
QUESTIONS := reference,untrained,no_pruning,no_padding,no_dots,no_attention,reranker
PRESET_questions := run -m until=evaluate ablation=$(QUESTIONS) seed=0,1,2
PRESET_sample := cv -m collections=[layout:xla:default] train.steps=300 cv.seeds=1 ablation=$(ABLATIONS)
PRESET_full := cv -m cv.seeds=2 ablation=$(ABLATIONS),reranker,linked,no_pruning
PRESET ?= questions
RECIPE ?= leaderboard
SWEEP ?= outputs/ablate
FILE ?= outputs/run/submission.csv

.PHONY: help install data submission reproduce submit tune ablate bench test lint
# Each goal needs the one before it, as in `make data submission submit`, even with -j in MAKEFLAGS.
.NOTPARALLEL:

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-11s %s\n", $$1, $$2}' Makefile

install: $(READY) ## set up .venv [CPU=1: torch without CUDA, which saves gigabytes on Linux]

# A .venv that an unsupported Python has left behind is made anew.
$(READY): pyproject.toml constraints.txt
	@{ $(BIN)/python .ci/supported.py && $(BIN)/python -m pip --version; } >/dev/null 2>&1 || \
		{ $(PYTHON) .ci/supported.py && $(PYTHON) -m venv --clear $(VENV); }
	$(if $(CPU),$(PIP) --index-url $(CPU_BUILDS) --no-deps torch)
	$(PIP) -e '.[dev]'
	touch $@

data: $(READY) ## download the dataset into data/raw [DATA=dir] [ARGS=--kaggle]
	$(TPURANK) download $(if $(HAS_DATA),--to "$$DATA_DIR") $(ARGS)

submission: $(READY) ## run every stage [DATA=dir] [TIME=2h] [ARGS=key=value]; with no data, on simulated data
	@if [ -n "$(HAS_DATA)" ] || $(FINDS_DATA); then \
		$(TPURANK) run $(DATA_KEY) $(TIME_KEY) $(ARGS); \
	else \
		$(TPURANK) demo --to data/simulated && \
		$(TPURANK) run data.root=data/simulated out=outputs/simulated $(DEMO) $(TIME_KEY) $(ARGS); \
	fi

reproduce: $(READY) ## compare a recipe with its published scores, then submit it [DATA=dir] [RECIPE=winner] [TIME=8h]
	$(TPURANK) run $(DATA_KEY) experiment=$(RECIPE) evaluate.reproduce=2 out=outputs/$(RECIPE) $(TIME_KEY) $(ARGS)

submit: $(READY) ## check a submission, then upload it to Kaggle [FILE=csv] [DATA=dir]
	$(TPURANK) submit "$(FILE)" $(DATA_FLAG) $(ARGS)

tune: $(READY) ## search the settings, and write an experiment file [DATA=dir] [TRIALS=n]
	@if [ -n "$(HAS_DATA)" ] || $(FINDS_DATA); then \
		$(TPURANK) tune $(DATA_KEY) $(TRIALS_KEY) $(ARGS); \
	else \
		$(TPURANK) demo --to data/simulated && \
		$(TPURANK) tune data.root=data/simulated out=outputs/simulated-tune $(DEMO) $(TRIALS_KEY) $(ARGS); \
	fi

ablate: $(READY) ## what each of the five steps is worth [DATA=dir] [TIME=2h] [ARGS=model=tgraph] [PRESET=sample|full]
	@$(TPURANK) $(or $(PRESET_$(PRESET)),$(error PRESET is questions, sample or full)) $(DATA_KEY) "out=$(SWEEP)" \
		submit.scores=false $(if $(TIME),--total-time "$(TIME)") $(ARGS); \
	status=$$?; $(if $(IS_DRY_RUN),,$(TPURANK) summarize "$(SWEEP)" &&) exit $$status

bench: $(READY) ## run benchmarks [DATA=dir] [ARGS=NAME; see docs/results.md]
	$(BIN)/python -m benchmarks $(ARGS) $(DATA_FLAG)

test: $(READY) ## run the tests; TPURANK_SAMPLE=dir adds those on real files
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY) ## ruff on all code, mypy and import-linter on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
