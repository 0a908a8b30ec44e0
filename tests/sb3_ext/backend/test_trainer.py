"""Schedules, logs and callbacks under the compiled backend."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env as sb3_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from support.training import events, weights

from sb3_ext import APLRPPO, PeriodicCallback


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
