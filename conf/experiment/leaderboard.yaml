# @package _global_
# Our recipe for the full dataset. It has not been run on it; see docs/reproducing.md.
ingest:
  exclude: ["unet*", "layout:xla:default:mlperf_bert_batch_24_2x2"]  # reported bad by competitors
memory_mb: 2048
train:
  seeds: 3
  per_collection: finetune
  include_valid: true
  layout: {epochs: 200}
