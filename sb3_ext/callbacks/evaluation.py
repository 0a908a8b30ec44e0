"""Evaluation that keeps the objectives apart."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from gym_lyapunov.errors import count, require_known
from gym_lyapunov.files import PathLike, atomic
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.checkpoints.durable import save
from sb3_ext.checkpoints.normaliser import install_normaliser, normaliser_record
from sb3_ext.envs.vector_rewards import UNSHAPED, as_vec_env, record_objective, vectors_of


def normalised_as(model: BaseAlgorithm, env: VecEnv) -> VecEnv:
    """`env`, observing through the model's current normaliser if it has one."""
    source = model.get_vec_normalize_env()
    if source is None:
        return env
    if (target := unwrap_vec_normalize(env)) is None:
        target = copy.deepcopy(source)  # a VecNormalize copies without its env
        target.set_venv(env)
        env = target
    install_normaliser(target, normaliser_record(source))
    target.training = target.norm_reward = False
    return env


def run_episodes(
    model: BaseAlgorithm, env: GymEnv, episodes: int, deterministic: bool, seed: int | None
) -> list[list[dict[str, Any]]]:
    """The `info` of each step of each episode, with its `reward`. Training's generators stay put."""
    vec_env = normalised_as(model, as_vec_env(env))
    running: list[list[dict[str, Any]]] = [[] for _ in range(vec_env.num_envs)]
    finished: list[list[dict[str, Any]]] = []

    def note(local: dict[str, Any], _: object) -> None:
        lane = local["i"]
        running[lane].append({**local["info"], "reward": local["reward"]})
        if local["done"]:
            finished.append(running[lane])
            running[lane] = []

    with th.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        if seed is not None:
            vec_env.seed(seed)
        evaluate_policy(model, vec_env, count("episodes", episodes), deterministic, callback=note, warn=False)
    return finished


@dataclass(frozen=True, eq=False)
class ObjectiveReturns:
    """Undiscounted returns, of shape (episodes, objectives), and the same on the model's scale of satisfaction.

    A policy that gives up a different objective in each episode has a good minimum of means, and a poor mean of minima.
    """

    returns: np.ndarray
    scaled: np.ndarray
    lengths: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.returns.mean(axis=0))

    @property
    def min_of_means(self) -> float:
        return float(self.scaled.mean(axis=0).min())

    @property
    def mean_of_mins(self) -> float:
        return float(self.scaled.min(axis=1).mean())


def evaluate_objectives(
    model: BaseAlgorithm, env: GymEnv, episodes: int = 10, deterministic: bool | None = None, seed: int | None = None
) -> ObjectiveReturns:
    """Each objective's returns. By default discrete actions are sampled, as their max-min optimum often needs."""
    if deterministic is None:
        deterministic = isinstance(model.action_space, spaces.Box)
    runs = run_episodes(model, env, episodes, deterministic, seed)
    size = vectors_of(runs[0][:1], UNSHAPED, None).shape[1]
    returns = np.array([vectors_of(steps, UNSHAPED, size).sum(axis=0) for steps in runs])
    scale: Callable[[np.ndarray], np.ndarray] = getattr(model, "satisfaction_of", np.asarray)
    return ObjectiveReturns(returns, scale(returns), np.array(list(map(len, runs))))


class MaxMinEvalCallback(PeriodicCallback):
    """SB3's EvalCallback for several objectives: it ranks by `rank_by`, "min_of_means" or "mean_of_mins"."""

    def __init__(
        self,
        eval_env: GymEnv,
        eval_freq: int = 10_000,
        n_eval_episodes: int = 5,
        best_model_save_path: PathLike | None = None,
        log_path: PathLike | None = None,
        deterministic: bool | None = None,
        rank_by: str = "min_of_means",
        callback_on_new_best: BaseCallback | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(count("eval_freq", eval_freq), verbose)
        require_known("rank_by", [rank_by], ["min_of_means", "mean_of_mins"])
        self.eval_env = as_vec_env(eval_env)
        self.n_eval_episodes = n_eval_episodes
        self.deterministic = deterministic
        self.best_model_save_path = best_model_save_path
        self.log_path = log_path
        self.rank_by = rank_by
        self.callback_on_new_best = callback_on_new_best
        self.best_mean_reward = self.last_mean_reward = -np.inf
        self.history: dict[str, list[Any]] = {"timesteps": [], "results": [], "ep_lengths": [], "objective_returns": []}

    def _init_callback(self) -> None:
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.parent = self
            self.callback_on_new_best.init_callback(self.model)

    def on_period(self) -> bool:
        result = evaluate_objectives(self.model, self.eval_env, self.n_eval_episodes, self.deterministic)
        self.last_mean_reward = getattr(result, self.rank_by)
        for name, mean in zip(getattr(self.model, "objectives", range(len(result.means))), result.means, strict=True):
            record_objective(self.logger, f"eval_return/{name}", mean)
        self.logger.record("eval/mean_reward", self.last_mean_reward)
        self.logger.record("eval/min_of_means", result.min_of_means)
        self.logger.record("eval/mean_of_mins", result.mean_of_mins)
        self.logger.dump(self.num_timesteps)
        self._write(result)
        if self.last_mean_reward <= self.best_mean_reward:
            return True
        self.best_mean_reward = self.last_mean_reward
        if self.best_model_save_path is not None:
            save(self.model, Path(self.best_model_save_path, "best_model"))
        return self.callback_on_new_best is None or bool(self.callback_on_new_best.on_step())

    def _write(self, result: ObjectiveReturns) -> None:
        """SB3's evaluations.npz, whose `results` average to the figure that ranks."""
        worst = result.scaled[:, result.scaled.mean(axis=0).argmin()]
        ranked = worst if self.rank_by == "min_of_means" else result.scaled.min(axis=1)
        for column, value in zip(
            self.history.values(), (self.num_timesteps, ranked, result.lengths, result.returns), strict=True
        ):
            column.append(value)
        if self.log_path is not None:
            with atomic(Path(self.log_path, "evaluations.npz")) as file:
                np.savez(file, allow_pickle=False, **self.history)
