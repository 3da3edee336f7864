steps: null  # per network; null: max(min_steps, epochs x training graphs / graphs per step)
length: 1.0  # multiplies the steps; time_limit changes it
grow: true  # a generous time_limit may raise `length`, unless `steps` is set
# With folds, each network leaves one fold of the training graphs out, and then scores it. The
# reranker, the blend and predict.calibrate learn from those out-of-fold scores. The valid and test
# graphs get the mean score of all the networks.
out_of_fold: auto  # auto: if any of those three needs folds; true: always; false: never
folds: 3
seeds: 1  # networks per fold; without folds, networks that train on all graphs
balance: true  # n sizes of one architecture get the steps of sqrt(n) graphs, and noisy graphs fewer
aim: 0.75  # with balance: the share of the layout steps for relatives of the valid and test graphs
uniform_draws: 4000  # with fitted labels, for a layout graph that has no random file; 0: none
per_collection: joint  # layout: joint (one model), finetune (then a copy each) or separate
finetune: 0.3  # the length of fine-tuning, relative to training on that collection alone
warm:  # with init=BUNDLE, relative to the usual schedule
  learning_rate: 0.3
  length: 0.5  # unless `steps` is set
nlp_epochs: null  # replaces layout.epochs for a network of one nlp collection
random_configs: null  # replaces layout.configs for a network of one random collection
include_valid: false  # a final fit on train + valid; the validation score then means nothing
accumulate: 1  # draws whose gradients are added up for one step
checkpointing: false  # recompute activations in the backward pass, to save memory
precision: auto  # float32, bfloat16, or auto: bfloat16 only for tgraph's layouts, if the device has it
threads: 1  # per network; results do not depend on `workers`, but may on this

validation:  # on a member's held-out fold, or else on the valid split
  times: 8  # during training; 0: never
  graphs: 3  # per collection; 16 times as many kernels
  configs: 500  # per graph
  keep_best: false  # end with the weights that scored best; that score is then marked as chosen on
  patience: null  # stop after this many scores without a new best; marked likewise

layout:
  epochs: 70
  min_steps: 1200
  graphs: 4  # per step, and at most half of the training graphs; null: all
  configs: 1000  # per graph and step
  reuse: 5  # steps on one set of configs, drawn as a test file is; 0: new distinct configs at each step
  loss: gaps  # gaps (the sign and size of differences in log runtime), logistic, hinge, listmle or a plug-in
  margin: 1.0  # of the hinge
  top: 0  # the loss concentrates on this many fastest configs; 0: the whole list
  optimizer: muon  # or adamw; see pipeline/training/muon.py
  learning_rate: 0.002
  weight_decay: 0.01
  warmup: 0.05  # as a fraction of the steps
  cosine: true  # decay to 0 after the warm-up
  clip: 1.0  # the gradient's largest norm
  clip_each: false  # that of each tensor's gradient, and not of all together
  l2: 0.0  # this times the matrices' squared weights joins the loss

tile:
  epochs: 15
  min_steps: 30
  graphs: 48
  configs: 64
  reuse: 3
  loss: gaps
  margin: 1.0
  top: 5
  optimizer: muon
  learning_rate: 0.004
  weight_decay: 0.01
  warmup: 0.05
  cosine: true
  clip: 1.0
  clip_each: false
  l2: 0.0
