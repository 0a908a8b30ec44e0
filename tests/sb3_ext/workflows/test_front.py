"""Pareto fronts of envs and specs, against fronts that are known."""

import json
import pickle
from pathlib import Path

import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
from support.commands import command
from support.toy_envs import Constant
from support.training import scalars

from gym_lyapunov import InputError, check_margins, expected_utility, hypervolume, load_controller, load_task, score
from sb3_ext import ReferencePointError, evaluate_objectives, load_model, pareto_front
from sb3_ext.workflows.front.search import MOST_POINTS, FrontSearch, Point


class Quarter(gym.Env):
    """One step, which pays a point inside the quarter circle about (1, 1). No weighted sum prefers the middle."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        angle = (np.clip(action[0], -1, 1) + 1) * np.pi / 4
        return np.ones(1, np.float32), 1 - np.array([np.cos(angle), np.sin(angle)]), True, False, {}


class Lottery(Quarter):
    """Each of two actions pays one objective, and noise of mean 0 that is three times as large."""

    action_space = gym.spaces.Discrete(2)

    def step(self, action):
        return np.ones(1, np.float32), np.eye(2)[action] + self.np_random.normal(0, 3, 2), True, False, {}


class Corridor(gym.Env):
    """Action 1 moves on and action 0 waits. The prize at the end grows with the time, which the policy cannot see."""

    observation_space = gym.spaces.Box(0, 3, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place += action
        self.time += 1
        arrived = self.place == 3
        return np.float32([self.place]), np.array([arrived * self.time, -action]), arrived, self.time == 20, {}


def test_an_episode_whose_loops_were_cut_out_is_measured_again_and_the_front_can_be_pickled():
    front = pickle.loads(pickle.dumps(pareto_front(Corridor, 2000, runs=0, workers=1)))
    assert front.returns.tolist() == [[0, 0], [3, -3]]
    assert front.history[-1].returns.max() == 3
    assert [int(each.predict([0], deterministic=True)[0]) for each in front.policies] == [0, 1]


def test_the_measures_of_a_front_worked_out_by_hand():
    assert hypervolume([[1, 3], [2, 1], [0.5, 0.5], [9, -1]], [0, 0]) == 4
    assert hypervolume([[2, 1, 1], [1, 2, 1], [1, 1, 2]], [0, 0, 0]) == 4
    assert expected_utility(np.eye(3)) == pytest.approx(11 / 18, abs=1e-3)  # the mean largest part of a broken stick


@pytest.mark.slow
@pytest.mark.parametrize(("name", "reference"), [("deep-sea-treasure-v0", [0, -50]), ("fruit-tree-v0", [0] * 6)])
def test_the_known_front_is_found_and_each_saved_policy_earns_its_returns(name, reference):
    front = pareto_front(name, 60_000, reference=reference, runs=8, out="front", workers=1)
    known = hypervolume(mo_gymnasium.make(name).unwrapped.pareto_front(gamma=1.0), reference)
    assert 0.97 * known <= front.hypervolume <= known * (1 + 1e-6)
    stored = json.loads(Path("front/front.json").read_text())
    for point in stored["points"][::7]:
        model = load_model(Path("front", point["file"]))
        earned = evaluate_objectives(model, mo_gymnasium.make(name), episodes=1, deterministic=True).means
        assert earned == pytest.approx(point["returns"])
    assert scalars("front/tensorboard", "front/hypervolume")[-1] == pytest.approx(stored["hypervolume"])
    assert Path("front/front.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_concave_front_is_filled_but_not_without_moving_the_levels():
    def widest_gap(runs):
        returns = pareto_front(Quarter, 60_000, runs=runs, workers=1, n_steps=16, learning_rate=1e-3).returns
        angles = np.arctan2(*(1 - returns).T[::-1])
        return np.diff(np.sort([0, *angles, np.pi / 2])).max()

    assert widest_gap(8) < 0.45 < widest_gap(0)


@pytest.mark.slow
def test_workers_do_not_change_the_front():
    fronts = [pareto_front("deep-sea-treasure-v0", 12_000, runs=4, workers=workers) for workers in (1, 2)]
    np.testing.assert_array_equal(fronts[0].returns, fronts[1].returns)


def test_a_noisy_env_is_reported_on_episodes_that_did_not_choose_its_policies():
    front = pareto_front(Lottery(), 3000, runs=0, episodes=400, workers=1)
    assert front.returns == pytest.approx(np.array([[0, 1], [1, 0]]), abs=0.45)
    assert not np.allclose(front.returns, front.history[-1].returns)


def test_noise_that_copies_of_an_env_share_is_not_taken_for_a_return():
    class OwnGenerator(Lottery):
        def __init__(self):
            self.own = np.random.default_rng(3)

        def step(self, action):
            return np.ones(1, np.float32), self.own.normal(0, 3, 2), True, False, {}

    assert np.abs(pareto_front(OwnGenerator(), 1000, runs=0, workers=1).returns).max() < 1.6  # three standard errors


def test_an_interrupted_search_leaves_the_front_so_far():
    def interrupt(stage, fraction):
        if fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pareto_front("deep-sea-treasure-v0", 3000, out="front", workers=1, progress=interrupt)
    assert json.loads(Path("front/front.json").read_text())["points"][0]["returns"] == pytest.approx([0.7, -1])


def test_an_episode_without_an_end_is_refused(monkeypatch):
    monkeypatch.setattr("sb3_ext.workflows.front.episodic_vec_env.LONGEST_EPISODE", 300)
    with pytest.raises(InputError, match="Wrap the env in TimeLimit"):
        pareto_front(Constant(np.ones(2), length=10**9), 1000, runs=0, workers=1)


def test_a_front_is_thinned_to_its_limit_and_keeps_its_ends():
    search = FrontSearch(None, None)
    search.add([[Point(np.array([x, 1 - x]), None) for x in np.linspace(0, 1, 2 * MOST_POINTS)]])
    firsts = [point.returns[0] for point in search.points]
    assert (len(firsts), firsts[0], firsts[-1]) == (MOST_POINTS, 0, 1)
    assert np.diff(firsts).max() < 3 / MOST_POINTS


LAG = """
plant:
  transfer: {y: {u: 1 / ((s + 1) (0.5 s + 1) (0.2 s + 1))}}
  dt: 0.05
  inputs: {u: [-3, 3]}
horizon: 10
scenarios: {step: {target: {y: 1}}}
objectives:
  quick: {settle: y, band: 0.02, good: 1, bad: 6}
  gentle: {peak: u, good: 0.2, bad: 2}
  calm: {overshoot: y, good: 5%, bad: 40%}
"""


@pytest.mark.slow
def test_the_front_of_a_spec_has_controllers_with_margins_and_holds_the_other_objectives():
    Path("lag.yaml").write_text(LAG)
    code, output = command("front", "lag.yaml", "--objectives", "gentle,quick", "--runs", 3, "--workers", 1)
    assert code == 0
    assert 'Taking "gentle" from' in output
    task = load_task("lag.yaml")
    points = json.loads(Path("runs/front-1/front.json").read_text())["points"]
    assert len(points) >= 3
    for point in points:
        controller = load_controller(Path("runs/front-1", point["file"]))
        assert score(task, controller).measures == pytest.approx(point["measures"], abs=1e-6)
        assert check_margins(task, controller).met
        assert point["measures"]["calm"] <= 0.085
    settling = [point["measures"]["quick"] for point in points]
    assert settling == sorted(settling)


def test_a_reference_point_that_nothing_dominates_is_an_error_that_loses_nothing():
    with pytest.raises(ReferencePointError, match=r"no policy dominates the reference point \(50, 0\)") as caught:
        pareto_front("deep-sea-treasure-v0", 1000, reference=[50, 0], runs=0, out="kept", workers=1)
    assert caught.value.front.hypervolume == json.loads(Path("kept/front.json").read_text())["hypervolume"] > 0


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        ("CartPole-v1", {}, "this env's reward is one float"),
        ("CartPoleLyapunov-v0", {}, "this env's reward is one float"),
        (Constant(np.ones(9)), {}, "from 2 to 8 objectives, and this has 9"),
        ("cartpole", {}, "from 2 to 8 objectives, and this has 1"),
        ("deep-sea-treasure-v0", {"reference": [0]}, r"reference must have shape \(2,\)"),
        ("deep-sea-treasure-v0", {"weights": [1, 2]}, "the search sets it"),
        ("deep-sea-treasure-v0", {"gama": 0.9}, "gamma"),
        ("deep-sea-treasure-v0", {"refrence": [0, 0]}, "'reference'"),
        ("deep-sea-treasure-v0", {"env_kwargs": {"deep": 1}}, "cannot be made"),
        ("nowhere:Toy-v0", {}, "no module nowhere"),
        ("deep-see-treasure-v0", {}, "deep-sea-treasure-v0"),
        ("crane", {"objectives": ["swing", "postion"]}, "position"),
        ("crane", {"total_timesteps": 5}, "total_timesteps is for an env"),
    ],
)
def test_bad_input_is_refused_before_any_run(env, keywords, message):
    with pytest.raises(InputError, match=message):
        pareto_front(env, out="front", **keywords)
    assert not Path("front").exists()
