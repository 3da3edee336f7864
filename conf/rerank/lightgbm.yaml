enabled: true
# The blend's weights are chosen out of fold, and shrunk toward these. The networks get the rest.
weight: 0.25  # of the rerankers together
rule_weight: 0.15  # of the untrained model and the rule that suits the candidates, on new architectures
trees: 200
leaves: 15
learning_rate: 0.05
pairs: 0  # layout: per training graph, for a second reranker that compares configs, and is slow
max_rows: 100000  # in all; bounds LightGBM's time and memory
anchors: 8  # layout: the configs that every other is compared with
shortlist: 32  # tile: the networks' best configs, which are reranked
