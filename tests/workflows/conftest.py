import numpy as np
import pytest

from pipeline.engine.runner import Runner
from pipeline.workflows import forecast
from pipeline.workflows.rehearsal import Rates


@pytest.fixture
def a_minute_a_step(monkeypatch):
    """Every forecast takes a step to last a minute, and scoring to take no time."""
    rates = Rates(scoring=[np.array([[1.0], [0.0]])], per_step=60)
    monkeypatch.setattr(forecast, "rehearse", lambda *_: rates)
    monkeypatch.setattr(Runner, "elapsed", 0)
