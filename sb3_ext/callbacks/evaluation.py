"""Evaluation that reports the return of each objective separately."""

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
    """Make an evaluation env normalise observations as the model's training env does now.

    Args:
        model: The model.
        env: The evaluation env. A VecNormalize that it already has is overwritten.

    Returns:
        The env under a frozen VecNormalize that leaves rewards alone, or unchanged if the model has none.
    """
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
    """Run a policy for whole episodes, without advancing torch's random generator.

    Args:
        model: The model.
        env: An env or a vector env.
        episodes: The number of episodes.
        deterministic: Whether to take the most likely actions, and not sample them.
        seed: The env's seed, or None to leave its generator as it is.

    Returns:
        For each episode, the `info` of each step, with the step's reward added under "reward".
    """
    vec_env = normalised_as(model, as_vec_env(env))
    running: list[list[dict[str, Any]]] = [[] for _ in range(vec_env.num_envs)]
    finished: list[list[dict[str, Any]]] = []

    def record_step(local: dict[str, Any], _: object) -> None:
        lane = local["i"]
        running[lane].append({**local["info"], "reward": local["reward"]})
        if local["done"]:
            finished.append(running[lane])
            running[lane] = []

    with th.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        if seed is not None:
            vec_env.seed(seed)
        evaluate_policy(model, vec_env, count("episodes", episodes), deterministic, callback=record_step, warn=False)
    return finished


@dataclass(frozen=True, eq=False)
class ObjectiveReturns:
    """The returns of each objective in some evaluation episodes.

    A policy that gives up a different objective in each episode has a good minimum of means, and a poor mean of minima.

    Attributes:
        returns: Unshaped and undiscounted, of shape (episodes, objectives).
        scaled: The returns on the model's scale of satisfaction, or unchanged if it has none.
        lengths: The steps of each episode, of shape (episodes,).
    """

    returns: np.ndarray
    scaled: np.ndarray
    lengths: np.ndarray

    @property
    def means(self) -> np.ndarray:
        """The mean return of each objective, not scaled, of shape (objectives,)."""
        return np.asarray(self.returns.mean(axis=0))

    @property
    def min_of_means(self) -> float:
        """The smallest of the objectives' mean scaled returns."""
        return float(self.scaled.mean(axis=0).min())

    @property
    def mean_of_mins(self) -> float:
        """The mean over the episodes of each episode's smallest scaled return."""
        return float(self.scaled.min(axis=1).mean())


def evaluate_objectives(
    model: BaseAlgorithm, env: GymEnv, episodes: int = 10, deterministic: bool | None = None, seed: int | None = None
) -> ObjectiveReturns:
    """Evaluate a policy on each objective of an env with a vector reward.

    Args:
        model: Any SB3 model.
        env: An env or a vector env.
        episodes: The number of episodes.
        deterministic: Whether to take the most likely actions. None does so for continuous actions, and samples
            discrete ones, because their max-min optimum is often stochastic.
        seed: The env's seed, or None to leave its generator as it is.

    Returns:
        The return of each objective in each episode.

    Raises:
        InputError: If the env gives only a scalar reward.

    Example:
        >>> from sb3_ext import MaxMinPPO, evaluate_objectives, make_vec_env
        >>> env = make_vec_env("OverheadCraneMO-v0", hold=10)
        >>> evaluate_objectives(MaxMinPPO("MlpPolicy", env), env, episodes=3).returns.shape
        (3, 2)
    """
    if deterministic is None:
        deterministic = isinstance(model.action_space, spaces.Box)
    runs = run_episodes(model, env, episodes, deterministic, seed)
    size = vectors_of(runs[0][:1], UNSHAPED, None).shape[1]
    returns = np.array([vectors_of(steps, UNSHAPED, size).sum(axis=0) for steps in runs])
    scale: Callable[[np.ndarray], np.ndarray] = getattr(model, "satisfaction_of", np.asarray)
    return ObjectiveReturns(returns, scale(returns), np.array(list(map(len, runs))))


class MaxMinEvalCallback(PeriodicCallback):
    """A callback like SB3's `EvalCallback`, which ranks policies by their worst objective.

    Args:
        eval_env: The env to evaluate on. It must give a vector reward.
        eval_freq: The steps of the training vector env between evaluations. Each is `n_envs` timesteps.
        n_eval_episodes: The episodes in each evaluation.
        best_model_save_path: The folder for `best_model.zip`. None saves no model.
        log_path: The folder for `evaluations.npz`. None writes no file.
        deterministic: Whether to take the most likely actions. None does so only for continuous actions.
        rank_by: "min_of_means" or "mean_of_mins"; see `ObjectiveReturns`.
        callback_on_new_best: It is called after each new best, and may stop training.
        verbose: SB3's verbosity level.

    Attributes:
        best_mean_reward: The best value of `rank_by` so far.
        last_mean_reward: Its value in the last evaluation.
        history: The arrays of `evaluations.npz` by name, as lists with an entry for each evaluation.

    Example:
        >>> from sb3_ext import MaxMinEvalCallback, MaxMinPPO, make_vec_env
        >>> callback = MaxMinEvalCallback(make_vec_env("OverheadCraneMO-v0", hold=10), eval_freq=128, n_eval_episodes=1)
        >>> model = MaxMinPPO("MlpPolicy", make_vec_env("OverheadCraneMO-v0", hold=10), n_steps=256, backend="torch")
        >>> model = model.learn(256, callback)
        >>> callback.history["timesteps"]
        [128, 256]
    """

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
        """Evaluate the policy, log the result, and save the model if it is the best so far."""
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
        """Add to the history, and write SB3's evaluations.npz, whose `results` average to the value of `rank_by`."""
        worst = result.scaled[:, result.scaled.mean(axis=0).argmin()]
        ranked = worst if self.rank_by == "min_of_means" else result.scaled.min(axis=1)
        row = (self.num_timesteps, ranked, result.lengths, result.returns)
        for column, value in zip(self.history.values(), row, strict=True):
            column.append(value)
        if self.log_path is not None:
            with atomic(Path(self.log_path, "evaluations.npz")) as file:
                np.savez(file, allow_pickle=False, **self.history)
