defaults: [default, _self_]
chain: [distill]
