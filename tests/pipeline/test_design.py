"""Whole designs, from a spec to a report."""

import json
import re
from pathlib import Path

import control
import numpy as np
import pytest
from support.commands import command, python
from support.paths import SUITE_V0
from support.reference_runs import plain_run, settling_time
from support.simple_plants import double_integrator, settle_task
from support.spec_files import starter
from support.training import events

from gym_lyapunov import Plant, load_certificate, load_controller, load_task, simulate
from gym_lyapunov.analysis.scoring.case_samples import final_cases
from sb3_ext import design, to_controller


@pytest.mark.slow
def test_from_a_spec_to_a_run_folder_whose_scores_an_independent_simulation_confirms():
    starter()
    name = "<b>高さ</b> $x^$ [red]"
    text = Path("tank/spec.yaml").read_text().replace("fast:", f'"{name}":').replace("horizon: 30", "horizon: 15")
    Path("tank/spec.yaml").write_text(
        text + "learner: {algorithm: maxmin_ppo, steps: 20000, refine: false}\n"
        "baselines: {../old: {lqr: {Q: [9, 1], R: 1}}}\n"
    )
    code, output = command("design", "tank/spec.yaml", "--out", "run", "--proof-budget", 1.5, "--seed", 3)
    assert code == 0, output
    assert name in output
    result = json.loads(Path("run/result.json").read_text())
    task = load_task("tank/spec.yaml")
    page = Path("run/report.html").read_text()
    rows = result["controllers"]
    assert result["format"] == 1
    assert list(rows) == ["pid", "lqr", "learned", "../old"]
    assert (
        rows[result["recommended"]]["min_satisfaction"] == max(row["min_satisfaction"] for row in rows.values()) > 0.9
    )
    assert "<b>" not in page
    assert "&lt;b&gt;高さ" in page
    assert set(re.findall(r'src="([^,]*),', page)) == {"data:image/svg+xml;base64"}
    assert f"satisfaction/{name}" in events("run/tensorboard").Tags()["scalars"]

    cases = final_cases(task, 3).values
    for row in rows.values():
        controller = load_controller(Path("run", row["file"]))
        chosen = [*cases[:12], *row["hardest"].values()]
        errors = [plain_run(task.plant, controller, case[:2], 150, area=case[2])[0][:, 0] - 1.2 for case in chosen]
        settle = max(settling_time(error, 0.02, 0.1) for error in errors)
        overshoot = max(max(0, (-np.sign(error[0]) * error).max()) for error in errors)
        expected = np.clip([(12 - settle) / 8, (0.1 - overshoot) / 0.08], 0, 1)
        assert list(row["satisfaction"].values()) == pytest.approx(expected, abs=1e-8)
        stem = Path(row["file"]).stem
        assert load_certificate(f"run/certificates/{stem}.json", task.plant, controller).outcome == row["proof"]
        assert Path(f"run/export/{stem}.c").is_file()
    learned = load_controller("run/controllers/learned.json")
    assert learned(task.operating_point.x) == pytest.approx(task.operating_point.u, abs=1e-12)

    code, table = command("evaluate", "tank/spec.yaml", "run/controllers/lqr.json", "run/model.zip", "--seed", 3)
    assert code == 0
    assert all(f"{rows[each]['min_satisfaction']:.3f}" in table for each in ("lqr", "learned"))
    code, output = command("design", "tank/spec.yaml", "--out", "run")
    assert code == 2
    assert "never overwritten" in output
    assert Path("run/report.html").read_text() == page


@pytest.mark.slow
def test_the_papers_cartpole_method():
    found = design("cartpole", "run", only="learned,paper_pid", proof_budget=10)
    starts = [
        {name: row["measures"]["upright"] for name, row in start["controllers"].items()}
        for start in found.result["starts"]
    ]
    assert [start["paper_pid"] for start in starts] == [0.75, 0.4]
    assert starts[0]["learned"] <= 0.5
    assert starts[1]["learned"] <= 0.25
    assert type(found.model).__name__ == "APLRPPO"
    assert simulate(found.task, found.controller, np.radians(np.c_[-60:61, np.zeros(121)]), 120).within_limits.all()
    assert found.certificates["learned"].outcome == "proved"
    assert re.findall(r'alt="([^"]*)"', Path("run/report.html").read_text()) == [
        "Responses",
        "Bode and Nyquist curves",
        "Phase portraits",
        "Learning curve",
        "Reward surface",
    ]


@pytest.mark.slow
def test_the_papers_crane_method_and_what_its_report_admits():
    result = design("crane", "run", only=["learned", "blend_50_50"], proof_budget=0).result
    assert result["controllers"]["blend_50_50"]["measures"] == {"position": 6.11, "swing": 6.15}
    assert result["controllers"]["learned"]["min_satisfaction"] >= 0.8
    assert result["learning"]["satisfied"]
    assert "already score 1" in (page := Path("run/report.html").read_text())
    assert 'alt="Trade-off"' in page


@pytest.mark.slow
def test_learning_swings_up_the_pendulum_where_lqr_cannot():
    task = load_task("pendulum")
    result = design(task.changed(learner={"steps": 400_000}), only="lqr,learned", proof_budget=1).result
    lqr, learned = result["controllers"].values()
    assert (lqr["min_satisfaction"], lqr["proof"], result["recommended"]) == (0, "refuted", "learned")
    assert result["learning"]["gain"] == learned["min_satisfaction"] > 0.5
    assert (lqr["has_margins"], learned["has_margins"]) == (False, True)


def test_an_untouched_base_is_not_called_a_learned_result():
    task = settle_task(
        double_integrator(0.025),
        "x",
        start={"x": 1},
        learner={"steps": 2000, "refine": False, "settings": {"learning_rate": 0}},
    )
    result = (found := design(task, proof_budget=0)).result
    assert found.model.provenance["env"]["wiring"]["hold"] > 1 == to_controller(found.model).hold
    assert result["learning"]["untouched"]
    assert result["learning"]["gain"] == 0
    assert result["recommended"] != "learned"
    assert any("gained nothing" in line and "untouched" in line for line in result["verdict"])


def test_where_pid_does_not_suit_the_report_says_why():
    chain = Plant(
        lambda x, u: [x[1], x[2], x[3], u[0]], dt=0.1, states=dict.fromkeys("abcd", (-50, 50)), inputs={"u": (-9, 9)}
    )
    result = design(settle_task(chain, "a", start={"a": 1}), only="pid,lqr", proof_budget=0).result
    assert list(result["controllers"]) == ["lqr"]
    assert any("PID does not suit" in line for line in result["verdict"])


@pytest.mark.slow
def test_tuning_alone_loads_no_torch():
    starter()
    script = """
import sys
from gym_lyapunov.cli.commands import app
app(["design", "tank/spec.yaml", "--only", "pid, lqr", "--proof-budget", "0.5"], standalone_mode=False)
print("torch" in sys.modules)
"""
    output = python("-c", script).splitlines()
    assert "False" in output
    assert list(json.loads(Path("runs/tank-1/result.json").read_text())["controllers"]) == ["pid", "lqr"]


@pytest.mark.slow
def test_from_init_to_a_report_with_every_scenario():
    command("init", "tank")
    task = load_task("tank/spec.yaml").changed(learner={"steps": 20_000})
    found = design(task, "run", proof_budget=0)
    rows = found.result["controllers"]
    assert rows[found.recommended]["has_margins"]
    assert rows[found.recommended]["min_satisfaction"] > 0.7
    assert [start["objectives"] for start in found.result["starts"]] == [["fast", "calm"], ["fast", "stiff"], ["fast"]]
    assert "in drain (outflow to 0.12" in Path("run/report.html").read_text()
    learned = found.controllers["learned"]
    assert (learned.measured, learned.targets, learned.features.sees) == (("level",), ("level",), "estimate")
    converted = simulate(task, to_controller("run/model.zip"), scenario="fill")
    np.testing.assert_allclose(converted.x, simulate(task, learned, scenario="fill").x, atol=2e-3)


@pytest.mark.slow
def test_a_controller_that_leaves_no_room_for_a_network_is_not_trained_on():
    task = load_task(SUITE_V0 / "dead-time.yaml").changed(objectives={"area": {"iae": "y", "good": 1.49, "bad": 3}})
    found = design(task, only="pid,learned", proof_budget=0)
    assert 0.98 < found.result["controllers"]["pid"]["min_satisfaction"] < 1
    assert (found.recommended, found.result["learning"]["steps"]) == ("pid", 0)


def test_where_no_trajectory_does_better_nothing_is_learned_and_the_actuator_is_blamed():
    """At most 1 a second, it takes 0.95 s into the band."""
    plant = Plant(lambda x, u: u, dt=0.05, states={"x": (-2, 2)}, inputs={"u": (-1, 1)})
    objectives = {"fast": {"settle": "x", "band": 0.06, "good": 0.5, "bad": 1.5}}
    result = design(settle_task(plant, "x", start={"x": 1}, horizon=2, objectives=objectives), proof_budget=0).result
    assert result["controllers"][result["recommended"]]["measures"]["fast"] == 0.95
    assert result["learning"]["steps"] == 0
    assert result["verdict"][-1].startswith(
        "Next: a local search found no trajectory that does even 0.01 better. Widen the limits of u"
    )


EXCHANGER = """
plant:
  transfer: {temp: {valve: K exp(-1.5 s) / ((6 s + 1)(1.2 s + 1)), flow: -0.6 / (4 s + 1)}}
  time_unit: min
  params: {K: 0.8, flow: 0}
  dt: 6 s
  inputs: {valve: {limits: [-40, 60], slew: 2}}
sensors: {temp: {resolution: 0.1, noise: 0.03}}
target: {temp: 0}
horizon: 60 min
uncertain: {K: [0.65, 1.0]}
scenarios: {step: {target: {temp: 5}}, demand: {params: {flow: 10}}}
objectives:
  fast: {settle: temp, band: 0.25, good: 10 min, bad: 30 min, in: step}
  stiff: {peak: temp, good: 2, bad: 5, in: demand}
baselines:
  plain: {pid: &loops [{state: temp, input: valve, kp: 2.2, ki: 0.00611}]}
  fed: {pid: *loops, feedforward: true}
"""


@pytest.fixture
def exchanger():
    Path("exchanger.yaml").write_text(EXCHANGER)
    return load_task("exchanger.yaml")


def test_a_typed_pid_is_the_textbook_one_on_a_plant_in_minutes(exchanger):
    task = exchanger.changed(sensors=["temp"])
    plant = control.c2d(control.tf(0.8, np.polymul([360, 1], [72, 1])), 6) * control.tf(1, [1] + [0] * 15, 6)
    loop = control.feedback(control.tf([2.2, 6 * 0.00611 - 2.2], [1, -1], 6) * plant)
    expected = 5 * control.step_response(loop, 6 * np.arange(601)).outputs
    plain, fed = (simulate(task, task.baseline_controllers[name], scenario="step")["temp"] for name in ("plain", "fed"))
    np.testing.assert_allclose(plain, expected, atol=1e-3)
    assert fed.max() > plain.max() + 1


@pytest.mark.slow
def test_with_dead_time_tuning_lands_inside_its_margins_and_the_performance_bound_waits_for_the_sensor(exchanger):
    found = design(exchanger, seed=1, only="pid", proof_budget=0)
    result = found.result
    assert result["controllers"]["pid"]["has_margins"]
    assert found.record.comparison.bottlenecks.unmeasured_loads == ["flow"]
    assert result["robustness"][0]["signal"] == "temp"
    # The valve opens as fast as it can from the first sample that shows the load, at the lowest gain.
    time = np.arange(0.0, 600, 6)
    valve = np.where(time >= 6 + 90, np.minimum(2 * (time - 90), 60), 0)
    heat = control.forced_response(control.c2d(control.tf(0.65, np.polymul([360, 1], [72, 1])), 6), time, valve)
    peak = (6 * (1 - np.exp(-time / 240)) - heat.outputs).max()
    assert result["limit"]["min_satisfaction"] == pytest.approx((5 - peak) / 3, abs=0.02)  # its knots are 18 s apart
