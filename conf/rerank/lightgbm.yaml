enabled: true  # LightGBM, and nothing else
rules: true  # on new architectures, the untrained model and a rule may join the blend
# The blend's weights are chosen out of fold, and shrunk toward these two. The models get the rest.
weight: 0.25  # of LightGBM
rule_weight: 0.15  # of the untrained model and the rule together
trees: 200
leaves: 15
learning_rate: 0.05
max_rows: 100000  # tile: in all; bounds LightGBM's time and memory
shortlist: 32  # tile: how many of each model's best configs are reranked and blended
