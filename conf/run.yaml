defaults:
  - common
  - constants
  - _self_
  - ingest: default
  - prune: default
  - featurize: default
  - train: default
  - predict: default
  - rerank: lightgbm
  - evaluate: default
  - submit: default
  - logger: none
  - model: shared  # after the stages, since a published model brings its own features and recipe
  - experiment: null
  - ablation: null
  - launcher: null
  - sweeper: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: outputs/run
# Further models, each a name and the overrides of a run with that model alone, as in
# small: [model=tgraph, model.width=64]. See docs/ensembles.md.
ensemble: {}
init: null  # a bundle whose networks the training starts from
until: submit  # the last stage to run
member: null  # train only the network of this number, and stop; for fanning out with a launcher
dry_run: false  # train nothing, and say what time and memory to expect
time_limit: null  # seconds, or such as 90m or 8h; the models, seeds and steps are chosen to fit
