"""What a design says of a plant is so, and does not depend on how it was asked."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from awkward import FRACTIONATOR, boost, drive, rotor, settle
from real_loops import briefly
from scipy.optimize import brentq

from gym_lyapunov import InputError, Plant, Task, load_task, simulate
from gym_lyapunov.analysis.diagnostics.bottlenecks import find_bottlenecks
from gym_lyapunov.analysis.diagnostics.performance_bound import PerformanceBound
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring import settling
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR
from gym_lyapunov.report import notes
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.pid.pairing import pid_pairs
from gym_lyapunov.synthesis.pid.tuner import tune_pid


def lag(**fields):
    plant = Plant(lambda x, u: u, dt=0.1, states={"x": (-9, 9)}, inputs={"u": (-0.5, 0.5)})
    return Task(plant, horizon=10, objectives={"fast": settle("x", 0.1, 1, 10)}, **fields)


def test_a_case_has_one_answer_in_a_batch_of_any_size(monkeypatch):
    monkeypatch.setattr(settling, "_WATCH_WORK", 1)
    task = lag(start={"x": (3, 4)})
    scorer, cases = Scorer.of(task, LQR(**task.frame, gain=[[1]])), np.linspace(3, 4, 40)[:, None]
    alone = [scorer.run(case[None]).measures.item() for case in cases]
    assert np.isfinite(alone).all()
    assert scorer.run(cases).measures.ravel().tolist() == alone


def test_a_slow_mode_that_decays_is_no_oscillation():
    plant = Plant(
        lambda x, u: np.array([u[0], -x[1] / 500]),
        dt=0.1,
        states={"x": (-9, 9), "slow": (-9, 9)},
        inputs={"u": (-5, 5)},
    )
    task = Task(plant, start={"x": 1, "slow": 1}, horizon=20, objectives={"small": {"rms": "x", "good": 1, "bad": 2}})
    assert check_margins(task, LQR(**task.frame, gain=[[1, 0]])).met


def test_chatter_at_rest_leaves_out_the_move_that_came_before():
    task = lag(start={"x": 3.4}, sensors={"x": {"noise": 0.01}})
    controller = LQR(**task.frame, gain=[[6]])
    (swing,) = find_bottlenecks(task, controller, score(task, controller), "fast").chatter.values()
    assert swing == pytest.approx(np.ptp(simulate(task, controller, [0], 5).u), rel=0.35)


def test_a_local_estimate_is_never_worded_as_a_bound():
    best = SimpleNamespace(score=SimpleNamespace(min_satisfaction=0.5))
    (line,) = notes._limit(
        SimpleNamespace(bound=PerformanceBound(0.875, 0.004, [], True), best=best, task=lag(start={"x": 1}))
    )
    assert ("no controller may" in line, "a controller may do better" in line) == (False, True)


def turbine(wind, **fields):
    plant = Plant(rotor, dt=0.05, params={"wind": 18.0}, states={"omega": (0.8, 1.52)}, inputs={"pitch": (0, 90)})
    objectives, scenarios = {"speed": {"peak": "omega", "good": 0.06, "bad": 0.2}}, {"lull": {"params": {"wind": wind}}}
    return Task(plant, target={"omega": 1.267}, horizon=30, scenarios=scenarios, objectives=objectives, **fields)


def test_a_rest_point_beyond_a_steep_stretch_is_found():
    task = turbine(14)
    rest = task.loop_setup.case_layout.resolve_all(task.case_set.typical_case("lull")).final_equilibrium
    assert rest[-1] == pytest.approx(brentq(lambda pitch: rotor([1.267], [pitch], 14)[0], 0, 30))
    with pytest.raises(InputError, match=r"The search found no equilibrium.*under guess"):
        turbine(6)


def test_a_guess_finds_a_rest_point_that_no_search_would():
    def needle(x, u):
        return 2 * np.exp(-(((u - 73.2) / 0.01) ** 2)) - x

    plant, fields = Plant(needle, dt=0.1, states={"x": (0, 3)}, inputs={"u": (0, 100)}), {"target": {"x": 1}}
    fields |= {"start": {"x": 0.9}, "horizon": 5, "objectives": {"fast": settle("x", 0.01, 1, 5)}}
    with pytest.raises(InputError, match=r"the search found no equilibrium.*under guess"):
        Task(plant, **fields)
    assert Task(plant, **fields, guess={"u": 73.19}).operating_point.u == pytest.approx(
        73.2 - 0.01 * np.sqrt(np.log(2))
    )
    with pytest.raises(InputError, match="guess: unknown state or input 'v'"):
        Task(plant, **fields, guess={"v": 1})


def test_a_loop_is_not_paired_on_a_gain_that_reverses_with_the_set_point():
    assert pid_pairs(drive()) == [("speed", "vq"), ("i_d", "vd")]
    assert pid_pairs(load_task("four-tanks")) == [("h1", "v2"), ("h2", "v1")]  # its diagonal's relative gain is -0.64


@pytest.mark.slow
def test_a_boost_converter_gets_its_current_loop():
    task = boost()
    controller = tune_pid(task).controller
    assert [(loop.state, loop.input) for loop in controller.loops][:2] == [("volts", "amps"), ("amps", "duty")]
    assert (check_margins(task, controller).met, score(task, controller).min_satisfaction > 0.9) == (True, True)


@pytest.mark.slow
def test_a_plant_of_high_order_gets_integral_action_and_is_stable():
    Path("shell.yaml").write_text(FRACTIONATOR)
    task = load_task("shell.yaml")
    controller = briefly(tune_lqr, task)
    assert (check_margins(task, controller).met, score(task, controller).min_satisfaction > 0.8) == (True, True)


@pytest.mark.slow
def test_a_longer_horizon_keeps_the_tuned_score():
    scenarios = {"reverse": {"target": {"speed": -200}}, "weaken": {"target": {"speed": 450, "i_d": -10}}}
    fields = {
        "uncertain": {"resistance": (0.18, 0.28), "inertia": (1.6e-4, 3e-4)},
        "sensors": {"i_d": {"noise": 0.03}, "i_q": {"noise": 0.03}, "speed": {"noise": 0.1}},
        "scenarios": {**scenarios, "load": {"params": {"load": 1.2}}},
        "objectives": {
            "far": settle("speed", 4, 0.075, 0.15, **{"in": list(scenarios)}),
            "dip": {"peak": "speed", "good": 8, "bad": 30, "in": "load"},
        },
    }
    task = drive(horizon=0.2, **fields)
    controller = tune_lqr(task).controller
    assert (check_margins(task, controller).met, score(task, controller).min_satisfaction >= 0.87) == (True, True)
