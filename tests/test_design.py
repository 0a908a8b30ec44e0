import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, command, double_integrator, events, plain_run, python, settle_task, settling_time, starter
from test_controllers import KINDS

from gym_lyapunov import Plant, load_certificate, load_controller, load_task, simulate
from gym_lyapunov.analysis.diagnostics.performance_bound import performance_bound
from gym_lyapunov.analysis.diagnostics.robustness import performances
from gym_lyapunov.analysis.scoring.case_samples import checking_cases, final_cases, tuning_cases
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop, frame
from gym_lyapunov.pipeline.methods import baseline_methods
from gym_lyapunov.pipeline.recommendation import recommend
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.pid.pairing import pid_pairs
from gym_lyapunov.synthesis.pid.tuner import tune_pid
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
    result, task, page = (
        json.loads(Path("run/result.json").read_text()),
        load_task("tank/spec.yaml"),
        Path("run/report.html").read_text(),
    )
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


@pytest.mark.slow
def test_tuning_reaches_the_known_best():
    cartpole, crane = load_task("cartpole"), load_task("crane-tight").changed(horizon=6)
    assert [score(cartpole, tune(cartpole).controller).measures["upright"] for tune in (tune_pid, tune_lqr)] == [
        0.35,
        0.35,
    ]
    assert score(crane, tune_lqr(crane).controller).min_satisfaction >= 0.676


def test_two_inputs_and_a_target_away_from_zero():
    task = load_task(ROOT / "docs/examples/quadruple_tank.yaml")
    assert pid_pairs(task) == [("h1", "pump1"), ("h2", "pump2")]
    assert task.operating_point.u == pytest.approx([3, 3], abs=0.1)  # Johansson's operating point
    assert score(task, LQR.design(task.plant, [3, 3, 0, 0], [1, 1], task.operating_point)).min_satisfaction > 0


def test_where_pid_does_not_suit_the_report_says_why():
    chain = Plant(
        lambda x, u: [x[1], x[2], x[3], u[0]], dt=0.1, states=dict.fromkeys("abcd", (-50, 50)), inputs={"u": (-9, 9)}
    )
    result = design(settle_task(chain, "a", start={"a": 1}), only="pid,lqr", proof_budget=0).result
    assert list(result["controllers"]) == ["lqr"]
    assert any("PID does not suit" in line for line in result["verdict"])


@pytest.mark.parametrize(("good", "bad"), [(1, 3), (0.5, 1.5)])
def test_the_limit_of_a_double_integrator_is_its_minimum_time(good, bad):
    objectives = {"fast": {"settle": "x", "band": 0.001, "good": good, "bad": bad}}
    task = settle_task(double_integrator(0.02), "x", start={"x": 1}, objectives=objectives)
    slow = LQR.design(task.plant, [1, 1], 1)
    optimum = max(0, (bad - 1.94) / (bad - good))  # bang-bang takes 2 s, and the band saves 0.06 s
    assert performance_bound(task, slow, score(task, slow)).min_satisfaction == pytest.approx(optimum, abs=0.03)


def test_the_sweep_shows_the_offset_of_an_input_bias():
    task = load_task("cartpole")
    pd = PID(**frame(task.plant), loops=(Loop(state="angle", rate="rate", input="force", kp=-500, kd=-100),))
    assert performances(task, pd)["input bias force +10 N"].offset == pytest.approx(-0.0319, abs=1e-4)


def test_final_scores_use_points_that_no_tuning_saw_and_a_passed_limit_scores_zero():
    task = load_task("cartpole")
    final, seen = (
        set(np.vstack([cases(task).values for cases in group])[:, 0])
        for group in ([final_cases], [tuning_cases, checking_cases])
    )
    assert final & seen == {-np.pi / 3, np.pi / 3}
    assert len(final) == 258
    rash = LQR(**frame(task.plant), gain=[[-3000, -200]])
    assert settling_time(simulate(task, rash, [np.pi / 3, 0])["angle"], 0.1, 0.05) < 1
    assert (score(task, rash).min_satisfaction, score(task, rash).within_limits) == (0, False)


def entry(kind, degree, proof=None, shortfall=0, peak=1.2, activity=1, under_errors=0.3, misses=(0,)):
    score = SimpleNamespace(min_satisfaction=degree, within_limits=True, misses=dict(enumerate(misses)))
    linear = SimpleNamespace(stable=True, disk_peak=peak)
    margins = SimpleNamespace(met=not shortfall, shortfall=shortfall, linear=linear, score_under_errors=under_errors)
    (method,) = baseline_methods(SimpleNamespace(baseline_controllers={kind: KINDS[kind]}))
    figures = {"score": score, "proof": proof, "margins": margins, "activity": activity}
    return SimpleNamespace(controller=KINDS[kind], rank=method.rank, **figures)


def test_a_network_must_earn_its_recommendation():
    tuned = {"pid": entry("pid", 0.5), "lqr": entry("lqr", 0.4, under_errors=0.4)}
    assert recommend({**tuned, "learned": entry("correction", 0.5000005)}) == "pid"
    assert recommend({**tuned, "learned": entry("correction", 0.519)}) == "pid"
    assert recommend({**tuned, "learned": entry("correction", 0.52)}) == "learned"
    assert recommend({**tuned, "learned": entry("correction", 0.9, under_errors=0.29)}) == "pid"
    assert recommend({"pid": entry("pid", 0.5, shortfall=0.1), "learned": entry("correction", 0.5)}) == "learned"
    both_lack = {"pid": entry("pid", 0.9, shortfall=0.3), "learned": entry("correction", 0.5, shortfall=0.2)}
    assert recommend(both_lack) == "pid"


def test_the_least_bad_is_the_one_that_misses_by_least():
    near, far = entry("lqr", 0, peak=1.4, misses=(1.1, 1.9)), entry("pid", 0, misses=(0.5, 4.2))
    assert recommend({"pid": far, "lqr": near}) == "lqr"


def test_the_order_of_the_recommendation():
    entries = {"learned": entry("network", 0.5), "lqr": entry("lqr", 0.5), "pid": entry("pid", 0.9)}
    assert recommend(entries) == "pid"
    assert recommend({**entries, "pid": entry("pid", 0.9, "refuted")}) == "lqr"
    assert recommend({**entries, "pid": entry("pid", 0.9, shortfall=0.001)}) == "lqr"
    assert recommend({**entries, "pid": entry("pid", 0.5, peak=1.21)}) == "pid"
    assert recommend({**entries, "pid": entry("pid", 0.5, peak=1.4)}) == "lqr"
    assert recommend({**entries, "pid": entry("pid", 0.5, activity=2)}) == "lqr"
    assert recommend({"pid": entry("pid", 1, shortfall=0.9), "lqr": entry("lqr", 0.2, shortfall=0.2)}) == "lqr"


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
