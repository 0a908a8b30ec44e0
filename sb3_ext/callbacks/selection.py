"""Ending a run with its best policy by the score, whatever the reward says."""

import math
from pathlib import Path
from typing import NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm

from gym_lyapunov.analysis.scoring.case_samples import Cases, trial_cases
from gym_lyapunov.benchmark.episodes import run_episodes
from gym_lyapunov.envs.task import TaskEnv
from gym_lyapunov.errors import InputError, count
from gym_lyapunov.files import PathLike
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.checkpoints.durable import save
from sb3_ext.checkpoints.normaliser import NormaliserRecord, install_normaliser, normaliser_record
from sb3_ext.checkpoints.provenance import altering_layers
from sb3_ext.policies import Weights, load_weights, weights_of

_CHECKS = 16
_FEW_CASES = 128  # inside the ranges of all scenarios together
_MANY_CASES = 1024
_N_FINALISTS = 5
_LEAST_GAIN = 0.02  # over an untrained policy that works, since a smaller one is not worth the risk of a rare failure
_KEPT = "best_score_progress"  # the model's attribute for what a resumed run needs, so that checkpoints hold it


class _Snapshot(NamedTuple):
    rank: tuple[float, float]  # its worst and its mean score on the few cases
    weights: Weights
    statistics: NormaliserRecord | None


class BestScoreCallback(PeriodicCallback):
    """A callback that scores the policy during training on a task's env, and gives the model its best one at the end.

    Policies are ranked by their worst score, and then by their mean. Each check runs the corners of the scenarios and
    128 inner points. A settling time can jump in a small part of the ranges, so at the end the best five are compared
    on 1,024 more. None of those inner points is one of `score_policy`'s.

    The untrained policy is a finalist too if it scores at all, and must be beaten by 0.02. So a correction that starts
    at zero, as those of our algorithms do, does not end below its base on those cases. An interrupted run keeps its
    last policy, and its checkpoint holds the finalists for a resume.

    It logs `score/worst` and `score/mean`, and works with any SB3 algorithm.

    Args:
        n_checks: How often to score the policy after the start, at even intervals. The default is the model's
            `score_checks`, which is 64 for `MaxMinAPG`, and otherwise 16.
        best_model_save_path: The folder for `best_model.zip`, which is the best so far. None saves no model.
        verbose: SB3's verbosity level.

    Attributes:
        history: The timesteps, the worst and the mean score of each check.

    Example:
        >>> from sb3_ext import APLRPPO, BestScoreCallback
        >>> callback = BestScoreCallback(n_checks=2)
        >>> model = APLRPPO("MlpPolicy", "DeadTime-v1", n_steps=64, backend="torch").learn(256, callback)
        >>> [steps for steps, worst, mean in callback.history]
        [0, 128, 256]
    """

    def __init__(
        self, n_checks: int | None = None, best_model_save_path: PathLike | None = None, verbose: int = 0
    ) -> None:
        super().__init__(1, verbose)
        self.n_checks = None if n_checks is None else count("n_checks", n_checks)
        self.best_model_save_path = best_model_save_path
        self.history: list[tuple[int, float, float]] = []
        self._snapshots: list[_Snapshot] = []

    def _init_callback(self) -> None:
        model = self.model
        self._env = _task_env(model)
        self._few_cases = self._cases(_FEW_CASES)
        remaining = (model._total_timesteps - model.num_timesteps) // model.n_envs
        rollout = getattr(model, "n_steps", 1)  # the policy changes only between rollouts
        n_checks = self.n_checks or getattr(model, "score_checks", _CHECKS)
        self.period = rollout * max(round(remaining / n_checks / rollout), 1)
        self._first_step = model.num_timesteps
        self._snapshots = []
        if model.num_timesteps and hasattr(model, _KEPT):
            self.period, self._first_step, stored = getattr(model, _KEPT)
            self._snapshots = [_Snapshot(*each) for each in stored]
        self.n_calls = (model.num_timesteps - self._first_step) // model.n_envs

    def _cases(self, total: int) -> Cases:
        task = self._env.task
        each = 2 ** math.floor(math.log2(total / len(task.case_set.boxes)))  # Sobol points come in powers of two
        return trial_cases(task, seed=total, inside=each)

    def _on_training_start(self) -> None:
        if not self._snapshots:
            self._check()

    def on_period(self) -> None:
        """Score the policy, unless the run ends within half a period: it is then scored after its last update."""
        if self.model._total_timesteps - self.model.num_timesteps > self.period * self.model.n_envs / 2:
            self._check()

    def _on_training_end(self) -> None:
        if self.model.num_timesteps < self.model._total_timesteps:
            return
        self._check()
        untrained, *trained = self._snapshots
        cases = self._cases(_MANY_CASES)
        ranked = [(self._rank(cases, snapshot), snapshot) for snapshot in trained]
        if untrained.rank[0] > 0 or untrained.rank > trained[0].rank:
            worst, mean = self._rank(cases, untrained)
            ranked.append(((worst + _LEAST_GAIN * (worst > 0), mean), untrained))
        self._restore(max(ranked, key=lambda pair: pair[0])[1])
        delattr(self.model, _KEPT)
        self._save()

    def _check(self) -> None:
        model = self.model
        rank = self._rank(self._few_cases)
        self.history.append((model.num_timesteps, *rank))
        self.logger.record("score/worst", rank[0])
        self.logger.record("score/mean", rank[1])
        is_the_best = all(rank >= snapshot.rank for snapshot in self._snapshots)
        normaliser = model.get_vec_normalize_env()
        statistics = None if normaliser is None else normaliser_record(normaliser)
        newest = _Snapshot(rank, weights_of(model.policy), statistics)
        best_first = sorted([newest, *self._snapshots[1:]], key=lambda snapshot: snapshot.rank, reverse=True)
        self._snapshots = [*self._snapshots[:1], *best_first[:_N_FINALISTS]]
        setattr(model, _KEPT, (self.period, self._first_step, list(map(tuple, self._snapshots))))
        if is_the_best:
            self._save()

    def _rank(self, cases: Cases, snapshot: _Snapshot | None = None) -> tuple[float, float]:
        """The worst and the mean score of the present policy, or of a snapshot that then takes its place."""
        if snapshot is not None:
            self._restore(snapshot)
        training = self.model.policy.training  # `predict` switches that off
        results = run_episodes(self._env.model, self.model, cases)
        self.model.policy.set_training_mode(training)
        return results.score, results.mean

    def _restore(self, snapshot: _Snapshot) -> None:
        load_weights(self.model.policy, snapshot.weights)
        if (normaliser := self.model.get_vec_normalize_env()) is not None and snapshot.statistics is not None:
            install_normaliser(normaliser, snapshot.statistics)

    def _save(self) -> None:
        if self.best_model_save_path is not None:
            save(self.model, Path(self.best_model_save_path, "best_model"))


def _task_env(model: BaseAlgorithm) -> TaskEnv:
    assert model.env is not None
    env = model.env.get_attr("unwrapped", 0)[0]
    if not isinstance(env, TaskEnv):
        raise InputError("BestScoreCallback needs a job of the suite or a task's env, since it scores on a spec")
    if altering := [name for name in altering_layers(model.env) if name != "VecFrameStack"]:
        raise InputError(
            f"BestScoreCallback cannot score under {altering[0]}, which may change observations or actions"
        )
    return env
