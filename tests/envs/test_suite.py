"""What makes the suite's envs learnable, and what keeps them from being gamed."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

from gym_lyapunov import (
    InputError,
    Layer,
    Network,
    Plant,
    Task,
    check_margins,
    load_controller,
    load_task,
    score_policy,
    simulate,
)
from gym_lyapunov.analysis.scoring.case_samples import tuning_cases
from gym_lyapunov.analysis.scoring.responses import responses
from gym_lyapunov.benchmark.episodes import run_episodes
from gym_lyapunov.controllers.wiring import reach
from gym_lyapunov.envs.suite import JOBS, tuned_file


def episode(env, action, seed=0, **options):
    """Each step's results, under a function from the observation to the action."""
    observation, _ = env.reset(seed=seed, options=options or None)
    steps = []
    while not (steps and (steps[-1][2] or steps[-1][3])):
        steps.append(env.step(action(observation)))
        observation = steps[-1][0]
    return steps


class Sequences:
    """An open-loop policy: the actions of shape (episodes or 1, steps, n_actions), whatever it observes."""

    def __init__(self, actions):
        self._actions = actions

    def reset(self, n):
        self._steps = iter(np.broadcast_to(self._actions, (n, *self._actions.shape[1:])).swapaxes(0, 1))

    def __call__(self, observations):
        return next(self._steps)


def test_action_zero_holds_the_equilibrium_and_the_horizon_truncates():
    env = gym.make("StirredReactor-v1")
    env.reset(seed=0, options={"state": env.unwrapped.task.operating_point.x})
    assert env.step(np.zeros(1))[4]["input"] == pytest.approx(env.unwrapped.task.operating_point.u)
    *steps, last = episode(gym.make("DeadTime-v1"), lambda _: np.zeros(1))
    assert (len(steps), *last[2:4]) == (399, False, True)
    assert last[1] == pytest.approx(steps[-1][1], abs=1e-6)  # no hidden clock pays at the end
    assert last[4]["score"] == 0
    assert not any("score" in step[4] or step[4]["cost"] for step in steps)


@pytest.mark.parametrize("reward", ["tracking", "lyapunov_fuzzy"])
def test_a_crash_never_pays_and_the_return_ranks_as_the_score_does(reward):
    env = gym.make("DeadTime-v1", reward=reward)
    crash, idle = (episode(env, lambda _, action=action: np.array([action]), scenario="push") for action in (1.0, 0.0))
    tuned = episode(gym.make("DeadTime-v1", reward=reward, base="tuned"), lambda _: np.zeros(1), scenario="push")
    *alive, last = crash
    assert min(step[1] for step in alive + idle) >= 0
    assert (*last[1:4], last[4]["cost"], last[4]["score"]) == (-1, True, False, 1, 0)
    returns = [sum(step[1] for step in steps) for steps in (crash, idle, tuned)]
    assert returns[0] < returns[1] < returns[2]
    assert all(env.observation_space.contains(step[0]) for step in crash)


def test_the_tracking_reward_is_its_formula():
    env = gym.make("TwoMassesMO-v1")
    env.reset(seed=0, options={"state": [1, 0, 1, 0]})
    _, reward, *_, info = env.step(np.array([0.5]))
    error = abs(info["state"][2]) / 0.1
    assert reward == pytest.approx([(1 - np.log(1 + error) / np.log(201)) / (1 + 0.3 * 0.5**2)])


def test_the_filters_are_first_order_low_passes():
    env = gym.make("DeadTime-v1")
    bank = env.unwrapped.model.features.filters
    actions = 0.1 * np.sin(np.arange(400) / 7)
    moves = iter(actions)
    steps = episode(env, lambda _: np.array([next(moves)]), scenario="push")
    observations = np.array([step[0] for step in steps])
    y = np.r_[0, [step[4]["state"][0] for step in steps]] / bank.sensors[0].tolerance
    first = len(env.unwrapped.model.features.center) + 1
    for place, samples in enumerate(bank.time_constants):
        low_pass = [1 / samples], [1, 1 / samples - 1]
        high_pass = y[1:] - lfilter(*low_pass, y[:-1])
        np.testing.assert_allclose(observations[:, first + place], np.arcsinh(high_pass), atol=1e-5)
        np.testing.assert_allclose(observations[:, first + 4 + place], lfilter(*low_pass, actions), atol=1e-6)


@pytest.mark.parametrize("hold", [1, 3])
def test_a_policy_with_filters_acts_alike_as_a_stored_controller(hold):
    env = gym.make("DeadTime-v1", hold=hold)
    size = env.observation_space.shape[0]
    layer = Layer(weight=0.05 * np.random.default_rng(0).normal(size=(1, size)), bias=[0], activation="tanh")
    Network(**env.unwrapped.model.wiring, layers=[layer]).save("network.json")
    inputs = [step[4]["input"][0] for step in episode(env, layer, state=[0.5])[:60]]
    run = simulate(load_task("dead-time"), load_controller("network.json"), start=[0.5])
    np.testing.assert_allclose(inputs, run["u"][::hold][:60], atol=1e-5)


def test_keywords_give_the_raw_sensors_or_the_true_state():
    assert gym.make("CartPendulum-v1", memory=False).observation_space.shape == (3,)
    env = gym.make("DeadTime-v1", memory=False, true_state=True)
    *_, (observation, *_, info) = episode(env, lambda _: np.zeros(1), scenario="push", params={"load": 0.7})
    assert observation[-2:] == pytest.approx([info["state"][0] / env.unwrapped.model.scale[0], -0.07])


def test_a_reset_picks_a_case_and_draws_the_rest():
    envs = gym.make_vec("Heater-v1", 8)
    envs.reset(seed=0, options={"scenario": "draught", "params": {"room": 15, "gain": 0.8}})
    states = np.array([envs.step(np.zeros((8, 1)))[4]["state"][:, 0] for _ in range(900)])
    assert states[-1] == pytest.approx(15 + 0.8 * 17 / 0.9, abs=0.2)
    assert len(set(states[100])) > 4  # the time of the event


def test_a_vector_env_gives_the_score_only_where_an_episode_has_ended():
    envs = gym.make_vec("DeadTime-v1", 2)
    envs.reset(seed=0, options={"scenario": "push"})
    info = {}
    while "score" not in info:
        info = envs.step(np.array([[1.0], [0.0]]))[4]
    assert (info["_score"].tolist(), info["cost"].tolist()) == ([True, False], [1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": "wram"}, "Did you mean 'warm'"),
        ({"scenario": "warm", "params": {"room": 15}}, "'room' does not vary in the scenario warm"),
        ({"params": {"room": 20}}, "in draught must be between 13 and 18.*\n.*in sun must be between 28 and 33"),
        ({"scenario": "sun", "params": {"room": 15}}, "must be between 28 and 33"),
        ({"scenario": "sun", "state": [30]}, "either state, or scenario"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        gym.make("Heater-v1").reset(options=options)


def test_a_value_without_a_scenario_picks_one_that_can_take_it():
    env = gym.make("Heater-v1")

    def last_state(**options):
        return episode(env, lambda _: np.zeros(1), 0, params={"room": 15, "gain": 0.9}, **options)[-1][4]["state"]

    assert last_state() == last_state(scenario="draught") == pytest.approx(32, abs=0.1)


def test_the_spring_of_the_two_masses_is_drawn():
    env = gym.make("TwoMasses-v1")
    ends = {episode(env, lambda _: np.zeros(1), seed, scenario="push")[40][4]["state"][3] for seed in range(3)}
    assert len(ends) == 3
    assert all("k" not in scenario.params for scenario in env.unwrapped.task.scenarios.values())


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_the_best_classical_controller_leaves_room_and_no_open_loop_policy_scores(job):
    env_id = f"{JOBS[job].env}-v1"
    env = gym.make(env_id).unwrapped
    task = env.task
    tuned = load_controller(tuned_file(job))
    assert 0.3 <= score_policy(env_id, tuned).score <= 0.9
    assert check_margins(task, tuned).met

    # The candidates are constants, and the inputs with which feedback solved each training case.
    cases = tuning_cases(task)
    center = task.operating_point.u
    solved = (responses(task, tuned, cases.values, task.steps).u - center) / reach(task.plant.input_limits, center)
    if job in ("dead-time", "heater", "buck", "four-tanks"):  # a stable plant follows them again
        assert run_episodes(env.model, Sequences(solved), cases).score > 0.3
    constants = np.linspace(-1, 1, 21)[:, None, None] * np.ones(solved.shape[1:])
    candidates = np.vstack([solved[::4], solved.mean(axis=0, keepdims=True), constants])
    n = len(cases.box)

    def scores_of(sequences):
        every_pair = cases.rows(np.tile(np.arange(n), len(sequences)))
        return run_episodes(env.model, Sequences(sequences.repeat(n, axis=0)), every_pair).scores.reshape(-1, n)

    scores = scores_of(candidates)
    assert scores.min(axis=1).max() <= 0.1
    best = optimised(scores_of, candidates[scores.mean(axis=1).argmax()])
    assert scores_of(best[None]).min() <= 0.1
    assert score_policy(env_id, Sequences(best[None])).score <= 0.1


def optimised(scores_of, sequence, knots=12, population=24, generations=12):
    """Hill climbing on the worst score, and then the mean, by smooth changes whose sizes span three decades."""
    rng = np.random.default_rng(0)
    steps, inputs = sequence.shape
    spline = CubicSpline(np.linspace(0, 1, knots) ** 2, np.eye(knots))(np.linspace(0, 1, steps))  # denser at first
    sizes = np.r_[0, np.geomspace(1e-3, 1, population - 1)][:, None, None]
    for _ in range(generations):
        trials = np.clip(sequence + sizes * (spline @ rng.normal(size=(population, knots, inputs))), -1, 1)
        scores = scores_of(trials)
        sequence = trials[np.argmax(scores.min(axis=1) + 0.1 * scores.mean(axis=1))]
    return sequence


def test_that_optimiser_does_solve_a_job_that_can_be_memorised():
    plant = Plant(lambda x, u: u - x, dt=0.1, states={"x": (-3, 3)}, inputs={"u": (-2, 2)})
    objectives = {"near": {"rms": "x", "good": 0.15, "bad": 0.6}}
    task = Task(plant, horizon=10, scenarios={"step": {"target": {"x": 1}}}, objectives=objectives)
    model = gym.make("LearnableTask-v0", task=task).unwrapped.model

    def scores_of(sequences):
        cases = tuning_cases(task).rows(np.zeros(len(sequences), dtype=int))
        return run_episodes(model, Sequences(sequences), cases).scores[:, None]

    start = np.full((task.steps, 1), 0.25)
    assert scores_of(start[None]).item() < 0.2
    assert scores_of(optimised(scores_of, start)[None]).item() > 0.6


def test_a_correction_can_see_the_filters_in_place_of_the_estimate_of_its_base():
    seen = gym.make("Heater-v1", base="tuned", estimate=False)
    assert seen.observation_space.shape == gym.make("Heater-v1").observation_space.shape
    assert seen.observation_space.shape != gym.make("Heater-v1", base="tuned").observation_space.shape
    with pytest.raises(InputError, match="cannot go with estimate=False"):
        gym.make("Heater-v1", base="tuned", estimate=False, gate=True)


def test_only_what_the_inputs_can_hold_is_integrated_and_an_angle_wraps_in_the_filters():
    plant = Plant(
        lambda x, u: [x[1], u[0]], dt=0.05, states={"x": (-np.inf, np.inf), "v": (-9, 9)}, inputs={"u": (-1, 1)}
    )
    objectives = {name: {"settle": name, "band": 0.05, "good": 1, "bad": 9} for name in plant.states}
    task = Task(plant, horizon=10, wrap=["x"], start={"x": 3, "v": 1}, objectives=objectives)
    env = gym.make("LearnableTask-v0", task=task)
    assert [sensor.integrated for sensor in env.unwrapped.model.features.filters.sensors] == [True, False]
    changes = [step[0][4] for step in episode(env, lambda _: np.zeros(1))[:9]]
    assert changes == pytest.approx([np.arcsinh(1)] * 9)
