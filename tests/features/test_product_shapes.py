from pipeline.features.product_shapes import Dot, dot_solutions


def test_dot_dimensions_from_shapes():
    assert dot_solutions((7, 5, 3), (7, 2, 5), (7, 2, 3)) == (Dot(True, (2,), (1,), (0,), (0,)),)
    assert len(dot_solutions((4, 4), (4, 4), (4, 4))) > 1
    assert dot_solutions((2, 3), (4, 5), (6, 7)) == ()


def test_equal_sizes_do_not_multiply_the_readings_of_a_dot():
    solutions = dot_solutions((4,) * 6, (4,) * 6, (4,) * 6)
    assert solutions[0] == Dot(False, (5,), (4,), (0, 1, 2, 3), (0, 1, 2, 3))
    assert 1 < len(solutions) < 100_000  # with every order of the batch axes, over a million
