defaults: [default, _self_]
hops: null
