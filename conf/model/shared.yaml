# The default model. It is called "shared" because nodes and configs that would compute the same
# vector share it. pipeline/models/gnn/network.py describes it.
name: shared
width: auto  # channels; auto grows with the number of training graphs
rounds: 2  # of messages, in both directions
attention: true  # across the whole candidate set; layout only
operand_messages: false  # messages carry operand layouts too, which is slower
pooled: auto  # channels that sum up a whole config, for a head that scales its cost; auto: 32; 0: none
dropout: 0.0

# On nodes unlike any that it trained on, the network's corrections to the prior count only this much.
# With predict.calibrate, a run replaces the value by one that it chooses on held-out architectures.
strength_on_new_nodes: 0.1
caution: 5.0  # in that choice, the value above counts as this many architectures; 0: no shrinkage

prior:  # the untrained model's coefficients, as shares of the runtime; see models/gnn/prior.py
  output:  # for the layout of a node's output
    padded_flops: 0.2  # per share of the multiply-adds x needless tile padding
    padded_bytes: 0.05  # per share of the bytes x needless tile padding
    moved_bytes: 0.02  # per share of the bytes, if the minor axis moves for no gain
    rejected: 0.01  # per group whose option the search rejected
    rarity: 5.0e-4  # per nat that its option is rarer than the commonest
    per_group: 1.0e-5  # whatever it chooses; these two take costs that have no other term
    per_node: 1.0e-4  # likewise, per share of the graph's size
    chance: 1.0  # that the layout takes effect
  operands:  # the same for its operands' layouts
    padded_flops: 2.0e-3
    padded_bytes: 0.05
    moved_bytes: 0.02
    rejected: 5.0e-3
    rarity: 1.0e-6
    per_group: 1.0e-5
    per_node: 1.0e-4
    chance: 1.0e-3  # an operand mostly keeps its producer's layout
  copy_mismatch: 1.0e-4  # per share of the bytes on a copy edge whose ends' minor axes differ
  copy_edge: 1.0e-4  # the same, whether they differ or not
  chance_if_kept: 3.0e-4  # that what looks wasteful is so, although the search kept it
  chance_if_paired_kept: 0.03  # the same among uniform draws, if the graph's searched file kept it
  # The matrix unit pads the contracted axis too, but the compiler can fill the gap with a
  # window's positions. 0 assumes that it fills all of it, and 1 none.
  contracted_exponent: 0.5
  gain: 6.0  # nats of a coefficient per unit of a head's output; they must move ten in 300 steps
  limit: 30.0  # the largest correction, in nats
