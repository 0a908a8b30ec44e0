"""The estimate of the best score that any controller could reach."""

import numpy as np
import pytest
from support.paths import SUITE_V0
from support.simple_plants import double_integrator, settle_task

from gym_lyapunov import load_controller, load_task
from gym_lyapunov.analysis.diagnostics.performance_bound import performance_bound
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR


@pytest.mark.parametrize(("good", "bad"), [(1, 3), (0.5, 1.5)])
def test_the_performance_bound_of_a_double_integrator_is_its_minimum_time(good, bad):
    objectives = {"fast": {"settle": "x", "band": 0.001, "good": good, "bad": bad}}
    task = settle_task(double_integrator(0.02), "x", start={"x": 1}, objectives=objectives)
    slow = LQR.design(task.plant, [1, 1], 1)
    optimum = max(0, (bad - 1.94) / (bad - good))  # bang-bang takes 2 s, and the band saves 0.06 s
    assert performance_bound(task, slow, score(task, slow)).min_satisfaction == pytest.approx(optimum, abs=0.03)


def test_the_performance_bound_knows_that_a_load_shows_only_after_the_dead_time():
    """Until 1.05 s nothing can act, so y = 1 - exp(-t). Then the input pulls it back at its limit of -10."""
    task = load_task(SUITE_V0 / "dead-time.yaml").changed(horizon=8)
    controller = load_controller(SUITE_V0 / "dead-time.json")
    task = task.changed(objectives={"area": {"iae": "y", "good": 0, "bad": 2}})
    peak = 1 - np.exp(-1.05)
    area = 1.05 - peak + peak - 9 * np.log(1 + peak / 9)
    found = performance_bound(task, controller, score(task, controller))
    assert found.min_satisfaction == pytest.approx(1 - area / 2, abs=0.004)
    assert found.resolution == 0.002


def test_the_performance_bound_is_no_lower_than_what_another_controller_reaches():
    """The lane's heading has a tiny scale, so the trajectory is large in scaled units."""
    task = load_task(SUITE_V0 / "lane.yaml")
    tuned = load_controller(SUITE_V0 / "lane.json")
    slower = tuned.model_copy(update={"gain": 0.7 * tuned.gain})
    reached = score(task, slower)
    assert reached.min_satisfaction < score(task, tuned).min_satisfaction == 1
    assert performance_bound(task, slower, reached).min_satisfaction == 1
