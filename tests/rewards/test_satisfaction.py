"""The satisfaction reward."""

import gymnasium as gym
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.reference_runs import settling_time

from gym_lyapunov.wrappers import SatisfactionReward


class Scripted(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (2,))
    action_space = gym.spaces.Discrete(1)
    dt = 0.5

    def __init__(self, path):
        self.path = np.array(path, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        self.k = 0
        return self.path[0], {}

    def step(self, action):
        self.k += 1
        return self.path[self.k], 0.0, self.k == len(self.path) - 1, False, {}


@given(st.lists(st.tuples(*[st.sampled_from([0, 0, 0, 0.5, 3])] * 2), min_size=6, max_size=14))
def test_satisfaction_return_is_exact_and_an_early_exit_scores_nothing(path):
    totals = []
    for vector in (True, False):
        env = SatisfactionReward(Scripted(path), {0: 1, 1: 0.1}, t_min=1, t_max=5, horizon=4, vector=vector)
        env.reset()
        totals.append(sum(env.step(0)[1] for _ in range(min(8, len(path) - 1))))
    times = [settling_time(np.array(path)[:9, i], band, 0.5) for i, band in enumerate((1, 0.1))]
    truth = np.clip((5 - np.array(times)) / 4, 0, 1) * (len(path) > 8)
    np.testing.assert_allclose([*totals[0], totals[1]], [*truth, truth.min()], atol=1e-5)


def test_the_satisfaction_reward_takes_a_dict_observation():
    base = gym.make("Pendulum-v1")
    settings = {"bands": [0.1, 0.5], "t_min": 3, "t_max": 8}
    nested = gym.wrappers.TransformObservation(base, lambda x: {"x": x}, gym.spaces.Dict(x=base.observation_space))
    env = SatisfactionReward(nested, state=lambda seen: seen["x"][1:], **settings)
    flat = SatisfactionReward(gym.make("Pendulum-v1"), state=lambda seen: seen[1:], **settings)
    (seen, reward, *_), (expected, paid, *_) = (each.reset(seed=0) and each.step([1.0]) for each in (env, flat))
    assert seen in env.observation_space
    assert ([*seen["x"], *seen["progress"]], reward) == (list(expected), paid)
