"""A resumed training equals an unbroken one."""

import signal
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecNormalize
from support import resumable
from support.commands import python
from support.paths import FORMAT_1
from support.toy_envs import Constant
from support.training import BACKENDS, SHORT_ROLLOUTS, scalars, weights

from gym_lyapunov import InputError
from sb3_ext import APLRPPO, MaxMinPPO, load_model, make_vec_env


@pytest.mark.slow
def test_killed_and_resumed_in_a_new_process_equals_an_unbroken_run():
    python(resumable.__file__, "aplr", int(signal.SIGTERM), code=-signal.SIGTERM)
    for name in list(resumable.RUNS)[1:]:
        with pytest.raises(KeyboardInterrupt):
            resumable.fresh(name).learn(resumable.STEPS, resumable.Signal(signal.SIGINT))
    assert "not exact" not in python(resumable.__file__, "resume")
    for name in resumable.RUNS:
        unbroken, stopped, finished = (
            resumable.fresh(name).learn(resumable.STEPS),
            *(load_model(f"{name}_{end}.zip") for end in ("stopped", "finished")),
        )
        assert 333 <= stopped.num_timesteps < finished.num_timesteps == resumable.STEPS
        np.testing.assert_array_equal(weights(finished), weights(unbroken), err_msg=name)


@pytest.mark.parametrize("name", resumable.RUNS)
def test_a_checkpoint_from_the_middle_of_a_rollout_resumes_exactly(name):
    unbroken = resumable.fresh(name).learn(resumable.STEPS, CheckpointCallback(500, "."))
    np.testing.assert_array_equal(
        weights(resumable.resumed(name, f"rl_model_{500 * unbroken.n_envs}_steps")), weights(unbroken)
    )


@BACKENDS
@pytest.mark.slow
def test_two_halves_equal_the_whole_with_weights_and_normaliser(backend):
    def env():
        return VecNormalize(make_vec_env("OverheadCraneMO-v0", 8, **{**resumable.CRANE, "horizon": 0.7}))

    whole, half = (
        MaxMinPPO("MlpPolicy", env(), n_steps=64, seed=0, backend=backend).learn(steps) for steps in (4096, 2048)
    )
    half.save("half")
    np.random.seed(99), torch.manual_seed(99)
    both = MaxMinPPO.load("half", env()).learn(2048, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(both), weights(whole))
    assert both.objective_weights.tolist() == whole.objective_weights.tolist() != [0.5, 0.5]
    np.testing.assert_array_equal(both.get_env().obs_rms.var, whole.get_env().obs_rms.var)
    with pytest.raises(InputError, match="Wrap the env in VecNormalize"):
        MaxMinPPO.load("half", env().venv).learn(1)


def test_an_env_with_hidden_state_resumes_with_a_warning():
    env = Constant(1.0)
    env.engine = threading.Lock()
    APLRPPO("MlpPolicy", env, **SHORT_ROLLOUTS).learn(16).save("model")
    with pytest.warns(UserWarning, match="not exact: Constant.engine"):
        assert APLRPPO.load("model", env).learn(16, reset_num_timesteps=False).num_timesteps == 32


@BACKENDS
def test_both_rates_survive_and_stock_ppo_reads_the_file(backend):
    model = APLRPPO(
        "MlpPolicy", "Pendulum-v1", 1e-4, value_learning_rate=1e-3, backend=backend, **SHORT_ROLLOUTS
    ).learn(16)
    model.save("m_lr0.001")
    APLRPPO.load("m_lr0.001", gym.make("Pendulum-v1"), tensorboard_log="tb").learn(16)
    assert scalars("tb", "train/learning_rate") + scalars("tb", "train/value_learning_rate") == pytest.approx(
        [1e-4, 1e-3]
    )
    np.testing.assert_array_equal(weights(PPO.load("m_lr0.001.zip")), weights(model))
    with pytest.raises(InputError, match="Did you mean 'gamma'"):
        APLRPPO.load("m_lr0.001", gama=0.9)


@pytest.mark.parametrize("name", ["aplr", "maxmin", "fuzzy"])
@pytest.mark.filterwarnings("error:.*not exact")
def test_models_of_format_1_resume_as_if_unbroken(name):
    """The files may come from another CPU, whose rounding differs. A resume with other random numbers is far off."""
    algorithm, make, settings = resumable.RUNS[name]
    small = {} if name == "fuzzy" else {"policy_kwargs": {"net_arch": [4]}}
    if name == "aplr":  # the default with which the file was made
        small["relative_advantage"] = False
    if name == "maxmin":  # likewise
        small = {"policy_kwargs": {"net_arch": [4], "log_std_init": 0}, "weight_floor": 0.02}
    unbroken = algorithm("MlpPolicy", make(), seed=5, **settings, **small).learn(resumable.STEPS)

    def difference(model):
        return max(np.abs(weights(model) - weights(unbroken)).max(), np.abs(model._last_obs - unbroken._last_obs).max())

    assert difference(resumable.resumed(name, FORMAT_1 / f"{name}.zip")) < 1e-4
    assert difference(algorithm.load(FORMAT_1 / f"{name}.zip", make(), seed=6).resume()) > 1e-2


def test_a_fresh_normaliser_gets_the_saved_limits_and_a_new_seed_counts():
    APLRPPO("MlpPolicy", VecNormalize(make_vec_env("CartPoleLyapunov-v0"), clip_obs=2), **SHORT_ROLLOUTS).learn(
        16
    ).save("model")
    envs = [VecNormalize(make_vec_env("CartPoleLyapunov-v0")) for _ in range(2)]
    runs = [
        weights(APLRPPO.load("model", env, seed=seed).learn(16, reset_num_timesteps=False))
        for seed, env in enumerate(envs)
    ]
    assert envs[0].clip_obs == 2
    assert not np.array_equal(*runs)
