defaults:
  - common
  - constants
  - _self_
  - stages
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: outputs/tune

cv: {protocol: run, seeds: 1, folds: '${train.folds}', leave_one_out_up_to: 0, configs: 1000}  # see cv.yaml

# The trials leave the further models of `ensemble` out, and the experiment file keeps them.
tune:
  trials: 30  # in all, with those that `out` has already
  hours: null  # start no more trials after this long
  in_trials:  # what makes a trial cheap; it is not in the experiment file
    rerank: {enabled: false, rules: false}
    predict: {calibrate: false}
    train: {seeds: 1}
  space:  # the values to try beside the current one; null, or an override of the key, holds it fixed
    model:
      width: [48, 64, 96, 128]
      rounds: [1, 2, 3]
      operand_messages: [false, true]
    prune:
      hops: [1, 2]
    train:
      per_collection: [joint, finetune]
      layout:
        epochs: [60, 120, 240]
        learning_rate: [0.00075, 0.0015, 0.003, 0.006]
        loss: [gaps, logistic, hinge]
      tile:
        epochs: [15, 30, 60]
        learning_rate: [0.001, 0.002, 0.004]
