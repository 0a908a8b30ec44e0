"""A loop with sensors, set-points, loads and dead time, against an independent simulator."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support.controllers import pi
from support.reference_runs import settling_time
from support.simple_plants import delayed_lag_task
from support.vessel import DT, STEPS, by_hand, controller_of, vessel_task

from gym_lyapunov import make_env, simulate
from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.analysis.scoring.scores import score

SCENARIOS = ["step", "load", "sweep", "release"]


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("kind", ["cascade", "lqr"])
def test_simulation_gives_the_run_of_a_loop_written_by_hand(kind, scenario):
    pressures, targets = by_hand(controller_of(kind), scenario)
    run = simulate(vessel_task(), controller_of(kind), scenario=scenario)
    assert np.ptp(pressures) > 0.05
    np.testing.assert_allclose(run["pressure"], pressures, atol=2e-3)  # half a count may be read the other way
    np.testing.assert_allclose(run.target("pressure"), targets, atol=1e-8)


def test_the_score_is_that_of_the_loop_written_by_hand():
    task = vessel_task()
    controller = controller_of("pid")
    cases = np.array([task.case_set.typical_case(name) for name in SCENARIOS])
    cases[:, task.case_layout.columns.index("flow")] = 1.5
    errors = {name: np.subtract(*by_hand(controller, name, flow=1.5)) for name in SCENARIOS}
    expected = {
        "fast": max(settling_time(errors[name], 0.05, DT) for name in ("step", "release")),
        "calm": max(errors["step"].max(), 0),
        "area": max(np.trapezoid(np.abs(errors[name]), dx=DT) for name in ("load", "sweep")),
        "exact": max(abs(each[-STEPS // 10 :].mean()) for each in errors.values()),
    }
    assert score(task, controller, Cases(cases, np.arange(4))).measures == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("with_base", [False, True])
def test_the_env_is_the_same_loop_and_draws_every_scenario(with_base):
    task = vessel_task()
    controller = controller_of("lqr")
    env = make_env(task, base=controller if with_base else None)
    check_env(env.unwrapped, skip_render_check=True)
    features = env.unwrapped.model.features
    ends = set()
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        if with_base:
            flow, target = (features.scale * observation)[[-3, -4]] + 1  # the rate and the acceleration come last
        else:
            *y, target = features.center + features.scale * observation
            flow = y[2]
        released = info["state"][0] == 0.2
        controller.reset()
        if not (released or with_base):
            controller.reset(u=[info["state"][1]])
            controller([1.0, info["state"][1], flow])
        pressures = []
        for _ in range(25):
            action = np.zeros(1)
            if not with_base:
                *y, now = features.center + features.scale * observation
                controller.set_target(pressure=now)
                action = (controller(y) - 0.5) / 1.5
            observation, _, _, _, info = env.step(action)
            pressures.append(info["outputs"][0])
        names = ["release"] if released else ["step"] if target > 1.01 else ["load", "sweep"]
        if not ends.issuperset(names):
            gaps = [
                np.abs(by_hand(controller, name, flow, target, with_base)[0][1:26] - pressures).max() for name in names
            ]
            assert min(gaps) < 3e-3
            ends.add(names[np.argmin(gaps)])
    assert ends == set(SCENARIOS)


def test_noise_is_gaussian_white_and_of_the_given_size_and_does_not_reach_the_objectives():
    task = delayed_lag_task(sensors={"y": {"noise": 0.3}}, scenarios={"idle": None}, horizon=500)
    runs = [simulate(task, pi(task, 0, 0), scenario="idle", seed=seed) for seed in (0, 1)]
    noise = runs[0].reading[:, 0] / 0.3
    assert (noise.mean(), noise.std(), np.mean(noise[1:] * noise[:-1])) == pytest.approx((0, 1, 0), abs=0.03)
    assert np.mean(np.abs(noise) > 2) == pytest.approx(0.0455, abs=0.008)
    assert abs(np.mean(noise * runs[1].reading[:, 0])) < 0.01
    assert score(task.changed(horizon=5), pi(task, 0, 0)).measures["area"] == 0
