# For ranking files. The student keeps option frequency, so its scores depend on the candidates.
# It keeps the physical features too, although they take time: uniform candidates need them.
defaults: [default, _self_]
student: {width: 32, rounds: 1, independent: false}
