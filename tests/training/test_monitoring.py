from pipeline.training.monitoring import History


def test_the_progress_shows_the_recent_loss_and_the_last_validation():
    losses = [9.0] * 5 + [1.0, 2.0] * 10
    assert History(losses).describe() == ", loss 1.500"
    assert History(losses, {5: 0.1, 25: 0.25}).describe() == ", loss 1.500, validation 0.250"
