hops: 1  # keep the nodes this near to a configurable one; null keeps the whole graph
link_depth: 8  # how many layout-preserving operations to look through for the node that feeds another
link: false  # also join such pairs by an edge; this multiplies the states
