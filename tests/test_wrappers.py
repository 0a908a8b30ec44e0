"""The reward wrappers as Gymnasium wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support.envs import angle_and_rate
from support.fuzzy_systems import declared

from gym_lyapunov import InputError
from gym_lyapunov.fuzzy import Mamdani
from gym_lyapunov.rewards import cartpole_rules
from gym_lyapunov.wrappers import FuzzyReward, LyapunovFuzzyReward, LyapunovReward, SatisfactionReward


def test_fuzzy_reward_takes_a_scikit_fuzzy_system():
    env = FuzzyReward(gym.make("Pendulum-v1"), declared(), state=angle_and_rate, weight=2)
    env.reset(seed=0)
    observation, reward, _, _, info = env.step(np.zeros(1))
    assert (
        reward
        == 2 * info["reward_fuzzy"]
        == pytest.approx(2 * Mamdani(declared(), ["x", "y"])(angle_and_rate(observation)))
    )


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


def test_a_missing_task_and_a_table_of_the_wrong_size_are_refused_when_the_env_is_built():
    with pytest.raises(InputError, match="needs its task"):
        gym.make("LyapunovTask-v0")
    with pytest.raises(InputError, match=r"2 inputs.*`state`"):
        FuzzyReward(gym.make("CartPole-v1"))


def test_the_lyapunov_fuzzy_reward_takes_any_number_of_states():
    spans = np.array([2.4, 3, 0.2, 3])
    env = LyapunovFuzzyReward(gym.make("CartPole-v1"), P=np.diag(spans**-2.0))
    before, _ = env.reset(seed=0)
    after, *_, info = env.step(1)
    pairs = zip(after, after - before, spans, strict=True)
    each = [cartpole_rules(span, span / 10)([error, change]) for error, change, span in pairs]
    assert info["reward_fuzzy"] == pytest.approx(np.mean(each), rel=1e-5)
