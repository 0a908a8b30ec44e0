"""TensorBoard for control engineers. It works with stock algorithms too."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Figure, HParam
from stable_baselines3.common.type_aliases import GymEnv

from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.errors import InputError
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.callbacks.evaluation import run_episodes
from sb3_ext.checkpoints.durable import keywords_of
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.envs.vector_rewards import as_vec_env, record_objective

_ONLY_TENSORBOARD = ("stdout", "log", "json", "csv")
_TRAINING_WRAPPERS = ("Monitor", "MinReturn", "Resumable")  # left out of a copy of the training env
_DEFAULT_EVALUATIONS = 10


class ControlCallback(PeriodicCallback):
    """A callback that periodically runs the deterministic policy from fixed starts, and logs how well it controls.

    It logs each reward term, the fraction of steps on which the Lyapunov function V falls, the fraction of episodes
    that exceed a limit, each objective's measure and satisfaction, response and phase plots, and once the
    hyperparameters. It works with SB3's own algorithms too.

    Args:
        env: The env to run. The default is a new copy of the training env, with its wrappers.
        every: The timesteps between evaluations. The default gives ten in a call of `learn`.
        episodes: The episodes in each evaluation.

    Example:
        >>> from pathlib import Path
        >>> from sb3_ext import APLRPPO, ControlCallback
        >>> model = APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", n_steps=64, backend="torch", tensorboard_log="logs")
        >>> model = model.learn(64, ControlCallback(every=64, episodes=1))
        >>> [run.name for run in Path("logs").iterdir()]
        ['APLRPPO_1']
    """

    def __init__(self, env: GymEnv | None = None, every: int | None = None, episodes: int = 2) -> None:
        super().__init__(1)
        self._given = env
        self._every = every
        self._episodes = episodes

    def _on_training_start(self) -> None:
        model = self.model
        timesteps = int(self._every or model._total_timesteps // _DEFAULT_EVALUATIONS)
        self.period = max(1, timesteps // model.n_envs)
        self._env = as_vec_env(self._copy_of_training_env() if self._given is None else self._given)
        self.logger.record("hparams", HParam(_hyperparameters(model), {"control/return": 0.0}), _ONLY_TENSORBOARD)

    def _copy_of_training_env(self) -> gym.Env[Any, Any]:
        spec = self.training_env.get_attr("spec", 0)[0]
        wrappers = [
            wrapper for wrapper in (spec.additional_wrappers if spec else ()) if wrapper.name not in _TRAINING_WRAPPERS
        ]
        if spec is None or any(wrapper.kwargs is None for wrapper in wrappers):
            raise InputError("the training env cannot be rebuilt from its spec. Pass a copy: ControlCallback(env).")
        return gym.make(dataclasses.replace(spec, additional_wrappers=tuple(wrappers)))

    def on_period(self) -> None:
        """Run the episodes, and log their measures and plots."""
        runs = run_episodes(self.model, self._env, self._episodes, True, seed=0)
        steps = [step for run in runs for step in run]
        self.logger.record("control/return", np.mean([sum(step["reward"] for step in run) for run in runs]))
        for key, value in steps[0].items():
            if key.startswith("reward_") and np.ndim(value) == 0:
                record_objective(self.logger, f"reward_terms/{key.removeprefix('reward_')}", _mean(steps, key))
        if "lyapunov_falls" in steps[0]:
            self.logger.record("control/v_falls_share", _mean(steps, "lyapunov_falls"))
        if "limit_violation" in steps[0]:
            self.logger.record("control/limit_violations", _mean([run[-1] for run in runs], "limit_violation"))
        if (model := env_model(self._env.unwrapped)) is not None:
            self._record_plant(model, runs)
        self.logger.dump(self.num_timesteps)

    def _record_plant(self, model: EnvModel, runs: list[list[dict[str, Any]]]) -> None:
        from gym_lyapunov.report.plots import episode_figures  # matplotlib is slow to load

        worst = np.max([run[-1]["measures"] for run in runs], axis=0)
        for (name, objective), measure in zip(model.card.objectives.items(), worst, strict=True):
            record_objective(self.logger, f"satisfaction/{name}", objective.satisfaction(measure))
            if objective.settles:  # a run that never settles shows as the whole horizon
                record_objective(self.logger, f"settling_time/{name}", min(measure, model.card.steps * model.card.dt))
            elif np.isfinite(measure):
                record_objective(self.logger, f"{objective.kind}/{name}", measure)
        signals = [
            np.array([[*step["state"], *step.get("outputs", ()), *step["input"]] for step in run]) for run in runs
        ]
        for name, figure in episode_figures(model.card, signals, model.plant.dt * model.hold).items():
            self.logger.record(f"plots/{name}", Figure(figure, close=False), _ONLY_TENSORBOARD)


def _mean(steps: Sequence[dict[str, Any]], key: str) -> float:
    return float(np.mean([step[key] for step in steps if key in step]))


def _hyperparameters(model: BaseAlgorithm) -> dict[str, bool | float | str | None]:
    """The constructor's settings. A schedule shows its first value."""
    shown: dict[str, bool | float | str | None] = {"algorithm": type(model).__name__}
    for name in keywords_of(type(model)):
        value = getattr(model, name, None)
        if callable(value) and name.startswith(("learning_rate", "value_learning_rate", "clip_range")):
            value = value(1.0)
        if value is not None and name not in ("policy", "env"):
            shown[name] = value if isinstance(value, bool | int | float | str) else str(value)
    return shown
