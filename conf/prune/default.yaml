hops: 1  # keep the nodes this near to a configurable one; null keeps the whole graph
link: false  # also join configurable nodes that feed each other by an edge; this multiplies the states
link_depth: 8  # with `link`, the operations that such an edge may skip; copy edges have no limit
