import logging
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env as sb3_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import VecNormalize
from support import events, weights
from toys import TwoStates

from gym_lyapunov import InputError, make_env
from gym_lyapunov.wrappers import LyapunovReward
from sb3_ext import APLRPPO, MaxMinFuzzyAC, MaxMinPPO, PeriodicCallback, make_vec_env
from sb3_ext.backend.trainer import Trainer

TANK = Path(__file__).parent.parent / "docs/examples/quadruple_tank.yaml"
SHORT_CRANE = {"horizon": 0.13, "t_min": 0.02, "t_max": 1, "start": {"x": [-0.1, 0.1], "theta": [-0.06, 0.06]}}
PROBLEMS = [
    (APLRPPO, lambda n: make_vec_env("CartPoleLyapunov-v0", n, max_episode_steps=7), {}),
    (APLRPPO, lambda n: sb3_vec_env("CartPoleThreshold-v0", n, env_kwargs={"max_episode_steps": 9}), {}),
    (APLRPPO, lambda n: sb3_vec_env("Pendulum-v1", n, env_kwargs={"max_episode_steps": 11}), {}),
    (APLRPPO, lambda n: VecNormalize(make_vec_env("CartPoleLyapunov-v0", n)), {}),
    (APLRPPO, lambda n: sb3_vec_env("CartPole-v1", n), {}),
    (MaxMinPPO, lambda n: make_vec_env("OverheadCrane-v0", n, **SHORT_CRANE), {}),
    (MaxMinPPO, lambda n: sb3_vec_env("OverheadCraneMO-v0", n, env_kwargs=SHORT_CRANE), {"rule": "state"}),
    (MaxMinPPO, lambda n: sb3_vec_env(lambda: make_env(TANK, episode=10, vector=True), n), {}),
    (MaxMinPPO, lambda n: sb3_vec_env(TwoStates, n), {"satisfaction": [{"bad": 0, "good": 3}, {"bad": -1, "good": 1}]}),
]


def random_settings(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    networks = {"net_arch": {"pi": pick([], [100], [7, 20], [64, 64], [16, 17, 3]), "vf": pick([], [100], [33, 18])}}
    activations = {name: pick(torch.nn.Tanh, torch.nn.ReLU) for name in ("activation_fn", "critic_activation_fn")}
    return {
        "n_steps": pick(16, 45),
        "batch_size": pick(10, 32, 300),
        "n_epochs": 2,
        "learning_rate": 1e-3,
        "seed": 1,
        "normalize_advantage": pick(True, False),
        "separate_clipping": pick(True, False),
        "clip_range": pick(0.2, 0.01),
        "ent_coef": pick(0.0, 0.05),
        "clip_range_vf": pick(None, 0.05),
        "target_kl": pick(None, None, 2e-4),
        "policy_kwargs": {**networks, **activations, "log_std_init": -0.7},
    }


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("seed", range(36))
@pytest.mark.slow
def test_given_the_same_noise_and_order_the_kernels_match_torch(seed):
    rng = np.random.default_rng(seed)
    (algorithm, make, own), n_envs, settings = (
        PROBLEMS[seed % len(PROBLEMS)],
        int(rng.choice([1, 3, 9])),
        random_settings(rng),
    )
    fast, slow = (
        algorithm("MlpPolicy", make(n_envs), backend=backend, **own, **settings) for backend in ("compiled", "torch")
    )
    noises, orders, size = [], [], settings["n_steps"] * n_envs

    def recording(method, into):
        return lambda *arguments: into.extend(drawn := method(*arguments)) or drawn

    with mock.patch.multiple(
        Trainer, draw_noise=recording(Trainer.draw_noise, noises), draw_orders=recording(Trainer.draw_orders, orders)
    ):
        fast.learn(2 * size)
    noise = (torch.from_numpy(step) for rollout in noises for step in rollout)

    def order(_):  # SB3 lays samples out by env, and the kernels by step
        update = slow.num_timesteps // size - 1
        rows = orders[update][epochs.count(update)]
        epochs.append(update)
        return rows % n_envs * settings["n_steps"] + rows // n_envs

    epochs = []
    with (
        mock.patch("torch.distributions.Normal.rsample", lambda self: self.loc + self.scale * next(noise)),
        mock.patch("torch.distributions.Categorical.sample", lambda self: (self.probs.cumsum(1) <= next(noise)).sum(1)),
        mock.patch("numpy.random.permutation", order),
    ):
        slow.learn(2 * size)

    for name in ("observations", "actions", "log_probs", "values", "returns", "advantages"):
        ours = slow.rollout_buffer.swap_and_flatten(getattr(fast.rollout_buffer, name))
        np.testing.assert_allclose(ours, getattr(slow.rollout_buffer, name), rtol=2e-4, atol=2e-4, err_msg=name)
    np.testing.assert_allclose(weights(fast), weights(slow), atol=2e-5, rtol=0)
    for ours, theirs in zip(
        *(map(model.policy.optimizer.state.get, model.policy.parameters()) for model in (fast, slow)), strict=True
    ):
        for name, value in theirs.items():
            np.testing.assert_allclose(
                ours[name], value, atol=2e-3 * value.abs().max().item() + 1e-8, rtol=0, err_msg=name
            )
    assert fast._n_updates == slow._n_updates
    np.testing.assert_allclose(
        *([[e["r"], e["l"]] for e in model.ep_info_buffer] for model in (fast, slow)), rtol=1e-4, atol=1e-4
    )
    np.testing.assert_allclose(np.hstack(fast._statistics), np.hstack(slow._statistics), rtol=2e-3, atol=2e-4)


def test_the_fuzzy_trial_loop_matches_its_python_loop():
    fast, slow = (
        MaxMinFuzzyAC(
            "FuzzyPolicy",
            gym.make("OverheadCraneSupervisor-v0", t_min=1, t_max=9, horizon=4.03),
            seed=3,
            backend=backend,
        ).learn(1500)
        for backend in ("compiled", "torch")
    )
    np.testing.assert_allclose(weights(fast), weights(slow), atol=1e-9)
    assert fast.trials == slow.trials
    assert len(fast.trials) == 3
    assert (fast.weights != 0.5).any()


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


def test_our_own_reward_wrappers_are_stepped_and_not_skipped():
    env = LyapunovReward(gym.make("CartPoleLyapunov-v0"), P=np.eye(2), weight=3)
    model = APLRPPO("MlpPolicy", env, n_steps=64, seed=0, backend="compiled").learn(64)
    assert set(model.rollout_buffer.rewards.flat) == {0, 3}


def test_schedules_monitors_and_logs_are_those_of_torch():
    seen = {}
    for backend in ("compiled", "torch"):
        env = sb3_vec_env(
            "CartPoleLyapunov-v0",
            2,
            monitor_dir=backend,
            env_kwargs={"max_episode_steps": 3, "max_rate": 99, "max_angle": 9},
        )
        model = APLRPPO(
            "MlpPolicy", env, n_steps=8, batch_size=16, n_epochs=1, tensorboard_log=f"{backend}/tb", backend=backend
        )
        evaluation = EvalCallback(
            Monitor(gym.make("CartPoleLyapunov-v0", max_episode_steps=2)),
            eval_freq=50,
            n_eval_episodes=1,
            log_path=backend,
            verbose=0,
        )
        model.learn(300, [evaluation, CheckpointCallback(37, backend)], log_interval=5)
        log = events(f"{backend}/tb")
        steps = {tag: [event.step for event in log.Scalars(tag)] for tag in log.Tags()["scalars"]}
        files = sorted(path.name for path in Path(backend).glob("*.zip"))
        seen[backend] = (
            steps,
            files,
            evaluation.evaluations_timesteps,
            list(load_results(backend).l),
            env.envs[1].get_total_steps(),
            model.num_timesteps,
        )
    assert seen["compiled"] == seen["torch"]
    assert len(seen["torch"][1]) == 4


def test_callbacks_and_logging_do_not_change_the_result_and_can_stop_it():
    class Stop(PeriodicCallback):
        def on_period(self):
            return self.n_calls < 1000

    def trained(steps, **keywords):
        return APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", n_steps=32, batch_size=16, seed=0).learn(steps, **keywords)

    np.testing.assert_array_equal(weights(trained(960)), weights(trained(960, callback=Stop(45), progress_bar=True)))
    assert trained(5000, callback=Stop(45)).num_timesteps == 1035


@pytest.mark.parametrize(("first", "second"), [("compiled", "torch"), ("torch", "compiled")])
def test_a_model_continues_under_the_other_backend(first, second):
    model = APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", n_steps=32, batch_size=32, n_epochs=3, backend=first).learn(64)
    model.save("model")
    loaded = APLRPPO.load("model", gym.make("CartPoleLyapunov-v0"), backend=second).learn(32, reset_num_timesteps=False)
    assert loaded.backend_in_use == second
    assert {int(state["step"]) for state in loaded.policy.optimizer.state.values()} == {9}
    assert 0 < np.abs(weights(loaded) - weights(model)).max() < 0.01


def test_parameters_that_are_replaced_during_training_are_the_ones_trained():
    class Rewind(PeriodicCallback):
        def on_period(self):
            torch.nn.utils.vector_to_parameters(
                torch.full((len(weights(self.model)),), 0.25), self.model.policy.parameters()
            )

    model = APLRPPO(
        "MlpPolicy", "CartPoleLyapunov-v0", n_steps=32, batch_size=32, n_epochs=1, backend="compiled"
    ).learn(96, Rewind(64))
    assert 0 < np.abs(weights(model) - 0.25).max() < 0.01


@pytest.fixture
def with_a_gpu(monkeypatch):
    """torch reports one. A model that is moved there records that, and stays where it is."""
    moved, move = [], torch.nn.Module.to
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
