"""The ten built-in jobs: their envs, their tuned controllers in C under SciPy's solver, and the limit's estimate."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from real_loops import InC
from scipy.integrate import solve_ivp
from stable_baselines3.common import env_checker
from support import command

from gym_lyapunov import InputError, load_controller, load_task
from gym_lyapunov.analysis.diagnostics.performance_bound import performance_bound
from gym_lyapunov.analysis.diagnostics.tolerance import tolerances
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.responses import response
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.envs.suite import JOBS, tuned_file
from sb3_ext import MaxMinPPO, evaluate_objectives
from sb3_ext.workflows.study.plan import load_plan

# Of designs made by hand from the textbooks' rules, and scored by another simulator. On dead-time, an IAE of 1.51.
BY_HAND = dict(zip(JOBS, [0.35, 0.745, 0.8, 0.36, 0.27, 0.55, 0.87, 0.88, 0.51, 0.49], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_each_env_passes_the_checkers_and_its_forms_agree(job):
    name = JOBS[job].env
    env = gym.make(f"{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=True)
    env_checker.check_env(env.unwrapped)
    batched, several = gym.make_vec(f"{name}-v0", 2), gym.make(f"{name}MO-v0")
    for each in (env, batched, several):
        each.reset(seed=3)
    first, action = env.render(), np.full(env.action_space.shape, 0.01, dtype=np.float32)
    observation, *_, info = env.step(action)
    np.testing.assert_array_equal(batched.step(np.stack([action] * 2))[0][0], observation)
    np.testing.assert_allclose(several.step(action)[1], info["vector_reward"], rtol=1e-6)
    assert first.shape == (400, 608, 3)
    assert (env.render() != first).any()


def run_in_c(task, controller, case):
    """The states and inputs of a case, from the exported C and SciPy's solver.

    The sensors err as in the product's run. A loop hunts between two counts, so one flip would set the runs apart.
    """
    plant, setting, law = task.plant, task.loop_setup.case_layout.resolve_all(case), InC(controller)
    before, after = (
        {**plant.params, **dict(zip(task.varied, each, strict=True))} for each in (setting.before, setting.after)
    )
    own, errors = response(task, controller, case, task.steps), np.zeros((task.steps, len(task.sensed)))
    for place, (name, sensor) in enumerate(task.sensed.items()):
        if name in plant.states:
            errors[:, place] = own.reading[:, place] - own[name][:-1]
            assert np.abs(errors[:, place]).max() <= 0.501 * sensor.resolution + 6 * sensor.noise
        if sensor.resolution:
            counts = own.reading[:, place] / sensor.resolution
            np.testing.assert_allclose(counts, counts.round(), atol=1e-6)

    def read(x, params, error):
        values = {**params, **dict(zip(plant.states, x, strict=True))}
        return np.array([values[name] for name in task.sensed]) + error

    law.reset()
    earlier = setting.u if setting.steady[0] else task.operating_point.u
    if setting.steady[0]:
        law.reset(u=earlier)
        law([{**before, **dict(zip(plant.states, setting.x, strict=True))}[name] for name in task.sensed])
    if controller.targets:
        law.set_target(**{**task.set_points, **dict(zip(task.case_layout.moved, setting.values, strict=True))})
    (delay,) = {round(seconds / plant.dt) for seconds in plant.dead_times.flat}
    xs, commands, given = [setting.x], [], [earlier] * (delay + 1)
    for error in errors:
        commands.append(law(read(xs[-1], after, error)))
        most = np.where(plant.largest_moves > 0, plant.largest_moves, np.inf)
        given.append(np.clip(commands[-1], given[-1] - most, given[-1] + most))
        u = given[-1 - delay]
        path = solve_ivp(
            lambda _, x, u=u: plant.dynamics(x, u, **after), (0, plant.dt), xs[-1], "LSODA", rtol=1e-9, atol=1e-11
        )
        xs.append(path.y[:, -1])
    return np.array(xs), np.array(commands)


def measured(objective, errors, dt):
    size = np.abs(errors)
    return {
        "settle": lambda: (np.flatnonzero(size > objective.band).max(initial=-1) + 1) * dt,
        "overshoot": lambda: max(0, (-np.sign(errors[0]) * errors).max()),
        "peak": size.max,
        "rms": lambda: np.sqrt(np.mean(size**2)),
        "offset": lambda: abs(errors[-(len(errors) // 10) :].mean()),
        "iae": lambda: np.trapezoid(size, dx=dt),
    }[objective.kind]()


def degrees_in_c(task, controller, found):
    """Each objective's satisfaction in the case that was its hardest."""
    runs = {case: run_in_c(task, controller, np.array(case)) for case in set(map(tuple, found.hardest.values()))}
    degrees = {}
    for name, objective in task.objectives.items():
        case = found.hardest[name]
        signals = dict(zip(task.plant.signals, [*runs[tuple(case)][0].T, *runs[tuple(case)][1].T], strict=True))
        target = response(task, controller, np.array(case), 1).target(objective.signal)[-1]
        degrees[name] = objective.satisfaction(measured(objective, signals[objective.signal] - target, task.plant.dt))
    return degrees


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_each_tuned_controller_has_its_margins_and_its_c_gives_its_score(job):
    """The files are part of the -v0 envs, so the motor's stays as it is."""
    task, controller = load_task(job), load_controller(tuned_file(job))
    found = score(task, controller)
    assert found.min_satisfaction >= BY_HAND[job]
    assert check_margins(task, controller).lacking == (["delay_error"] if job == "motor" else [])
    assert degrees_in_c(task, controller, found) == pytest.approx(found.satisfaction, abs=0.005)


def test_the_limit_knows_that_a_load_shows_only_after_the_dead_time():
    """Until 1.05 s nothing can act, so y = 1 - exp(-t). Then the input pulls it back at its limit of -10."""
    task, controller = load_task("dead-time").changed(horizon=8), load_controller(tuned_file("dead-time"))
    task = task.changed(objectives={"area": {"iae": "y", "good": 0, "bad": 2}})
    peak = 1 - np.exp(-1.05)
    area = 1.05 - peak + peak - 9 * np.log(1 + peak / 9)
    found = performance_bound(task, controller, score(task, controller))
    assert found.min_satisfaction == pytest.approx(1 - area / 2, abs=0.004)
    assert found.resolution == 0.002


def test_with_its_tuned_base_an_idle_policy_earns_that_controllers_score():
    env, total, over = gym.make("DeadTime-v0", base="tuned"), 0.0, False
    env.reset(seed=0)
    while not over:
        _, reward, over, _, _ = env.step(np.zeros(1))
        total += reward
    assert total == pytest.approx(
        score(load_task("dead-time"), load_controller(tuned_file("dead-time"))).min_satisfaction
    )


@pytest.mark.slow
def test_a_study_of_designs_gives_one_table_and_resumes():
    assert {arm.group for arm in load_plan("suite").arms.values()} == set(JOBS)
    Path("two.yaml").write_text("""
        seeds: 1
        defaults: {algo: maxmin_ppo, n_timesteps: 2048, eval_episodes: 1, env_kwargs: {base: tuned, gate: true}}
        arms:
          "lag: design": {group: lag, design: dead-time}
          "lag: PPO": {group: lag, env: DeadTimeMO-v0, score: dead-time}
          "other: PPO": {group: other, env: DeadTime-v0, score: dead-time}
    """)
    code, output = command("study", "two.yaml", "--out", "two", "--workers", 1)
    assert code == 0, output
    assert all(column in output for column in ("pid", "lqr", "learned", "bound", "PPO"))
    row = next(csv.DictReader(Path("two/runs.csv").read_text().splitlines()))
    assert float(row["pid score"]) + 0.05 < float(row["learned score"]) < float(row["bound"])
    stamps = {file: file.stat().st_mtime_ns for file in Path("two/runs").iterdir()}
    assert command("study", "two.yaml", "--out", "two", "--workers", 1)[0] == 0
    assert stamps == {file: file.stat().st_mtime_ns for file in Path("two/runs").iterdir()}


@pytest.mark.slow
def test_the_plain_call_of_max_min_ppo_solves_the_crane():
    model = MaxMinPPO("MlpPolicy", gym.make("OverheadCraneMO-v0"), seed=0, device="cpu").learn(1_000_000)
    assert evaluate_objectives(model, gym.make("OverheadCraneMO-v0"), episodes=1).means.min() >= 0.8


def test_the_papers_envs_take_noise_delay_and_ranges():
    def rollout(seed=0, **keywords):
        env = gym.make("OverheadCrane-v0", **keywords)
        env.reset(seed=seed)
        steps = [env.step(np.ones(1)) for _ in range(300)]
        return np.array([step[0][:4] for step in steps]), np.array([step[4]["state"] for step in steps])

    _, plain = rollout()
    seen, true = rollout(noise={"theta": "1 deg"})
    np.testing.assert_array_equal(true, plain)
    assert (seen - true).std(axis=0) == pytest.approx([0, 0, np.radians(1), 0], rel=0.15, abs=1e-5)
    np.testing.assert_allclose(rollout(delay="50 ms")[1][5:, 1], plain[:-5, 1])
    masses = [2 * 3 / rollout(seed, mass=(1, 2))[1][-1, 1] for seed in range(3)]  # force times time over speed
    assert len(set(masses)) == 3
    assert 1 < min(masses) < max(masses) < 2
    for keywords, message in [
        ({"length": (-1, 3)}, "length"),
        ({"noise": {"angel": 1}}, "angel"),
        ({"dt": (1, 2)}, "dt"),
    ]:
        with pytest.raises(InputError, match=message):
            gym.make("CartPoleLyapunov-v0", **keywords)


def test_the_limit_is_no_lower_than_what_another_controller_reaches():
    """The lane's heading has a tiny scale, so the trajectory is large in scaled units."""
    task, tuned = load_task("lane"), load_controller(tuned_file("lane"))
    slower = tuned.model_copy(update={"gain": 0.7 * tuned.gain})
    reached = score(task, slower)
    assert reached.min_satisfaction < score(task, tuned).min_satisfaction == 1
    assert performance_bound(task, slower, reached).min_satisfaction == 1


def test_a_parameter_that_the_scenario_sets_gets_no_tolerance():
    task, tuned = load_task("two-masses"), load_controller(tuned_file("two-masses"))
    assert tolerances(task, tuned, score(task, tuned).hardest_cases) == {}
