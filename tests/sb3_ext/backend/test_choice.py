"""The choice between the compiled backend, torch and a GPU."""

import logging
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, EveryNTimesteps
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from support.training import weights

from gym_lyapunov import InputError
from gym_lyapunov.errors import NonFiniteError
from gym_lyapunov.wrappers import LyapunovReward
from sb3_ext import APLRPPO, PeriodicCallback
from sb3_ext.training import rollout


class EveryStep(BaseCallback):
    def _on_step(self):
        return True


class OwnUpdate(APLRPPO):
    def train(self):
        super().train()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"env": lambda env: gym.wrappers.TransformReward(env, lambda r: 7.0)}, "wrapper TransformReward"),
        ({"callback": EveryStep()}, "callback EveryStep"),
        ({"callback": EveryNTimesteps(8, EveryStep())}, "callback EveryStep"),
        ({"settings": {"use_sde": True}}, "StateDependentNoise"),
        ({"settings": {"policy_kwargs": {"activation_fn": torch.nn.ELU}}}, "activation"),
        ({"settings": {"policy_kwargs": {"optimizer_class": torch.optim.SGD}}}, "Adam"),
        ({"algorithm": OwnUpdate}, "overridden"),
    ],
)
def test_what_the_kernels_cannot_do_falls_back_once_or_raises(change, reason, caplog):
    def build(backend):
        env = change.get("env", lambda env: env)(gym.make("CartPoleLyapunov-v0"))
        return change.get("algorithm", APLRPPO)(
            "MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, backend=backend, **change.get("settings", {})
        )

    with caplog.at_level(logging.WARNING, "sb3_ext"):
        model = build("auto").learn(16, change.get("callback")).learn(16, change.get("callback"))
    assert model.backend_in_use == "torch"
    assert len(caplog.records) == 1
    assert reason in caplog.text
    assert (model.rollout_buffer.rewards == 7).all() == ("env" in change)
    with pytest.raises(InputError, match=reason):
        build("compiled").learn(16, change.get("callback"))


def steps_in_python(env, callback=None, steps=64):
    model = APLRPPO("MlpPolicy", env, n_steps=64, seed=0, backend="compiled")
    with mock.patch("sb3_ext.training.rollout.collect", wraps=rollout.collect) as collect:
        model.learn(steps, callback)
    return collect.call_count, model


def test_our_own_reward_wrappers_and_the_normaliser_run_in_the_kernel():
    env = LyapunovReward(gym.make("CartPoleLyapunov-v0"), P=np.eye(2), weight=3, state=lambda obs: np.sin(obs))
    calls, model = steps_in_python(VecNormalize(DummyVecEnv([lambda: env]), norm_reward=False))
    assert calls == 0
    assert set(model.rollout_buffer.rewards.flat) == {0, 3}


def test_a_state_function_that_tracing_would_freeze_or_cannot_follow_is_stepped_in_python():
    pole = gym.make("CartPoleLyapunov-v0")
    seen = []
    calls = 0

    def drifting(obs):
        nonlocal calls
        calls += 1
        return obs - 0.1 * calls

    for state in (
        drifting,
        lambda obs: seen.append(obs) or obs,
        lambda _: pole.unwrapped.batch.states[0],
        lambda obs: obs + np.random.normal(size=2),
        lambda obs: obs if obs[0] > 0 else -obs,
    ):
        assert steps_in_python(LyapunovReward(pole, P=np.eye(2), state=state))[0] == 1
    assert all(obs.dtype == np.float32 for obs in seen)


def test_a_wrapper_that_computes_nan_stops_a_compiled_rollout():
    env = LyapunovReward(gym.make("CartPoleLyapunov-v0"), V=lambda x: np.sqrt(0.3 - x[1] ** 2))
    with pytest.raises(NonFiniteError, match="a reward or observation"):
        steps_in_python(env)


def test_a_set_point_that_a_callback_moves_is_heeded():
    goal = np.zeros(2)

    class Move(PeriodicCallback):
        def on_period(self):
            goal[0] = 1e3

    env = LyapunovReward(gym.make("CartPoleLyapunov-v0"), P=np.eye(2), state=lambda obs: obs - goal, tolerance=1e3)
    calls, model = steps_in_python(env, Move(128), steps=256)
    assert calls == 2
    assert model.rollout_buffer.rewards.max() == 1  # near the goal it would be 5


@pytest.mark.parametrize(("first", "second"), [("compiled", "torch"), ("torch", "compiled")])
def test_a_model_continues_under_the_other_backend(first, second):
    model = APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", n_steps=32, batch_size=32, n_epochs=3, backend=first).learn(64)
    model.save("model")
    loaded = APLRPPO.load("model", gym.make("CartPoleLyapunov-v0"), backend=second).learn(32, reset_num_timesteps=False)
    assert loaded.backend_in_use == second
    assert {int(state["step"]) for state in loaded.policy.optimizer.state.values()} == {9}
    assert 0 < np.abs(weights(loaded) - weights(model)).max() < 0.01


@pytest.fixture
def with_a_gpu(monkeypatch):
    """torch reports one. A model that is moved there records that, and stays where it is."""
    moved = []
    move = torch.nn.Module.to
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: moved.append(str(device)) or move(module, "cpu"))
    return moved


@pytest.mark.slow
def test_the_automatic_device_takes_the_kernels_on_a_machine_with_a_gpu(with_a_gpu):
    env = gym.make("CartPoleLyapunov-v0")
    model = APLRPPO("MlpPolicy", env, n_steps=32, batch_size=32).learn(64)
    model.save("model")
    loaded = APLRPPO.load("model", env).learn(64)
    assert [each.backend_in_use for each in (model, loaded)] == ["compiled", "compiled"]
    assert "cuda" not in with_a_gpu


@pytest.mark.parametrize(
    "settings", [{"device": "cuda"}, {"backend": "torch"}, {"policy_kwargs": {"activation_fn": torch.nn.GELU}}]
)
def test_a_gpu_is_taken_where_it_is_asked_for_or_the_kernels_do_not_apply(with_a_gpu, settings):
    assert APLRPPO("MlpPolicy", gym.make("CartPoleLyapunov-v0"), **settings).device.type == "cuda"
