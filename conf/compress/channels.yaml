defaults: [default, _self_]
chain: [channels]
