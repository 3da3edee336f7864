"""Feature groups. Each module here is one switch under `featurize.groups`.

A module defines any of these, each returning named columns of moderate size (take logs):

    node_columns(nodes: Nodes)          one row per kept node
    layout_columns(choices: Choices)    one row per (site, config)
    tile_columns(example: Example)      one row per config

A layout column may read the site's entry in `Sites`, its group's choices, and the output
`minor_axes` of the sites linked to it. Sites alike in all that share their rows.
"""
