# Every released config key, with a value that is accepted. One leaves only with a step in CHANGELOG.md.
run:
  data: {root: null}
  cache: outputs/cache
  collections: null
  seed: 0
  device: auto
  workers: null
  memory_mb: 384
  checkpoint_seconds: 60
  out: outputs/run
  until: submit
  member: null
  init: null
  plugins: []
  logger: {tensorboard: false}
  ingest:
    exclude: []
    skip_bad: false
  prune: {hops: 1, link_depth: 8, link: false}
  featurize:
    padding: all
    encoding: signed_log
    operand_slots: true
    protobuf: true
    groups: {dots: true, physical: true, frequency: true, tiling: true, paired: true}
  train:
    steps: null
    seeds: 2
    out_of_fold: true
    folds: 3
    length: 0.5
    grow: false
    balance: true
    uniform_draws: 4000
    warm: {learning_rate: 0.3, length: 0.5}
    validation: {times: 8, graphs: 3, configs: 500, keep_best: false, patience: null}
    per_collection: joint
    finetune: 0.3
    nlp_epochs: null
    random_configs: null
    include_valid: false
    accumulate: 1
    checkpointing: false
    precision: auto
    threads: 1
    layout: {epochs: 48, min_steps: 300, graphs: 1, configs: 1000, reuse: 6, loss: logistic, margin: 1.0,
      top: 0, learning_rate: 0.002, weight_decay: 0.01, warmup: 0.05, cosine: true, clip: 1.0, clip_each: false, l2: 0.0,
      optimizer: muon}
    tile: {epochs: 30, min_steps: 30, graphs: 16, configs: 64, reuse: 0, loss: logistic, margin: 1.0,
      top: 5, learning_rate: 0.002, weight_decay: 0.01, warmup: 0.05, cosine: true, clip: 1.0, clip_each: false, l2: 0.0,
      optimizer: adamw}
  predict: {held_out_configs: 1000, calibrate: false}
  rerank: {enabled: true, rules: false, trees: 200, leaves: 15, learning_rate: 0.05, max_rows: 100000,
    shortlist: 32}
  evaluate: {eval_indices: null, reproduce: 0}
  submit: {valid_csv: true, report: true, scores: true}
  model: {name: shared, width: 64, rounds: 2, attention: true, operand_messages: false, dropout: 0.1, pooled: 8, caution: 5.0,
    strength_on_new_nodes: 0.2, prior: {gain: 3.0, output: {padded_flops: 0.1}}}
cv:
  cv: {seeds: 3, folds: 5, leave_one_out_up_to: 6, configs: 1000, protocol: uniform, pool_valid: true}
tune:
  tune: {trials: 30, hours: 1.0, in_trials: {train: {seeds: 2}}, space: {model: {width: [48, 64]}}}
compress:
  bundle: teacher
  compress:
    chain: [distill, int8]
    tolerance: 0.02
    compare: true
    finetune: 0.3
    clusters: 16
    student: {width: 32, rounds: 1, independent: true}
    teaching: {temperature: 2.0, teacher_weight: 0.7, unlabelled: true, configs: 4000}
    weight_pruning: {connections: 0.8, channels: 0.5, layers: 1, iterations: 1}
models:
  lightgbm: {name: lightgbm, width: 31, attention: false, pairs: 4000, max_rows: 100000, prior_weight: 8.0, prior: auto}
  tgraph: {name: tgraph, width: 256, attention: true, dropout: 0.2, shuffles: 10, score_batch: 128,
    deduplicate: false}
  baseline: {name: baseline, segment_size: 5000, width: 64, rounds: 3, convolution: sage, join: early,
    attention: false, deduplicate: false}
  gst: {name: gst, dropout: 0.1, width: 256, rounds: 3, segment_size: 1000, partitioner: contiguous, sampled: 1, others: table,
    keep_stale: 0.5, head_finetune: 0.1, attention: false, deduplicate: false}
groups:
  ablation: [hops_0, hops_2, linked, no_attention, no_dots, no_frequency, no_operand_slots, no_padding,
    no_physical, no_pruning, operand_messages, reference, reranker, no_pooled_head, no_caution, no_uniform_draws,
    untrained]
  compress: [channels, connections, default, distill, int8, kmeans, layers, qat, ranking]
  evaluate: [default]
  experiment: [leaderboard, paper_baseline, paper_gst, quick, small_tgraph, winner]
  featurize: [default, published]
  ingest: [default]
  launcher: [joblib, ray, slurm, submitit_local]
  logger: [none, tensorboard]
  model: [baseline, gst, lightgbm, shared, tgraph]
  predict: [default]
  prune: [default, none]
  rerank: [lightgbm, none]
  submit: [default]
  sweeper: [optuna]
  train: [default]
