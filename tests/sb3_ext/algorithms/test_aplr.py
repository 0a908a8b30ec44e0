"""APLRPPO: its learning-rate rule, and its agreement with stock PPO."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.envs import (
    FakeImageEnv,
    IdentityEnvMultiBinary,
    IdentityEnvMultiDiscrete,
    SimpleMultiObsEnv,
)
from support.toy_envs import Constant
from support.training import BACKENDS, scalars, weights

from gym_lyapunov import InputError, simulate
from gym_lyapunov.plants.cartpole import cartpole
from sb3_ext import APLRPPO, aplr_factor, make_vec_env, to_controller
from sb3_ext.training.aplr_rule import relative_advantage


def test_golden_factors():
    factors = [aplr_factor(advantage) for advantage in (0, 1, 2, 4, 100, -0.5, -1, -3)]
    assert factors == pytest.approx([1, 1, 1, 0.777778, 0.04, 1e-4, 1e-4, 5.18519e-05], rel=1e-5)


@pytest.mark.parametrize(
    "etas", [(2, 2, 0.5, 1, 1, 1.5, 1e-4), (1, 4, 1.5, 1, 1, 1.5, 1e-4), (2, 2, 1.5, 1, 1, 1.5, -1), (2, 2)]
)
def test_etas_that_could_give_a_negative_rate_are_refused(etas):
    with pytest.raises(InputError, match="etas"):
        APLRPPO("MlpPolicy", "Pendulum-v1", etas=etas)


@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": 1.5},
        {"gae_lambda": -1},
        {"n_epochs": 0},
        {"value_learning_rate": -1},
        {"backend": "fast"},
        {"n_step": 8},
        {"batch_size": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        APLRPPO("MlpPolicy", "Pendulum-v1", **settings)


@pytest.mark.parametrize(
    ("policy", "make", "settings"),
    [
        ("MlpPolicy", lambda: gym.make("Pendulum-v1", max_episode_steps=20), {"clip_range_vf": 0.3, "ent_coef": 0.01}),
        ("MlpPolicy", lambda: gym.make("Pendulum-v1"), {"use_sde": True, "sde_sample_freq": 4}),
        ("MlpPolicy", lambda: gym.make("CartPole-v1"), {"target_kl": 1e-4, "normalize_advantage": False}),
        ("MlpPolicy", lambda: IdentityEnvMultiDiscrete(3), {}),
        ("MlpPolicy", lambda: IdentityEnvMultiBinary(3), {}),
        ("MultiInputPolicy", lambda: SimpleMultiObsEnv(random_start=False), {}),
        (
            "CnnPolicy",
            lambda: FakeImageEnv(screen_height=36, screen_width=36),
            {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}}},
        ),
    ],
)
@pytest.mark.slow
def test_with_our_features_off_it_is_stock_ppo(policy, make, settings):
    results = []
    off = {"aplr": False, "separate_clipping": False, "value_learning_rate": None, "backend": "torch"}
    for algorithm, extra in ((PPO, {}), (APLRPPO, off)):
        np.random.seed(0)
        env = make()
        env.observation_space.seed(0)
        model = algorithm(
            policy, env, learning_rate=1e-3, n_steps=32, batch_size=16, n_epochs=2, seed=0, **settings, **extra
        )
        before = weights(model)
        results.append(weights(model.learn(64)))
    assert np.abs(results[1] - before).max() > 1e-4
    np.testing.assert_allclose(*results, atol=2e-6, rtol=0)


@BACKENDS
@pytest.mark.parametrize("reward", [1.0, 50.0, -3.0])
def test_the_first_adam_step_has_the_size_that_algorithm_1_says(backend, reward):
    settings = {
        "n_steps": 32,
        "batch_size": 32,
        "n_epochs": 1,
        "normalize_advantage": False,
        "max_grad_norm": np.inf,
        "policy_kwargs": {"optimizer_kwargs": {"eps": 1e-12}},
    }
    model = APLRPPO(
        "MlpPolicy", Constant(reward, length=1), 0.01, value_learning_rate=0.03, seed=0, backend=backend, **settings
    ).learn(32)
    assert abs(model.policy.action_net.bias.item()) == pytest.approx(0.01 * aplr_factor(reward), rel=1e-3)
    assert abs(model.policy.value_net.bias.item()) == pytest.approx(0.03, rel=1e-3)


@BACKENDS
def test_the_rate_changes_during_training_and_is_logged(backend):
    settings = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "paper_networks": True, "relative_advantage": False}
    model = APLRPPO(
        "MlpPolicy", "CartPoleLyapunov-v0", tensorboard_log="tb", seed=0, backend=backend, **settings
    ).learn(960)
    factors, rates, means = (
        scalars("tb/APLRPPO_1", f"train/{tag}") for tag in ("aplr_factor", "policy_learning_rate", "mean_advantage")
    )
    assert len(factors) == 30
    assert len(set(factors)) > 5
    assert min(factors) < 0.8
    assert factors == pytest.approx([aplr_factor(mean) for mean in means], rel=1e-4)
    assert rates == pytest.approx([1e-4 * factor for factor in factors], rel=1e-5)
    towers = model.policy.mlp_extractor
    assert [(net[0].out_features, type(net[1])) for net in (towers.policy_net, towers.value_net)] == [
        (100, torch.nn.Tanh),
        (100, torch.nn.ReLU),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "learns"), [({}, True), ({"relative_advantage": False}, False)])
def test_a_critic_that_starts_above_the_returns_does_not_stop_the_default_actor(settings, learns):
    """Every reward of Acrobot-v1 is -1, so the first advantages are all negative."""
    model = APLRPPO("MlpPolicy", "Acrobot-v1", seed=100, **settings).learn(30_000)
    assert (np.mean([episode["r"] for episode in model.ep_info_buffer][-10:]) > -150) == learns


def test_the_relative_advantage_is_negative_only_for_a_clearly_worse_minibatch():
    assert relative_advantage(-20.0, 64, -20.0, 4.0) == 0.25
    assert relative_advantage(-22.0, 64, -20.0, 4.0) == -0.25
    assert relative_advantage(12.0, 64, 10.0, 4.0) == 3.25
    assert relative_advantage(-1.0, 1, -1.0, np.nan) == 0


@BACKENDS
def test_a_linear_schedule_never_goes_negative(backend):
    APLRPPO(
        "MlpPolicy",
        "CartPoleLyapunov-v0",
        lambda left: 1e-3 * left,
        n_steps=128,
        n_epochs=1,
        tensorboard_log="tb",
        backend=backend,
    ).learn(200)
    assert scalars("tb", "train/learning_rate") == pytest.approx([1e-3 * 72 / 200, 0])


@pytest.mark.parametrize(("rate", "balances"), [(2e-3, True), (0, False)])
def test_it_learns_to_balance_and_a_zero_rate_does_not(rate, balances):
    settings = {
        "n_steps": 64,
        "batch_size": 256,
        "n_epochs": 4,
        "gamma": 0.9,
        "policy_kwargs": {"net_arch": [32, 32], "log_std_init": -1},
    }
    model = APLRPPO(
        "MlpPolicy", make_vec_env("CartPoleLyapunov-v0", 32, max_episode_steps=40), rate, seed=0, **settings
    ).learn(150_000)
    run = simulate(cartpole(), to_controller(model), np.radians([[45, 0], [-45, 0]]), 120)
    assert run.within_limits.tolist() == [balances] * 2
