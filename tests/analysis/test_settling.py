"""A run counts as settled only if it stays in its band."""

import numpy as np
import pytest
from support.reference_runs import plain_run, settling_time
from support.simple_plants import double_integrator, saturated_integrator_task, settle_task

from gym_lyapunov import Plant, Task
from gym_lyapunov.analysis.scoring import settling
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, frame
from sb3_ext import design


def test_settled_means_that_it_stays_however_short_the_horizon():
    plant = double_integrator()
    ringing = LQR(**frame(plant), gain=[[1.2, 0.18]])
    truth = settling_time(plain_run(plant, ringing, [1, 0], 3000)[0][:, 0], 0.05, 0.05)
    crossing = plain_run(plant, ringing, [1, 0], 31)[0][:, 0]
    assert abs(crossing[-1]) < 0.05
    assert truth > 30
    for horizon in (0.05, 1.55, 10, 100):
        result = score(settle_task(plant, "x", start={"x": 1}, horizon=horizon), ringing)
        assert (result.measures["fast"], result.min_satisfaction) == (pytest.approx(truth), 0)


@pytest.mark.parametrize("growth", [0.02, 0.0005])
def test_a_slow_instability_never_counts_as_settled(growth):
    plant = Plant(
        lambda x, u: np.array([u[0] + x[1], growth * x[1] + 1e-6 * x[0] + u[1]]),
        dt=0.1,
        states=dict.fromkeys("xy", (-np.inf, np.inf)),
        inputs=dict.fromkeys("pq", (-1, 1)),
    )
    controller = LQR(**frame(plant), gain=[[2, 0], [0, 0]])
    assert settling_time(plain_run(plant, controller, [1, 0], 100)[0][:, 0], 0.05, 0.1) < 2
    assert score(settle_task(plant, "x", start={"x": 1}), controller).min_satisfaction == 0


def test_a_short_horizon_is_no_loophole_for_the_tuner():
    objectives = {"fast": {"settle": "x", "band": 0.02, "good": 4, "bad": 8}}
    task = Task(double_integrator(), horizon=1.45, start={"x": 1}, objectives=objectives)
    found = design(task, only="lqr", proof_budget=0)
    truth = settling_time(plain_run(task.plant, found.controller, [1, 0], 1500)[0][:, 0], 0.02, 0.05)
    assert found.result["controllers"]["lqr"]["measures"]["fast"] == pytest.approx(truth)
    assert truth <= 4


@pytest.mark.parametrize(("drift", "settles"), [(1.0, False), (0.1, True)])
def test_a_drift_far_slower_than_any_run_is_followed_to_its_end(drift, settles):
    """y peaks at 0.18 times the drift, after three million samples."""
    plant = Plant(
        lambda x, u: [10 * (u[0] + x[1] - x[0]), (x[2] - x[1]) / 3000, -x[2] / 3000],
        dt=0.001,
        states=dict.fromkeys("yab", (-5, 5)),
        inputs={"u": (-5, 5)},
    )
    task = settle_task(plant, "y", start={"y": 1, "b": drift}, horizon=2)
    assert score(task, LQR(**frame(plant), gain=[[1, 0, 0]])).min_satisfaction == settles


def test_a_case_has_one_answer_in_a_batch_of_any_size(monkeypatch):
    monkeypatch.setattr(settling, "_WATCH_WORK", 1)
    task = saturated_integrator_task(start={"x": (3, 4)})
    scorer = Scorer.of(task, LQR(**task.frame, gain=[[1]]))
    cases = np.linspace(3, 4, 40)[:, None]
    alone = [scorer.run(case[None]).measures.item() for case in cases]
    assert np.isfinite(alone).all()
    assert scorer.run(cases).measures.ravel().tolist() == alone
