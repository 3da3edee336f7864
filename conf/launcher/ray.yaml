# @package _global_
# A Ray cluster; its nodes share the data and the cache. Needs the extra `ray`.
defaults:
  - override /hydra/launcher: ray

workers: 1  # the launcher runs the jobs side by side
hydra:
  launcher:
    ray:
      init:
        address: null  # null starts a cluster on this machine
        include_dashboard: false
        object_store_memory: null  # Ray refuses the plug-in's own value when it joins a cluster
      remote:
        num_cpus: ${train.threads}
        num_gpus: ${gpus_for:${device}}
