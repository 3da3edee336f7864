defaults: [default, _self_]
chain: [connections]
