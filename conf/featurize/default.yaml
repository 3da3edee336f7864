padding: all  # lists whose filler becomes -1: all, axes (as the winners did) or none
encoding: signed_log  # signed_log or standard; either way a network standardises its inputs
operand_slots: true  # false hides the layouts chosen for a node's operands
protobuf: true  # take exact dimension numbers from Kaggle's pb/ tree, where it is there
groups:  # each has its module in pipeline/features/
  dots: true  # contracting and batch dimensions, also in the multiply-adds and the prior
  physical: true  # minor sizes, padding to 8 x 128, bytes, multiply-adds, copy edges
  frequency: true  # how often each option occurs among the candidates; exploits how they were searched
  paired: true  # a random file reads those of the default file of its name and graph; no label is read
  tiling: true  # tile counts and remainders
  alignment: true  # a kernel's exact sizes, the powers of two in them, and whether a tile divides them
  repeats: true  # how often a kernel's file repeats each config; exploits how the dataset was made
