"""Tuning LQR and LQG: integral action, the predictor and the schedule."""

from pathlib import Path

import numpy as np
import pytest
from support.controllers import briefly, pi
from support.hard_plants import FRACTIONATOR, drive, heater_with_an_offset, long_dead_time, settle
from support.reference_margins import held_and_delayed, is_stable
from support.reference_runs import true_run
from support.simple_plants import delayed_lag_task, settle_task
from support.vessel import controller_of, level_at, vessel_task

from gym_lyapunov import Plant, load_task, simulate
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, frame
from gym_lyapunov.report import margin_wording
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr


def test_an_input_error_calls_for_an_integrator_only_where_the_equilibrium_input_is_not_zero():
    plant = Plant(lambda x, u: u - x, dt=0.1, states={"x": (-9, 9)}, inputs={"u": (-9, 9)})
    for target, lacking in ((0, []), (4, ["input_error"])):
        task = settle_task(plant, "x", band=0.01, target={"x": target}, start={"x": 1})
        assert check_margins(task, LQR(**frame(plant, task.operating_point), gain=[[2]])).lacking == lacking
    tuned = tune_lqr(task).controller
    assert tuned.integral is not None
    assert check_margins(task, tuned).met
    assert true_run(lambda x, u: 0.9 * u - x, tuned, [1], 0.1, 150)[-1] == pytest.approx(4, abs=0.01)


@pytest.mark.slow
def test_with_an_uncertain_outflow_the_tanks_lqr_settles_by_its_integrator():
    def tank(x, u, area, outflow):
        return np.array([(0.25 * np.sin(x[1]) - outflow * np.sqrt(x[0])) / area, 0.5 * u[0]])

    states = {"level": (0, 2), "valve": (0, np.pi / 2)}
    params = {"area": 0.5, "outflow": 0.1}
    plant = Plant(tank, dt=0.1, params=params, states=states, inputs={"motor": (-1, 1)})
    fields = {"target": {"level": 1.2}, "start": {"level": (0.5, 1.5)}, "uncertain": {"outflow": (0.08, 0.12)}}
    task = settle_task(plant, "level", band=0.005, horizon=30, **fields)
    tuned = tune_lqr(task).controller
    assert np.isfinite(score(task, tuned).measures["fast"])
    assert np.isinf(score(task, tuned.model_copy(update={"integral": None})).measures["fast"])
    for outflow in (0.08, 0.12):
        end = true_run(lambda x, u, c=outflow: tank(x, u, 0.5, c), tuned, [0.5, task.operating_point.x[1]], 0.1, 300)[
            -1
        ]
        assert end[0] == pytest.approx(1.2, abs=0.005)


def test_the_predictor_takes_the_dead_time_out_of_a_set_point_step():
    scenarios = {"step": {"target": {"y": 1}}}
    late = briefly(tune_lqr, delayed_lag_task(0.5, scenarios=scenarios, margins="none"))
    model = late.estimator
    prompt = model.model_copy(update={"delays": (0,), "ahead": model.ahead * 0 + 1, "pending": model.pending[..., :0]})
    with_delay = simulate(delayed_lag_task(0.5, scenarios=scenarios), late, scenario="step")["y"]
    without = simulate(
        delayed_lag_task(scenarios=scenarios), late.model_copy(update={"estimator": prompt}), scenario="step"
    )["y"]
    np.testing.assert_allclose(with_delay[10:], without[:-10], atol=1e-9)
    assert with_delay[-1] == pytest.approx(1)


def test_lqr_settles_on_its_target_under_loads_and_is_scheduled():
    task = vessel_task()
    tuned = controller_of("lqr")
    assert (tuned.measured, tuned.targets, len(tuned.gain)) == (("pressure", "pump", "flow"), ("pressure",), 5)
    assert tuned.estimator.lagged
    found = confirmed_score(task, tuned).score
    assert found.measures["exact"] < 0.02
    assert tuned.steady(np.array([0, 0, 1, 1.01])).x[0] == pytest.approx(level_at(1.01), rel=1e-4)


@pytest.mark.parametrize("seed", [100, 101])
def test_lqr_is_not_lost_to_a_loop_that_stands_a_larger_input_error_but_not_the_asked_one(seed):
    task = load_task("cartpole-fast")
    tuned = tune_lqr(task, seed).controller
    assert score(task, tuned).min_satisfaction >= 0.75  # the search's first guess scores 0.125
    assert check_margins(task, tuned).met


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


@pytest.mark.slow
def test_a_tuned_predictor_stands_every_dead_time_within_a_fifth():
    task = long_dead_time()
    lag = (np.array([[-0.1]]), np.array([[0.1]]))

    def stands(controller):
        return [is_stable(controller, held_and_delayed(*lag, 0.25, [delay])) for delay in np.linspace(8, 12, 33)]

    fragile = tune_lqr(task.with_margins(type(task.margins)(delay_error=0))).controller
    check = check_margins(task, fragile)
    assert (all(stands(fragile)), check.lacking) == (False, ["delay_error"])
    assert "with the dead time of u at" in margin_wording.lacking(task, check)[0]
    assert all(stands(tune_lqr(task).controller))


@pytest.mark.slow
def test_an_offset_under_the_input_error_calls_for_integral_action():
    task = heater_with_an_offset()
    feedforward_alone = pi(task, 0.01, 0)
    assert "input_error" in check_margins(task, feedforward_alone).lacking
    controller = tune_lqr(task).controller
    weaker = task.changed(plant=task.plant.with_params(gain=0.81))
    assert abs(simulate(weaker, controller, scenario="warm")["temperature"][-1] - 70) < 0.2
