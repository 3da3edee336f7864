# The files' own columns, standardised, and nothing else.
defaults: [default, _self_]
padding: none
encoding: standard
groups: {dots: false, physical: false, frequency: false, tiling: false, alignment: false, repeats: false}
