"""The compiled training kernels against torch and plain Python."""

from contextlib import contextmanager
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env as sb3_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from support.paths import ROOT
from support.toy_envs import TwoStates
from support.training import weights

from gym_lyapunov import LyapunovFuzzyReward, LyapunovReward, SatisfactionReward, make_env
from sb3_ext import APLRPPO, MaxMinFuzzyAC, MaxMinPPO, make_vec_env
from sb3_ext.backend.trainer import Trainer
from sb3_ext.compiled.team import make_team

TANK = ROOT / "docs/examples/quadruple_tank.yaml"
SHORT_CRANE = {"horizon": 0.13, "t_min": 0.02, "t_max": 1, "start": {"x": [-0.1, 0.1], "theta": [-0.06, 0.06]}}


def wrapped_poles(n, wrapper, **keywords):
    """SB3 puts its Monitor beneath the wrapper."""
    short = {"max_episode_steps": 9}
    return sb3_vec_env("CartPoleThreshold-v0", n, env_kwargs=short, wrapper_class=wrapper, wrapper_kwargs=keywords)


def settling_pole():
    pole = gym.make("CartPoleThreshold-v0")
    return SatisfactionReward(pole, bands=[0.9, 3], t_min=0.05, t_max=0.5, dt=0.05, horizon=0.35, vector=True)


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
    (MaxMinPPO, lambda n: VecNormalize(sb3_vec_env("OverheadCraneMO-v0", n, env_kwargs=SHORT_CRANE)), {}),
    (APLRPPO, lambda n: VecNormalize(wrapped_poles(n, LyapunovFuzzyReward, P=[[2, 0], [0, 1]]), clip_obs=1), {}),
    (APLRPPO, lambda n: wrapped_poles(n, LyapunovReward, V=lambda x: x[0] ** 2, state=lambda obs: obs[1:] - 0.1), {}),
    (MaxMinPPO, lambda n: sb3_vec_env(settling_pole, n), {}),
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
@pytest.mark.parametrize("seed", range(52))
@pytest.mark.slow
def test_given_the_same_noise_and_order_the_kernels_match_torch(seed):
    rng = np.random.default_rng(seed)
    (algorithm, make, own) = PROBLEMS[seed % len(PROBLEMS)]
    n_envs = int(rng.choice([1, 3, 9, 37]))
    settings = random_settings(rng)
    fast, slow = (
        algorithm("MlpPolicy", make(n_envs), backend=backend, **own, **settings) for backend in ("compiled", "torch")
    )
    noises = []
    orders = []
    size = settings["n_steps"] * n_envs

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
    if (normaliser := fast.get_vec_normalize_env()) is not None:
        for name in ("obs_rms", "ret_rms"):
            ours, theirs = (vars(getattr(each, name)) for each in (normaliser, slow.get_vec_normalize_env()))
            for part in ("mean", "var", "count"):
                np.testing.assert_allclose(ours[part], theirs[part], rtol=1e-4, atol=1e-5)
    assert fast._n_updates == slow._n_updates
    np.testing.assert_allclose(
        *([[e["r"], e["l"]] for e in model.ep_info_buffer] for model in (fast, slow)), rtol=1e-4, atol=1e-4
    )
    np.testing.assert_allclose(np.hstack(fast._statistics), np.hstack(slow._statistics), rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize(("algorithm", "env"), [(APLRPPO, "CartPoleLyapunov-v0"), (MaxMinPPO, "OverheadCraneMO-v0")])
@pytest.mark.parametrize("target_kl", [None, 1e-4])
def test_any_number_of_threads_gives_the_same_weights(algorithm, env, target_kl):
    """Five threads are more than most test machines have cores, so some of them fall behind."""

    def trained(threads):
        with mock.patch("sb3_ext.backend.threads.cores", lambda: threads), torch_threads(threads):
            settings = {"n_steps": 32, "batch_size": 560, "n_epochs": 2, "target_kl": target_kl, "seed": 0}
            model = algorithm("MlpPolicy", VecNormalize(make_vec_env(env, 70)), **settings)
            with mock.patch("sb3_ext.backend.threads.make_team", wraps=make_team) as teams:
                model.learn(7000)
        assert teams.call_args.args[0] == threads
        return weights(model), [episode["r"] for episode in model.ep_info_buffer]

    alone = trained(1)
    for threads in (2, 5):
        np.testing.assert_equal(trained(threads), alone)


@contextmanager
def torch_threads(count):
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(1)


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
