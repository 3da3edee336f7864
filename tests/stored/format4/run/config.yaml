executor:
  name: local
  address: null
data:
  root: data
cache: cache
collections: null
plugins: []
seed: 0
device: cpu
workers: 1
memory_mb: 384
checkpoint_seconds: 60
featurize:
  input_limit: 5.0
  familiarity:
    hops: 4
    enough: 0.5
    margin: 0.25
  tpu:
    lanes: 128
    sublanes: 8
    least_rows: 2
    packs_rows: true
    step_bytes: 65536
  trace:
    depth: null
    nearest: 3
    most: 8
  frequency:
    trimmed: 0.02
    most_copies: 3
    uneven_from: 0.03
    uneven_in_full: 0.12
    enough_configs: 50
    highest_floor: 0.3333333333333333
    usual_floor: 0.15
    floor_scatter: 0.15
    rejected_up_to: 1.5
    steepness: 5.0
    least_relative_share: 0.02
    least_share: 0.001
    rare_below: 0.15
    common_weight: 0.05
  padding: all
  encoding: signed_log
  operand_slots: true
  protobuf: true
  groups:
    dots: true
    physical: true
    frequency: true
    paired: true
    tiling: true
rerank:
  small_effect: 0.0003
  fitted_configs: 2000
  enabled: true
  rules: true
  weight: 0.25
  rule_weight: 0.15
  trees: 10
  leaves: 15
  learning_rate: 0.05
  max_rows: 100000
  shortlist: 32
out: run
ensemble:
  trees:
    overrides:
    - model=lightgbm
    - train.steps=4
    - model.width=6
    plugins: []
    model:
      name: lightgbm
      width: 6
      attention: false
      pairs: 10000
      max_rows: 300000
      prior_weight: 32.0
      prior: auto
    prune:
      hops: 1
      link: false
      link_depth: 8
    featurize:
      input_limit: 5.0
      familiarity:
        hops: 4
        enough: 0.5
        margin: 0.25
      tpu:
        lanes: 128
        sublanes: 8
        least_rows: 2
        packs_rows: true
        step_bytes: 65536
      trace:
        depth: null
        nearest: 3
        most: 8
      frequency:
        trimmed: 0.02
        most_copies: 3
        uneven_from: 0.03
        uneven_in_full: 0.12
        enough_configs: 50
        highest_floor: 0.3333333333333333
        usual_floor: 0.15
        floor_scatter: 0.15
        rejected_up_to: 1.5
        steepness: 5.0
        least_relative_share: 0.02
        least_share: 0.001
        rare_below: 0.15
        common_weight: 0.05
      padding: all
      encoding: signed_log
      operand_slots: true
      protobuf: true
      groups:
        dots: true
        physical: true
        frequency: true
        paired: true
        tiling: true
    train:
      steps: 4
      length: 1.0
      grow: true
      seeds: 1
      out_of_fold: auto
      folds: 2
      enough_held_out: 16
      fold_seeds: 1
      fold_epochs: 0.4
      folds_vote: true
      balance: true
      uniform_draws: 4000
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
        times: 0
        graphs: 3
        configs: 500
        keep_best: false
        patience: null
      layout:
        epochs: 500
        min_steps: 1
        graphs: null
        configs: 1000
        reuse: 15
        loss: gaps
        margin: 1.0
        top: 0
        optimizer: muon
        learning_rate: 0.08
        weight_decay: 0.01
        warmup: 0.05
        cosine: true
        clip: 1.0
        clip_each: false
        l2: 0.0
      tile:
        epochs: 300
        min_steps: 1
        graphs: null
        configs: 256
        reuse: 3
        loss: gaps
        margin: 1.0
        top: 5
        optimizer: adamw
        learning_rate: 0.08
        weight_decay: 0.01
        warmup: 0.05
        cosine: true
        clip: 1.0
        clip_each: false
        l2: 0.0
  small:
    overrides:
    - model=tgraph
    - model.width=8
    - train.steps=3
    - train.seeds=1
    - model.shuffles=2
    plugins: []
    model:
      name: tgraph
      width: 8
      attention: true
      dropout: 0.2
      deduplicate: true
      shuffles: 2
      score_batch: 128
    prune:
      hops: 1
      link: false
      link_depth: 8
    featurize:
      input_limit: 5.0
      familiarity:
        hops: 4
        enough: 0.5
        margin: 0.25
      tpu:
        lanes: 128
        sublanes: 8
        least_rows: 2
        packs_rows: true
        step_bytes: 65536
      trace:
        depth: null
        nearest: 3
        most: 8
      frequency:
        trimmed: 0.02
        most_copies: 3
        uneven_from: 0.03
        uneven_in_full: 0.12
        enough_configs: 50
        highest_floor: 0.3333333333333333
        usual_floor: 0.15
        floor_scatter: 0.15
        rejected_up_to: 1.5
        steepness: 5.0
        least_relative_share: 0.02
        least_share: 0.001
        rare_below: 0.15
        common_weight: 0.05
      padding: axes
      encoding: standard
      operand_slots: true
      protobuf: true
      groups:
        dots: false
        physical: false
        frequency: false
        paired: true
        tiling: false
    train:
      steps: 3
      length: 1.0
      grow: true
      seeds: 1
      out_of_fold: auto
      folds: 2
      enough_held_out: 16
      fold_seeds: 1
      fold_epochs: 0.5
      folds_vote: true
      balance: false
      uniform_draws: 0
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
        times: 8
        graphs: 3
        configs: 64
        keep_best: false
        patience: null
      layout:
        epochs: 48
        min_steps: 300
        graphs: 1
        configs: 64
        reuse: 0
        loss: hinge
        margin: 1.0
        top: 0
        optimizer: adamw
        learning_rate: 0.001
        weight_decay: 1.0e-05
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
        reuse: 0
        loss: hinge
        margin: 1.0
        top: 0
        optimizer: adamw
        learning_rate: 0.001
        weight_decay: 1.0e-05
        warmup: 0.05
        cosine: true
        clip: 1.0
        clip_each: false
        l2: 0.0
init: null
until: submit
member: null
dry_run: false
time_limit: null
ingest:
  exclude: []
  skip_bad: false
prune:
  hops: 1
  link: false
  link_depth: 8
train:
  steps: 10
  length: 1.0
  grow: true
  seeds: 1
  out_of_fold: auto
  folds: 2
  enough_held_out: 16
  fold_seeds: 1
  fold_epochs: 0.4
  folds_vote: true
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
    epochs: 140
    min_steps: 320
    graphs: 4
    configs: 1000
    reuse: 15
    loss: gaps
    margin: 1.0
    top: 0
    optimizer: muon
    learning_rate: 0.002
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
    optimizer: adamw
    learning_rate: 0.002
    weight_decay: 0.01
    warmup: 0.05
    cosine: true
    clip: 1.0
    clip_each: false
    l2: 0.0
predict:
  held_out_configs: 1000
  calibrate: true
evaluate:
  eval_indices: null
  reproduce: 0
submit:
  valid_csv: true
  report: false
  scores: true
logger:
  tensorboard: false
model:
  name: shared
  width: 8
  rounds: 2
  attention: true
  operand_messages: false
  pooled: 4
  dropout: 0.0
  strength_on_new_nodes: 0.1
  caution: 5.0
  prior:
    output:
      padded_flops: 0.2
      padded_bytes: 0.05
      moved_bytes: 0.02
      rejected: 0.01
      rarity: 0.0005
      per_group: 1.0e-05
      per_node: 0.0001
      chance: 1.0
    operands:
      padded_flops: 0.002
      padded_bytes: 0.05
      moved_bytes: 0.02
      rejected: 0.005
      rarity: 1.0e-06
      per_group: 1.0e-05
      per_node: 0.0001
      chance: 0.001
    copy_mismatch: 0.0001
    copy_edge: 0.0001
    chance_if_kept: 0.0003
    chance_if_paired_kept: 0.03
    contracted_exponent: 0.5
    gain: 6.0
    limit: 30.0
