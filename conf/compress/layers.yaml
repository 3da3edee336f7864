defaults: [default, _self_]
chain: [layers]
