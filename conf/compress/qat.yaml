defaults: [default, _self_]
chain: [qat]
