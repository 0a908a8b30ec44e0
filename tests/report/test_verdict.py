"""What a verdict says of the margins and of the performance bound."""

import json
from types import SimpleNamespace

from support.simple_plants import saturated_integrator_task, settle_task

from gym_lyapunov import Plant, Task
from gym_lyapunov.analysis.diagnostics.performance_bound import PerformanceBound
from gym_lyapunov.pipeline import design
from gym_lyapunov.report import notes


def test_margins_cost_score_and_the_verdict_says_so():
    plant = Plant(lambda x, u: x + u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs={"u": (-9, 9)})
    objectives = {"fast": {"settle": "x", "band": 0.01, "good": 1, "bad": 11}}
    task = Task(plant, horizon=30, start={"x": 1}, objectives=objectives, margins={"gain": "12 dB"})
    careful, free = (design(each, only="lqr", proof_budget=0) for each in (task, task.changed(margins="none")))
    assert careful.controller.gain[0, 0] <= 2 / 10 ** (12 / 20)
    assert [found.result["controllers"]["lqr"]["measures"]["fast"] for found in (careful, free)] == [7, 1]
    assert any("margins hold the score back" in line for line in careful.result["verdict"])
    assert careful.result["stages"]["Tuning LQR"] > 0


def test_where_none_has_its_margins_the_verdict_opens_with_that_and_names_the_key():
    """x' = 2 x + u is stable for gains from 1 to 3, so no gain has more than 4.77 dB."""
    plant = Plant(lambda x, u: 2 * x + u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs={"u": (-9, 9)})
    result = design(settle_task(plant, "x", start={"x": 1}, horizon=30), only="lqr", proof_budget=0).result
    assert result["verdict"][0].startswith("No controller has its margins. The nearest is tuned LQR")
    assert "relax margins.gain to 4.7" in result["verdict"][-1]
    assert not result["controllers"]["lqr"]["has_margins"]
    json.dumps(result, allow_nan=False)


def test_a_local_estimate_is_never_worded_as_a_bound():
    best = SimpleNamespace(score=SimpleNamespace(min_satisfaction=0.5))
    (line,) = notes._performance_bound(
        SimpleNamespace(
            bound=PerformanceBound(0.875, 0.004, [], True), best=best, task=saturated_integrator_task(start={"x": 1})
        )
    )
    assert ("no controller may" in line, "a controller may do better" in line) == (False, True)
