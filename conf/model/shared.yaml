name: shared
width: auto  # channels; auto grows with the number of training graphs
rounds: 2  # of messages, in both directions
attention: true  # across the whole candidate set; layout only
operand_messages: false  # messages carry operand layouts too, which is slower
readout: excess  # correct the prior cost of what is wasted; total: cost whole nodes, from scratch
# Corrections to the prior are shrunk on nodes unlike any trained on, by a strength that is fitted out
# of fold. That fit assumes this many more architectures on which 0.1 is best. 0: no shrinkage.
caution: 5.0
padding_prior: 0.0  # makes needless padding dearer from the start
dropout: 0.0
