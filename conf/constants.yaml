# The numbers that the features and the reranker's columns are computed with. A bundle stores its own
# copy, so a change here affects new runs only. Sweep them like any key: featurize.familiarity.hops=2,4.
featurize:
  input_limit: 5.0  # standardised inputs of model=shared and of plug-ins are clipped to this

  familiarity:  # see pipeline/models/gnn/shrinkage.py
    hops: 4  # a node is familiar if its surroundings this far were trained on, at any size
    enough: 0.5  # and counts so in full if this share of its graph's nodes is
    margin: 0.25  # a network sits a graph out if another knows this much more of its nodes

  tpu:  # a tensor's two most minor axes are padded to tiles of sublanes x lanes
    lanes: 128
    sublanes: 8
    least_rows: 2  # a short second axis gets tiles of fewer rows: a power of two, at least this
    packs_rows: true  # a 32-bit row holds two of bf16, or four of 8 bits, which multiplies that
    step_bytes: 65536  # tile: what could be moved in the time that starting a step takes; a guess

  trace:  # following an operand back to the producers of its layout
    depth: null  # through at most this many operations; null: any number
    nearest: 3  # a node that has this many producers takes no farther ones
    most: 8  # nor those at one distance that would make more than this, so a hub costs no more

  frequency:  # see pipeline/features/frequency.py
    trimmed: 0.02  # this share of the distinct configs, the least usual ones, is not counted
    most_copies: 3  # nor are a config's copies beyond this many
    # The evidence of a search rises between these divergences from uniform draws, in nats per
    # group. The dataset's random files have about 0.01, and its searched ones 0.2 or more.
    uneven_from: 0.03
    uneven_in_full: 0.12
    enough_configs: 50  # with this many distinct configs, the evidence counts half
    highest_floor: 0.3333333333333333  # the floor is the median of the shares below this,
    usual_floor: 0.15  # or else this; both as fractions of an even share
    floor_scatter: 0.15  # in nats, between rejected options, beyond that of counting
    rejected_up_to: 1.5  # standard deviations above the floor
    steepness: 5.0  # of the step from rejected to kept, per standard deviation
    # Lower bounds, so that a long file reaches no value that training never saw.
    least_relative_share: 0.02  # of an even share
    least_share: 0.001  # one config of a test file
    rare_below: 0.15  # the counting baseline: of an even share
    common_weight: 0.05  # the counting baseline: of the rarity of an option that is not rare

rerank:
  small_effect: 3.0e-4  # effects run from 0.01 % to 400 %, so trees read log(1 + effect / this)
  fitted_configs: 2000  # the networks' option effects are fitted to about this many configs
