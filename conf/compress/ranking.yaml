# For ranking files. The student keeps option frequency, so its scores depend on the candidates.
defaults: [default, _self_]
student: {independent: false}
