"""`score_policy`, on every kind of policy."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from support.loaded_lag import lag_task, pi
from support.paths import SUITE_V0

from gym_lyapunov import InputError, load_controller, load_task, score, score_policy
from gym_lyapunov.envs.suite import reference_files
from sb3_ext import make_vec_env, to_controller

AREA = {"area": {"iae": "y", "good": 0, "bad": 100}}


def one_case():
    return lag_task({"params": {"load": 1}}, AREA, horizon=3)


class PlainPI:
    """On the raw sensor of `dead-time`, whose first observation is y over its scale."""

    def __init__(self, kp, ki):
        self.gains = kp, ki
        self.scale = gym.make("DeadTime-v1", memory=False).unwrapped.model.features.scale[0]

    def reset(self, n):
        self.integral = np.zeros((n, 1))

    def __call__(self, observations):
        y = self.scale * observations[:, :1]
        self.integral += 0.05 * y
        return -(self.gains[0] * y + self.gains[1] * self.integral) / 10


def test_a_function_with_memory_gets_the_area_that_theory_gives():
    """Without overshoot, a PI's integrated error under a unit load is 1 / ki."""
    result = score_policy("DeadTime-v1", PlainPI(0.5, 0.35), memory=False)
    assert result.measures["area"] == pytest.approx(1 / 0.35, rel=0.01)
    assert result.median_measures["area"] == pytest.approx(0.75 / 0.35, rel=0.02)
    assert 0 < result.score < result.mean < result.references["pid"].mean
    assert result.robust
    assert result.under_errors.measures["area"] == pytest.approx(1 / 0.35 / 0.9, rel=0.02)


def test_a_policy_that_fails_only_under_model_errors_is_not_robust():
    task = lag_task({"params": {"load": 1}}, {"fast": {"settle": "y", "band": 0.05, "good": 0, "bad": 12}})
    calm, eager = (score_policy("LearnableTask-v0", pi(task, kp, 2), task=task) for kp in (2, 19))
    assert eager.score > 0
    assert (calm.robust, eager.robust) == (True, False)


def test_the_references_score_as_they_do_in_a_design():
    result = score_policy("DeadTime-v1", lambda observations: np.zeros((len(observations), 1)))
    for name, path in reference_files("dead-time").items():
        by_design = score(load_task("dead-time"), load_controller(path)).min_satisfaction
        assert result.references[name].score == pytest.approx(by_design)


@pytest.mark.parametrize("kind", ["recurrent", "stacked", "normalised, then stacked", "stacked, then normalised"])
def test_a_model_acts_as_it_does_under_its_own_wrappers(kind):
    task = one_case()
    env = make_vec_env("LearnableTask-v0", task=task, memory=False)
    for wrapper in kind.split(", then "):
        env = {"stacked": lambda env: VecFrameStack(env, 3), "normalised": VecNormalize}.get(wrapper, lambda env: env)(
            env
        )
    algorithm, policy = (RecurrentPPO, "MlpLstmPolicy") if kind == "recurrent" else (PPO, "MlpPolicy")
    model = algorithm(policy, env, n_steps=30, batch_size=30, n_epochs=1, policy_kwargs={"ortho_init": False}, seed=0)
    model.learn(30)
    if normaliser := model.get_vec_normalize_env():
        normaliser.training = False
    observations = env.reset()
    state = None
    for step in range(task.steps):
        actions, state = model.predict(observations, state, np.array([step == 0]), deterministic=True)
        observations, _, _, (info,) = env.step(actions)
    result = score_policy("LearnableTask-v0", model, task=task, memory=False)
    assert result.measures["area"] == pytest.approx(info["measures"][0], rel=1e-5)
    assert result.score == pytest.approx(info["score"])


@pytest.mark.parametrize(
    ("env_id", "policy", "message"),
    [
        ("DeadTime-v1", "model.zip", "a str is no policy"),
        ("DeadTime-v1", lambda observations: np.zeros(len(observations)), "the policy's actions must have shape"),
        ("DeadTime-v1", lambda observations: observations[:, :1] * np.nan, "must be finite"),
        ("DeadTime-v0", np.tanh, "Did you mean 'DeadTime-v1'"),
        ("CartPoleLyapunov-v0", np.tanh, "has no spec to score on"),
    ],
)
def test_bad_input_is_refused(env_id, policy, message):
    with pytest.raises(InputError, match=message):
        score_policy(env_id, policy)


def test_a_model_of_another_env_is_refused_and_score_points_to_score_policy():
    model = PPO("MlpPolicy", gym.make("DeadTime-v1", hold=2))
    with pytest.raises(InputError, match="trained on an env with other observations, actions or hold"):
        score_policy("DeadTime-v1", model)
    with pytest.raises(InputError, match="score_policy"):
        score(load_task("dead-time"), model)


@pytest.mark.parametrize("env", ["heater", SUITE_V0 / "heater.yaml"])
def test_a_model_of_a_withdrawn_env_still_converts(env):
    assert to_controller(SUITE_V0 / "ppo.zip", env)([45.0]) == pytest.approx([50.15476581])
