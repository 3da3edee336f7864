# These are applied in turn; compress=NAME runs one. A chain that does not begin with distill begins
# from one of the teacher's networks.
#   distill           a small student learns the teacher's ranking of training, uniform and test configs
#   channels, layers  drop the weakest, and fine-tune; model=shared only. Most of scoring is features,
#                     so the whole is little faster
#   connections       set the smallest weights to 0, and fine-tune
#   int8, qat         round to 8 bits; qat fine-tunes with the rounding, which has not been seen to pay
#   kmeans            a few distinct values per matrix
# The last four save only disk: weights are float32 once loaded.
chain: [distill, int8]
tolerance: 0.02  # warn if the result's metric is further below the teacher's than this
compare: true  # also train the student on labels alone, for the table
finetune: 0.3  # training after weight pruning and in qat, relative to the usual length; 0: none
clusters: 16  # kmeans: distinct values per matrix

student:
  width: 56
  rounds: 2
  independent: true  # no attention, no option frequency: a config scores the same in any batch

teaching:  # the loss of distillation, and of all fine-tuning
  temperature: 2.0
  teacher_weight: 0.7  # the rest is on the labels
  unlabelled: true  # also learn the teacher's ranking of the test files
  configs: 4000  # the teacher scores this many of each layout graph

weight_pruning:
  connections: 0.8  # the fraction set to 0
  channels: 0.5  # the fraction removed
  layers: 1  # rounds of messages removed
  iterations: 1  # 1 is one-shot; more reach the same in steps, with fine-tuning in between
