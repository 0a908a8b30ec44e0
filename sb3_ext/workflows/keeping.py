"""Training a network on a task, and keeping its best policy. That is often not the last."""

from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_lyapunov.controllers import Network
from gym_lyapunov.progress import StageProgress
from gym_lyapunov.report.result import CurvePoint
from gym_lyapunov.synthesis.policy_selector import PolicySelector
from gym_lyapunov.tasks import Task
from sb3_ext.algorithms.apg import MaxMinAPG
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.convert import to_controller
from sb3_ext.envs.vector_rewards import record_objective

_PATIENCE = 5  # evaluations in a row with a score of 0, after which training counts as diverged


class Trained(NamedTuple):
    """The best policy of a training run.

    Attributes:
        network: The policy as a controller.
        curve: The evaluations during training.
        chosen_at: The timestep from which that policy comes.
        score: Its lowest satisfaction on the tuning cases, or 1 if there was no training.
        perfect: Whether there is nothing left to gain.
    """

    network: Network
    curve: list[CurvePoint]
    chosen_at: int
    score: float
    perfect: bool


def train_and_keep_the_best(
    task: Task, seed: int, model: BaseAlgorithm, steps: int, evaluations: int, progress: StageProgress
) -> Trained:
    """Train a model, evaluate it periodically, and leave it with the weights of its best policy.

    Args:
        task: The task on which policies are scored.
        seed: For the cases on which they are scored.
        model: The model. If it has taken steps already, its count goes on.
        steps: The timesteps to train for. With 0, the policy is taken as it is.
        evaluations: About how often to evaluate it.
        progress: It is called with the fraction of the training that is done.

    Returns:
        The best policy, and the learning curve.
    """
    if not steps:
        return Trained(_deployed(model), [], model.num_timesteps, 1.0, True)
    progress(0.0)
    keeper = _KeepBest(task, seed, model, steps // evaluations // model.n_envs, progress)
    model.learn(steps, keeper, reset_num_timesteps=not model.num_timesteps)
    progress(1.0)
    best = keeper.selector.best(keeper.networks)
    last = best.of(keeper.networks).layers[-1]
    head = {"action_net.weight": th.tensor(last.weight), "action_net.bias": th.tensor(last.bias)}
    model.policy.load_state_dict({**keeper.weights[best.row], **head})
    network = best.of(keeper.networks) if best.authority == 1 else _deployed(model)  # as float32 has rounded it
    score = float(keeper.selector.satisfactions(network).min())
    perfect = score == 1 and keeper.selector.is_perfect(network)
    return Trained(network, keeper.curve, keeper.curve[best.row].steps, score, perfect)


def _deployed(model: BaseAlgorithm) -> Network:
    network = to_controller(model)
    assert isinstance(network, Network)
    return network.centred()


class ShowProgress(PeriodicCallback):
    """A callback that reports how much of a call of `learn` is done.

    Args:
        period: The steps of the vector env between reports.
        progress: It is called with a fraction from 0 to 1.
    """

    def __init__(self, period: int, progress: StageProgress) -> None:
        super().__init__(period)
        self.progress = progress
        self._first = 0

    def _on_training_start(self) -> None:
        self._first = self.model.num_timesteps

    def on_period(self) -> bool | None:
        """Report the fraction of the timesteps that have been taken."""
        taken = self.model.num_timesteps - self._first
        total = self.model._total_timesteps - self._first
        self.progress(min(taken / total, 1.0))
        return None


class _KeepBest(ShowProgress):
    """A callback that periodically scores the policy as a controller, and keeps its weights."""

    def __init__(self, task: Task, seed: int, model: BaseAlgorithm, period: int, progress: StageProgress) -> None:
        super().__init__(period, progress)
        self.task = task
        self.selector = PolicySelector(task, seed, _deployed(model))
        self.networks: list[Network] = []
        self.weights: list[dict[str, th.Tensor]] = []
        self.curve: list[CurvePoint] = []

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self.on_period()

    def _on_training_end(self) -> None:
        if self.curve[-1].steps != self.model.num_timesteps:
            self.on_period()

    def on_period(self) -> bool:
        """Score and keep the policy. Only `MaxMinAPG` and `MaxMinPPO` stop early: a paper's budget is part of it."""
        model = self.model
        network = _deployed(self.model)
        self.networks.append(network)
        self.weights.append({name: tensor.clone() for name, tensor in model.policy.state_dict().items()})
        satisfactions = self.selector.satisfactions(network)
        episodes = [episode["r"] for episode in model.ep_info_buffer or ()]
        mean_return = float(np.mean(episodes)) if episodes else None
        self.curve.append(CurvePoint(model.num_timesteps, satisfactions.tolist(), mean_return))
        for name, value in zip(self.task.objectives, satisfactions, strict=True):
            record_objective(self.logger, f"satisfaction/{name}", value)
        self.logger.dump(model.num_timesteps)
        super().on_period()
        stops_early = isinstance(model, MaxMinAPG | MaxMinPPO)
        perfect = stops_early and satisfactions.min() == 1 and self.selector.is_perfect(network)
        return not (perfect or self._has_diverged())

    def _has_diverged(self) -> bool:
        """Whether APG's score has fallen to 0 and stayed there. It would not pass its start within the budget."""
        first, *later = (min(point.satisfaction) for point in self.curve)
        lost = first > 0 and len(later) >= _PATIENCE and not any(later[-_PATIENCE:])
        return lost and isinstance(self.model, MaxMinAPG) and not self.task.learner.steps
