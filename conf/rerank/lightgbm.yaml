enabled: true
weight: 0.25  # in the blend, with 3 to 7 training graphs; from 8 up it is chosen out of fold
trees: 200
leaves: 15
learning_rate: 0.05
pairs: 4000  # layout: sampled per training graph
max_rows: 100000  # in all; bounds LightGBM's time and memory
anchors: 8  # layout: the configs that every other is compared with
shortlist: 32  # tile: the networks' best configs, which are reranked
