"""Measures, bounds and proofs of an angle whose error passes half a turn."""

import numpy as np
import pytest
from support.loaded_lag import typical_run

from gym_lyapunov import PID, Plant, Task, certify, score
from gym_lyapunov.analysis.diagnostics.performance_bound import performance_bound

DT = 0.02
SETTLE = {"fast": {"settle": "heading", "band": "1 deg", "good": 0.2, "bad": 2}}


def axis_task(target, scenario, objectives=SETTLE):
    plant = Plant(
        lambda x, u: np.array([x[1], 20 * u[0] - 5 * x[1]]),
        dt=DT,
        states={"heading": (-np.inf, np.inf), "rate": (-10, 10)},
        inputs={"drive": (-1, 1)},
    )
    return Task(
        plant,
        horizon=4,
        wrap=["heading"],
        target={"heading": target},
        scenarios={"it": scenario},
        objectives=objectives,
    )


def pd(task, kp=1.0, kd=0.1):
    return PID(**task.frame, loops=[{"state": "heading", "input": "drive", "kp": kp, "kd": kd, "filter": DT}])


def test_a_swing_over_the_far_side_is_neither_a_jump_nor_an_overshoot():
    objectives = {kind: {kind: "heading", "good": 0, "bad": 50} for kind in ("rate", "travel", "overshoot")}
    task = axis_task(0, {"start": {"heading": 3.1, "rate": 5}}, objectives)
    heading = typical_run(task, pd(task, 3, 0.2))["heading"]
    speeds = np.abs(np.diff(heading)) / DT
    by_hand = {"rate": speeds.max(), "travel": speeds.mean(), "overshoot": heading.max() - 2 * np.pi}
    assert score(task, pd(task, 3, 0.2)).measures == pytest.approx(by_hand)


def test_a_start_has_the_same_bound_and_proof_on_whichever_turn_it_is_typed():
    found = []
    for start in ("190 deg", "-170 deg"):
        task = axis_task("170 deg", {"start": {"heading": start}})
        bound = performance_bound(task, pd(task), score(task, pd(task)))
        found.append((bound.min_satisfaction, certify(task, pd(task), 5, region=False).proved))
    assert found[0] == found[1]
    assert found[0] > (score(task, pd(task, 8, 0.8)).min_satisfaction, False)
    assert found[0][1]


def test_a_table_that_jumps_at_its_first_time_goes_the_short_way_round():
    table = {"times": [0, 0, 1], "values": ["170 deg", "-170 deg", "-170 deg"]}
    task = axis_task("170 deg", {"target": {"heading": table}})
    assert np.degrees(typical_run(task, pd(task))["heading"][-1]) == pytest.approx(190, abs=0.1)
