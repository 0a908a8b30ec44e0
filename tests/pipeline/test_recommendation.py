"""Which controller a design recommends."""

from types import SimpleNamespace

from support.controllers import KINDS
from support.reference_runs import plain_run
from support.simple_plants import double_integrator, settle_task

from gym_lyapunov import Plant
from gym_lyapunov.pipeline.methods import baseline_methods
from gym_lyapunov.pipeline.recommendation import recommend
from sb3_ext import design


def entry(kind, degree, proof=None, shortfall=0, peak=1.2, activity=1, under_errors=0.3, misses=(0,)):
    score = SimpleNamespace(min_satisfaction=degree, within_limits=True, misses=dict(enumerate(misses)))
    linear = SimpleNamespace(stable=True, disk_peak=peak)
    margins = SimpleNamespace(met=not shortfall, shortfall=shortfall, linear=linear, score_under_errors=under_errors)
    (method,) = baseline_methods(SimpleNamespace(baseline_controllers={kind: KINDS[kind]}, tuned_baselines=[]))
    figures = {"score": score, "proof": proof, "margins": margins, "activity": activity, "fits": True}
    return SimpleNamespace(controller=KINDS[kind], law=KINDS[kind], rank=method.rank, **figures)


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


def test_among_failures_one_that_keeps_the_limits_comes_first_and_a_breach_is_told():
    plant = Plant(double_integrator().dynamics, dt=0.05, states={"x": (-9, 9), "v": (-0.5, 0.5)}, inputs={"u": (-1, 1)})
    baselines = {"rash": {"pid": [{"state": "x", "input": "u", "rate": "v", "kp": 3, "kd": 2}]}}
    baselines["slow"] = {"lqr": {"Q": [1e-4, 1], "R": 1}}
    task = settle_task(plant, "x", start={"x": (0.5, 1)}, baselines=baselines)
    found = design(task, only="rash,slow", proof_budget=0)
    peak = plain_run(plant, found.controllers["rash"], [1, 0], 100)[0][:, 1].min()
    assert [row["min_satisfaction"] for row in found.result["controllers"].values()] == [0, 0]
    assert found.recommended == "slow"
    assert (
        f"rash exceeds a limit within 0.55 s: v reaches {peak:.3g} against -0.5, from x = 1." in found.result["notes"]
    )


def test_among_equal_scores_a_controller_without_a_solver_wins():
    mpc = entry("lqr", 0.5, peak=0.6)
    mpc.law = SimpleNamespace(iterates=True)
    assert recommend({"mpc": mpc, "pid": entry("pid", 0.5)}) == "pid"
    assert recommend({"mpc": mpc, "pid": entry("pid", 0.499)}) == "mpc"
