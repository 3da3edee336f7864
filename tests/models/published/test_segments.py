import numpy as np
import pytest

from pipeline.models.published.segment_training import segment


def test_contiguous_segments_are_ranges_of_bounded_size():
    part = segment(2500, np.zeros((0, 2), int), 1000, "contiguous")
    assert (np.diff(part) >= 0).all() and np.bincount(part).tolist() == [834, 833, 833]


def test_metis_cuts_no_edge_between_two_interleaved_chains():
    pytest.importorskip("pymetis")
    edges = np.array([[node + 2, node] for node in range(38)])
    part = segment(40, edges, 21, "metis")
    assert np.bincount(part).tolist() == [20, 20]
    assert (part[edges[:, 0]] == part[edges[:, 1]]).all()
