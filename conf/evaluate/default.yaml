eval_indices: null  # the dataset repository's folder of that name, to add the paper's protocol
