# The groups and keys that `run`, `cv` and `tune` share.
defaults:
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

# Further models, each a name and its keys, as in small: {model: {name: tgraph, width: 64}}.
# See docs/ensembles.md.
ensemble: {}
init: null  # a bundle whose networks the training starts from
until: submit  # the last stage to run
member: null  # train only the network of this number, and stop; for fanning out with a launcher
