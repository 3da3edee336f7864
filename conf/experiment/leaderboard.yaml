# @package _global_
# Our recipe for the full dataset. It has not been run on it; see docs/reproducing.md.
ingest:
  exclude: ["unet*", "layout:xla:default:mlperf_bert_batch_24_2x2"]  # reported bad by competitors
model:
  width: 128
  rounds: 3
  operand_messages: true
memory_mb: 2048
rerank: {pairs: 4000}
train:
  seeds: 3
  per_collection: finetune
  include_valid: true
  layout: {epochs: 200, learning_rate: 0.0015}
  tile: {epochs: 100, learning_rate: 0.001}
