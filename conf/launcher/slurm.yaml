# @package _global_
# One SLURM array task per job. Needs the extra `submitit`, and a cache that all nodes share.
defaults:
  - override /hydra/launcher: submitit_slurm

workers: 1  # the launcher runs the jobs side by side
hydra:
  launcher:
    timeout_min: 1440
    cpus_per_task: ${train.threads}
    mem_gb: 8
    partition: null
    gpus_per_node: ${gpus_for:${device}}
