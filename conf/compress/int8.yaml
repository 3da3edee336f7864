defaults: [default, _self_]
chain: [int8]
