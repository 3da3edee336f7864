# @package _global_
# The ensemble that we would enter. It has not been run on the full dataset; see docs/reproducing.md.
ingest:
  exclude: ["unet*", "layout:xla:default:mlperf_bert_batch_24_2x2"]  # reported bad by competitors
memory_mb: 2048
ensemble:
  lightgbm: [model=lightgbm]
train:
  per_collection: finetune
  layout: {epochs: 140}  # docs/results.md shows that little is left to gain here
  tile: {epochs: 30}
  include_valid: true  # the blend's weights still come from folds
