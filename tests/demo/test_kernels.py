import numpy as np

from pipeline.demo.kernels import draw_kernel, measure_kernel


def test_kernels_repeat_their_default_which_is_the_normaliser_and_nearly_the_best():
    rng = np.random.default_rng(0)
    slowdowns, repeats, has_product = [], [], []
    for _ in range(60):
        kernel, config_count = draw_kernel(rng)
        runs = measure_kernel(kernel, min(config_count, 500), rng)
        runtime = runs["config_runtime"] / runs["config_runtime_normalizers"]
        is_default = (runs["config_feat"] == runs["config_feat"][0]).all(axis=1)
        assert (runtime[is_default] == 1).all()
        assert len(np.unique(runs["config_feat"], axis=0)) == (~is_default).sum() + 1
        slowdowns.append(1 / runtime.min() - 1)
        repeats.append(is_default.sum() > 1)
        has_product.append(runs["config_feat"][0, 0] > 0)
    assert 0.01 < np.mean(slowdowns) < 0.04
    assert 0.7 < np.mean(repeats) < 1 and 0.3 < np.mean(has_product) < 0.9
