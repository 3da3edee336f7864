enabled: true  # LightGBM, and nothing else
rules: true  # the untrained model and two simple rules may join the blend
trees: 600
leaves: 63
learning_rate: 0.05
max_rows: 100000  # tile: in all; bounds LightGBM's time and memory
shortlist: 32  # tile: how many of the first model's best configs are reranked
