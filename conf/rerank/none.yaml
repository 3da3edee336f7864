# The networks alone. No fold members are trained either.
defaults: [lightgbm, _self_]
enabled: false
