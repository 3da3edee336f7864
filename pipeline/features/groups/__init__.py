"""Feature groups. Each module here is one switch under `featurize.groups`.

A module defines any of these, each returning named columns of moderate size (take logs):

    node_columns(nodes: Nodes)          one row per kept node
    layout_columns(choices: Choices)    one row per (site, config); may read the choices of the
                                        site's own group and of the sites linked to it
    tile_columns(example: Example)      one row per config
"""
