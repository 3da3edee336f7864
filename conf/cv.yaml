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

out: outputs/cv
dry_run: false  # train nothing, and say what time, memory and disk to expect
time_limit: null  # seconds, or such as 90m or 8h; the steps are scaled, and further models dropped, to fit

cv:
  # run: the folds of `run`, which leave a graph's relatives in training. unseen: new architectures.
  # uniform: those, with uniform draws and fitted labels. sizes: new sizes of known architectures.
  # seen: new configs of training graphs.
  protocol: run
  seeds: 3  # the whole cross-validation repeats for seed, seed + 1, ...
  folds: ${train.folds}
  leave_one_out_up_to: 6  # with at most this many architectures, or sizes, each is a fold; not for `run`
  pool_valid: true  # with too few models to fold tile by, use the valid kernels too
  configs: 1000  # scored per held-out layout graph, as in a test file
