defaults:
  - common
  - constants
  - _self_
  - stages
  - ablation: null
  - launcher: null
  - sweeper: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: outputs/run
dry_run: false  # train nothing, and say what time, memory and disk to expect
time_limit: null  # seconds, or such as 90m or 8h; the steps are scaled, and further models dropped, to fit
