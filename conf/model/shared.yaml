name: shared
width: auto  # channels; auto grows with the number of training graphs (see docs/design.md)
rounds: 2  # of messages, in both directions
attention: true  # across the whole candidate set; layout only
operand_messages: false  # messages carry operand layouts too, which is slower
readout: excess  # correct the prior cost of what is wasted; total: cost whole nodes, from scratch
caution: 5.0  # with this many training graphs, corrections to the rules count half on new shapes
padding_prior: 0.0  # makes needless padding dearer from the start
dropout: 0.0
