import matplotlib
import numpy as np

from pipeline.report.plots import plot_best_so_far


def test_the_users_plot_settings_change_nothing():
    runtimes = np.array([2.0, 1.0])
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        styled = plot_best_so_far(runtimes)
    assert styled == plot_best_so_far(runtimes)
