"""The metrics of a step response."""

import control
import numpy as np
import pytest

from gym_lyapunov.loop import step_metrics
from gym_lyapunov.objectives import Objective


def test_step_metrics():
    t = np.arange(0, 20, 0.001)
    _, y = control.step_response(control.tf(1, [1, 1, 1]), t)
    ours = step_metrics(y, 0.001, 0.02, target=1)
    theirs = control.step_info(y, t, final_output=1)
    assert ours["overshoot"] == pytest.approx(np.exp(-np.pi / 3**0.5), abs=1e-6)
    assert (ours["settle"], ours["peak"]) == (pytest.approx(theirs["SettlingTime"], abs=0.002), 1)
    assert ours["rms"] == pytest.approx((1 / 20) ** 0.5, rel=1e-3)
    assert step_metrics(np.exp(-t[::50]), 0.05, 0.1)["overshoot"] == 0
    assert step_metrics(t[::50], 0.05, 0.1)["settle"] == np.inf
    rate = step_metrics([850, -850] * 5, 0.05, 1)["rate"]
    assert rate == 34_000
    assert Objective(rate="force", good=5000, bad=20_000).satisfaction(rate) == 0
