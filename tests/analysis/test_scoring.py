"""The score is the spec's, over every case."""

import numpy as np
import pytest
from support.commands import command
from support.controllers import briefly, gain_controller
from support.reference_runs import settling_time
from support.simple_plants import delayed_lag_task, double_integrator, settle_task
from support.spec_files import typed
from support.vessel import vessel_task

from gym_lyapunov import InputError, Plant, certify, load_task, simulate
from gym_lyapunov.analysis.scoring.case_samples import checking_cases, final_cases, tuning_cases
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop, frame
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr


@pytest.mark.parametrize("starts", [0, 10], ids=["every corner", "searched"])
def test_the_one_corner_that_exceeds_a_limit_is_found(starts):
    signs = np.resize([1, -1, 1], 12)
    names = [f"k{i}" for i in range(12)]

    def dynamics(x, u, **k):
        drive = sum(sign * k[name] for sign, name in zip(signs, names, strict=True)) + 1.2
        return np.array([u[0] - x[0] + drive * x[1] + 1e-3 * np.sum(x[2:]), *-x[1:]])

    states = {"a": (-0.89, 0.89), "b": (-2, 2), **{f"c{i}": (-9, 9) for i in range(starts)}}
    plant = Plant(dynamics, dt=0.05, states=states, inputs={"u": (-0.01, 0.01)}, params=dict.fromkeys(names, 0.0))
    start = {"a": (-0.1, 0.1), "b": (0, 1), **{f"c{i}": (-1, 1) for i in range(starts)}}
    task = settle_task(plant, "a", start=start, uncertain=dict.fromkeys(names, (-0.1, 0.1)))
    result = score(task, LQR(**frame(plant), gain=np.zeros((1, len(states)))))
    assert result.min_satisfaction == 0
    assert result.breach.case[:2] + result.breach.case[-12:] == [0.1, 1, *(0.1 * signs)]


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


def test_a_controller_is_never_judged_under_limits_that_its_export_lacks():
    wide = LQR.design(double_integrator(limit=6), [10, 1], 1)
    task = settle_task(double_integrator(), "x", start={"x": 1}, baselines={"wide": wide})
    for judge in (score, certify):
        with pytest.raises(InputError, match=r"input limits \[\[-6.0, 6.0\]\] exceed the plant's"):
            judge(task, wide)
    assert (wide([1, 0])[0], task.baseline_controllers["wide"]([1, 0])[0]) == (pytest.approx(-3, abs=0.2), -1)
    assert certify(task, task.baseline_controllers["wide"], region=False).proved


def test_a_controller_that_lacks_a_sensor_or_a_set_point_is_not_scored():
    task = vessel_task()
    with pytest.raises(InputError, match="reads level, but the sensors are pressure, pump, flow"):
        score(task, LQR(**frame(task.plant, task.operating_point), gain=[[1, 1]]))
    with pytest.raises(InputError, match="no such set-point"):
        score(
            moving := delayed_lag_task(scenarios={"step": {"target": {"y": 1}}}), LQR(**frame(moving.plant), gain=[[1]])
        )


@pytest.mark.slow
@pytest.mark.parametrize("tuned", [False, True])
def test_a_controller_of_a_reduced_model_is_judged_on_the_full_one(tuned):
    reduced = typed("exp(-1.5 s) / (2.5 s + 1)")
    by_hand = PID(**reduced.frame, loops=(Loop(state="y", input="u", kp=0.6, ki=0.24),)).without_feedforward()
    (briefly(tune_lqr, reduced) if tuned else by_hand).save("reduced.json")
    full = typed("1 / (s + 1)^4")
    code, output = command("evaluate", "typed.yaml", "reduced.json")
    assert (code, "gain margin" in output) == (0, True)
    assert command("export", "reduced.json", "--to", "c", "--single", "--spec", "typed.yaml", "--out", "law")[0] == 0
    if not tuned:
        same = PID(**full.frame, loops=by_hand.loops).without_feedforward()
        assert certify(full, by_hand, 5).bounds == certify(full, same, 5).bounds is not None


@pytest.mark.parametrize(("limit", "kept"), [(1.0, False), (1.14, False), (1.16, True)])
def test_limits_hold_between_samples(limit, kept):
    """Full braking from 2 m/s at 8 m/s^2 peaks at 0.9 + 0.25 m, and is back at 0.9 m by the next sample."""
    states = {"x": (-limit, limit), "v": (-5, 5)}
    plant = Plant(double_integrator().dynamics, dt=0.5, states=states, inputs={"u": (-8, 8)})
    task = settle_task(plant, "x", start={"x": 0.9, "v": 2})
    deadbeat = gain_controller(plant, [[4, 3]])
    run = simulate(task, deadbeat, [0.9, 2])
    result = score(task, deadbeat)
    assert plant.inside(run.x).all()
    assert (run.within_limits, result.within_limits) == (kept, kept)
    assert certify(task, deadbeat, 2, region=False).outcome == ("proved" if kept else "refuted")
    if not kept:
        assert (result.breach.state, result.breach.reaches) == ("x", pytest.approx(1.15))


def test_a_current_spike_at_the_start_of_a_sample_counts():
    def coil(x, u):  # the current jumps to u, and then falls as the back EMF builds up
        return np.array([500 * x[1] - x[0], 1e6 * (u[0] - x[0] - x[1])])

    plant = Plant(coil, dt=0.01, states={"speed": (-9, 9), "current": (-0.9, 0.9)}, inputs={"volts": (-1, 1)})
    task = settle_task(plant, "speed", start={"speed": 1})
    controller = gain_controller(plant, [[0.0, 0]])
    assert np.abs(simulate(task, controller, [1, 0]).x[:, 1]).max() < 0.01
    assert score(task, controller).breach.reaches == pytest.approx(-1, abs=0.01)
