defaults: [default, _self_]
chain: [kmeans]
