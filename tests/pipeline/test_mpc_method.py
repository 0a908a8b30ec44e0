"""When a design tunes MPC."""

from pathlib import Path

import pytest
from support.own_laws import SPEC, lag_with

from gym_lyapunov import Plant, Task, design

EASY = SPEC.replace("good: 1,", "good: 8,")


@pytest.mark.slow
def test_it_is_skipped_where_a_simpler_controller_scores_1_unless_it_runs_alone():
    task = lag_with("{}", spec=EASY)
    found = design(task, only="pid,mpc", proof_budget=0)
    assert list(found.controllers) == ["pid"]
    assert found.result["omitted"] == {"mpc": "pid is simpler, and already scores 1."}
    assert any("Tuned MPC was skipped" in line for line in found.result["verdict"])
    alone = design(task, "run", only="mpc", proof_budget=1)
    assert alone.result["controllers"]["mpc"]["min_satisfaction"] == 1
    assert any("No proof is possible" in line for line in alone.result["verdict"])
    assert "has not finished after" in Path("run/report.html").read_text()


def test_a_baseline_of_that_name_takes_its_place():
    task = lag_with("{mpc: {pid: [{state: y, input: u, kp: 1, ki: 1}]}}")
    assert design(task, only="mpc", proof_budget=0).controller.kind == "pid"


@pytest.mark.slow
def test_a_plant_without_memory_is_tuned():
    plant = Plant(lambda x, u: u, dt=1, method="discrete", states={"y": (-9, 9)}, inputs={"u": (-4, 4)})
    objectives = {"near": {"iae": "y", "good": 0.1, "bad": 9}}
    task = Task(plant, horizon=40, target={"y": 1}, scenarios={"up": {"target": {"y": 2}}}, objectives=objectives)
    rows = design(task, only="pid,mpc", proof_budget=0).result["controllers"]
    assert min(rows[name]["min_satisfaction"] for name in ("pid", "mpc")) > 0.8
