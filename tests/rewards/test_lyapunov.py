"""The Lyapunov rewards."""

import gymnasium as gym
import numpy as np
import pytest
from support.envs import angle_and_rate

from gym_lyapunov import InputError
from gym_lyapunov.wrappers import LyapunovFuzzyReward, LyapunovReward


def test_wrapping_the_baseline_gives_the_papers_reward():
    wrapped = LyapunovFuzzyReward(gym.make("CartPoleThreshold-v0"), P=np.diag([11, 1]))
    own = gym.make("CartPoleLyapunov-v0")
    wrapped.reset(seed=0), own.reset(seed=0)
    terminated = False
    rng = np.random.default_rng(0)
    while not terminated:
        action = rng.uniform(-0.3, 0.3, 1)
        (_, reward, terminated, _, info) = wrapped.step(action)
        (_, expected, _, _, terms) = own.step(action)
        assert (reward, info["reward_lyapunov"]) == (pytest.approx(expected, abs=1e-6), terms["reward_lyapunov"])
    assert reward == -1


@pytest.mark.parametrize(
    "given_as", [{"P": [[3, 1], [1, 1]]}, {"V": lambda x: 3 * x[0] ** 2 + 2 * x[0] * x[1] + x[1] ** 2}]
)
def test_lyapunov_reward_on_pendulum(given_as):
    env = LyapunovReward(gym.make("Pendulum-v1"), state=angle_and_rate, tolerance=8, **given_as)
    x = angle_and_rate(env.reset(seed=1)[0])
    seen = set()
    for _ in range(150):
        observation, reward, _, _, info = env.step(np.array([0.5]))
        before = x
        x = angle_and_rate(observation)
        old, new = (np.array(point) @ [[3, 1], [1, 1]] @ point for point in (before, x))
        assert reward == info["reward_lyapunov"] == (5 if new <= 8 else new < old)
        assert info["env_reward"] < 0
        seen.add(reward)
    assert seen == {0, 1, 5}


@pytest.mark.parametrize(
    "P", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0.5], [0, 1]], [[0, 0], [0, 1]], [1, 1], [[np.nan]]]
)
def test_p_must_be_positive_definite(P):
    with pytest.raises(InputError, match="P must"):
        LyapunovReward(gym.make("Pendulum-v1"), P=P)
