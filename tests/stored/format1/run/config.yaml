data:
  root: data
cache: cache
collections: null
seed: 0
device: auto
workers: 1
memory_mb: 384
checkpoint_seconds: 60
out: run
until: submit
member: null
ingest:
  exclude: []
  skip_bad: false
prune:
  hops: 1
  link_depth: 8
  link: false
featurize:
  padding: all
  encoding: signed_log
  operand_slots: true
  protobuf: true
  groups:
    dots: true
    physical: true
    frequency: true
    tiling: true
train:
  steps: 20
  seeds: 1
  folds: 2
  per_collection: joint
  finetune: 0.3
  nlp_epochs: null
  random_configs: null
  include_valid: false
  accumulate: 1
  checkpointing: false
  precision: auto
  threads: 1
  layout:
    epochs: 48
    min_steps: 300
    graphs: 1
    configs: 1000
    reuse: 6
    loss: logistic
    margin: 1.0
    top: 0
    learning_rate: 0.002
    weight_decay: 0.01
    warmup: 0.05
    cosine: true
    clip: 1.0
  tile:
    epochs: 30
    min_steps: 30
    graphs: 16
    configs: 64
    reuse: 0
    loss: logistic
    margin: 1.0
    top: 5
    learning_rate: 0.002
    weight_decay: 0.01
    warmup: 0.05
    cosine: true
    clip: 1.0
predict:
  held_out_configs: 1000
rerank:
  enabled: true
  weight: 0.25
  trees: 3
  leaves: 15
  learning_rate: 0.05
  pairs: 200
  max_rows: 100000
  anchors: 8
  shortlist: 32
evaluate:
  eval_indices: null
submit:
  valid_csv: false
  report: false
model:
  name: shared
  width: 4
  rounds: 2
  attention: true
  operand_messages: false
  padding_prior: 0.0
  dropout: 0.1
