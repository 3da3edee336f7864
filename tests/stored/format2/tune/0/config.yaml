data:
  root: data
cache: cache
collections:
- layout:xla:default
plugins: []
seed: 0
device: cpu
workers: 1
memory_mb: 384
checkpoint_seconds: 60
out: tune/0
init: null
until: submit
member: null
cv:
  protocol: unseen
  seeds: 1
  folds: 2
  leave_one_out_up_to: 0
  configs: 1000
  pool_valid: false
ingest:
  exclude: []
  skip_bad: false
prune:
  hops: 1
  link: false
  link_depth: 8
featurize:
  revision: 2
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
  steps: 2
  seeds: 1
  folds: 2
  fold_seeds: 1
  balance: true
  uniform_draws: 200
  per_collection: joint
  finetune: 0.3
  warm:
    learning_rate: 0.3
    length: 0.5
  nlp_epochs: null
  random_configs: null
  include_valid: false
  accumulate: 1
  checkpointing: false
  precision: auto
  threads: 1
  validation:
    times: 2
    graphs: 3
    configs: 500
    keep_best: false
    patience: null
  layout:
    epochs: 120
    min_steps: 320
    graphs: 4
    configs: 1000
    reuse: 15
    loss: gaps
    margin: 1.0
    top: 0
    learning_rate: 0.003
    weight_decay: 0.01
    warmup: 0.05
    cosine: true
    clip: 1.0
    clip_each: false
    l2: 0.0
  tile:
    epochs: 30
    min_steps: 30
    graphs: 16
    configs: 64
    reuse: 3
    loss: gaps
    margin: 1.0
    top: 5
    learning_rate: 0.002
    weight_decay: 0.01
    warmup: 0.05
    cosine: true
    clip: 1.0
    clip_each: false
    l2: 0.0
predict:
  held_out_configs: 1000
rerank:
  enabled: false
  weight: 0.25
  rule_weight: 0.15
  trees: 10
  leaves: 15
  learning_rate: 0.05
  pairs: 200
  max_rows: 100000
  anchors: 8
  shortlist: 32
evaluate:
  eval_indices: null
submit:
  valid_csv: true
  report: false
  scores: false
logger:
  tensorboard: false
model:
  name: shared
  width: 8
  rounds: 1
  attention: true
  operand_messages: false
  readout: excess
  caution: 5.0
  padding_prior: 0.0
  dropout: 0.0
