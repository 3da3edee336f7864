tensorboard: true  # event files under `out`; needs the extra of that name
