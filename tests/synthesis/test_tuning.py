"""What the PID and LQR tuners both have to reach."""

import numpy as np
import pytest
from support.hard_plants import crank
from support.reference_margins import disk_margin, held_and_delayed

from gym_lyapunov import Plant, Task, check_margins, load_task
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


@pytest.mark.slow
def test_a_relay_loop_is_not_tuned_to_pass_by_luck():
    """Near a duty of a half, the ripple slips out of the band now and then. The safe first guess overshoots."""

    def oven(x, u, gain, tau, door):
        return np.array([(gain * u[0] - x[0]) / 45, (x[0] - x[1] - door) / tau])

    plant = Plant(
        oven,
        dt=10,
        states={"element": (0, 300), "air": (0, 300)},
        inputs={"heater": {"limits": (0, 1), "resolution": 1, "delay": "lag"}},
        params={"gain": 220, "tau": 600, "door": 0, "lag": 45},
    )
    settle = {"settle": "air", "band": 2, "good": 900, "bad": 2400}
    task = Task(
        plant,
        target={"air": 110},
        sensors={"air": {"resolution": 0.1, "noise": 0.1}},
        uncertain={"gain": (205, 250), "tau": (500, 750), "lag": (20, 70)},
        horizon=3600,
        scenarios={"cure": {"target": {"air": 160}}, "door": {"params": {"door": 30}, "at": (0, 300)}},
        objectives={"fast": settle, "over": {"overshoot": "air", "good": 2, "bad": 8, "in": "cure"}},
    )
    controller = tune_pid(task, seed=5).controller
    assert check_margins(task, controller).lacking == []
    assert score(task, controller).min_satisfaction > 0.8
