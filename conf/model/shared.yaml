name: shared
width: 64
rounds: 2  # of messages, in both directions
attention: true  # across the whole candidate set; layout only
operand_messages: false  # messages carry operand layouts too; several times slower
padding_prior: 0.0  # makes needless padding dear from the start; helps only without option frequency
dropout: 0.1
