import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from support import settling_time
from test_fuzzy import declared

from gym_lyapunov import InputError
from gym_lyapunov.fuzzy import Mamdani
from gym_lyapunov.wrappers import FuzzyReward, LyapunovFuzzyReward, LyapunovReward, SatisfactionReward


def angle_and_rate(observation):
    return np.array([np.arctan2(observation[1], observation[0]), observation[2]])


def test_wrapping_the_baseline_gives_the_papers_reward():
    wrapped, own = (
        LyapunovFuzzyReward(gym.make("CartPoleThreshold-v0"), P=np.diag([11, 1])),
        gym.make("CartPoleLyapunov-v0"),
    )
    wrapped.reset(seed=0), own.reset(seed=0)
    terminated, rng = False, np.random.default_rng(0)
    while not terminated:
        action = rng.uniform(-0.3, 0.3, 1)
        (_, reward, terminated, _, info), (_, expected, _, _, terms) = wrapped.step(action), own.step(action)
        assert (reward, info["reward_lyapunov"]) == (pytest.approx(expected, abs=1e-6), terms["reward_lyapunov"])
    assert reward == -1


@pytest.mark.parametrize(
    "given_as", [{"P": [[3, 1], [1, 1]]}, {"V": lambda x: 3 * x[0] ** 2 + 2 * x[0] * x[1] + x[1] ** 2}]
)
def test_lyapunov_reward_on_pendulum(given_as):
    env = LyapunovReward(gym.make("Pendulum-v1"), state=angle_and_rate, tolerance=8, **given_as)
    x, seen = angle_and_rate(env.reset(seed=1)[0]), set()
    for _ in range(150):
        observation, reward, _, _, info = env.step(np.array([0.5]))
        before, x = x, angle_and_rate(observation)
        old, new = (np.array(point) @ [[3, 1], [1, 1]] @ point for point in (before, x))
        assert reward == info["reward_lyapunov"] == (5 if new <= 8 else new < old)
        assert info["env_reward"] < 0
        seen.add(reward)
    assert seen == {0, 1, 5}


def test_fuzzy_reward_takes_a_scikit_fuzzy_system():
    env = FuzzyReward(gym.make("Pendulum-v1"), declared(), state=angle_and_rate, weight=2)
    env.reset(seed=0)
    observation, reward, _, _, info = env.step(np.zeros(1))
    assert (
        reward
        == 2 * info["reward_fuzzy"]
        == pytest.approx(2 * Mamdani(declared(), ["x", "y"])(angle_and_rate(observation)))
    )


@pytest.mark.parametrize(
    "P", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0.5], [0, 1]], [[0, 0], [0, 1]], [1, 1], [[np.nan]]]
)
def test_p_must_be_positive_definite(P):
    with pytest.raises(InputError, match="P must"):
        LyapunovReward(gym.make("Pendulum-v1"), P=P)


def test_a_state_of_the_wrong_size_fails_at_reset():
    with pytest.raises(InputError, match="P is 2 by 2, but the state has 3"):
        LyapunovReward(gym.make("Pendulum-v1"), P=np.eye(2)).reset()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: LyapunovFuzzyReward(env, P=np.eye(2), state=angle_and_rate),
        lambda env: SatisfactionReward(env, [0.1, 0.5], 2, 8, state=angle_and_rate),
    ],
)
def test_wrappers_pass_the_checker_and_rebuild_from_their_spec(wrap):
    env = wrap(gym.make("Pendulum-v1"))
    check_env(env, skip_render_check=True)
    assert type(gym.make(env.spec)) is type(env)


class Scripted(gym.Env):
    observation_space, action_space, dt = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(1), 0.5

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
