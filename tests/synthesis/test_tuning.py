"""What the PID and LQR tuners both have to reach."""

import numpy as np
import pytest
from support.hard_plants import crank
from support.reference_margins import disk_margin, held_and_delayed

from gym_lyapunov import load_task
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.pid.tuner import tune_pid


@pytest.mark.slow
def test_tuning_reaches_the_known_best():
    cartpole = load_task("cartpole")
    crane = load_task("crane-tight").changed(horizon=6)
    assert [score(cartpole, tune(cartpole).controller).measures["upright"] for tune in (tune_pid, tune_lqr)] == [
        0.35,
        0.35,
    ]
    assert score(crane, tune_lqr(crane).controller).min_satisfaction >= 0.676


@pytest.mark.slow
def test_tuning_meets_the_margins_at_a_peak_inside_the_range():
    at_the_peak = held_and_delayed(np.array([[-0.5]]), np.array([[0.5]]), 0.05, [0.3 + 1e-9])
    for tune in (tune_pid, tune_lqr):
        assert disk_margin(tune(crank()).controller, at_the_peak) >= 6
