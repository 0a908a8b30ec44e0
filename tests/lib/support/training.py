"""Settings for short trainings, and reading a model's weights and logs."""

from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

BACKENDS = pytest.mark.parametrize("backend", ["torch", "compiled"])
SHORT_ROLLOUTS = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
CARTPOLE_ID = "CartPoleLyapunov-v0"


def events(folder):
    (file,) = Path(folder).rglob("events.out.*")
    return EventAccumulator(str(file), size_guidance={"scalars": 0}).Reload()


def scalars(folder, tag):
    return [event.value for event in events(folder).Scalars(tag)]


def weights(model):
    return torch.cat([tensor.flatten().double() for tensor in model.policy.state_dict().values()]).numpy()


STUDY = """
seeds: 4
defaults: {n_timesteps: 6e3, eval_episodes: 1}
arms:
  "=learns <i>": &pole
    algo: aplr_ppo
    env: CartPoleThreshold-v0
    env_kwargs: {max_episode_steps: 20, start: {angle: [-0.05, 0.05]}}
    n_steps: 64
    learning_rate: lin_1e-3
    policy_kwargs: dict(net_arch=[8], log_std_init=-3, activation_fn=nn.ReLU)
    measure: upright
    success: {at_least: 13, window: 5}
  never: {<<: *pole, success: {at_least: 21}, max_episodes: 30}
  stock: {algo: ppo, env: Pendulum-v1, n_timesteps: 200, n_steps: 64, n_epochs: 1, normalize: true}
  revived:
    algo: maxmin_fuzzy
    env: OverheadCraneSupervisor-v0
    stop_when_satisfied: true
    then: {env_kwargs: {length: 1.1}}
"""
