eval_indices: null  # the dataset repository's folder of that name, to add the paper's protocol
reproduce: 0  # run: seeds that score the valid split, to set it beside the published scores
