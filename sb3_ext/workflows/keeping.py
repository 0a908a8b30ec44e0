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

_PATIENCE = 5  # evaluations in a row with a score of 0


class Trained(NamedTuple):
    network: Network
    curve: list[CurvePoint]
    chosen_at: int  # the step at which that network stood
    score: float  # its, on the tuning cases
    perfect: bool  # whether there is nothing left to gain


def train_and_keep_the_best(
    task: Task, seed: int, model: BaseAlgorithm, steps: int, evaluations: int, progress: StageProgress
) -> Trained:
    """The model is left with the weights of the network that it gives."""
    if not steps:
        return Trained(_deployed(model), [], model.num_timesteps, 1.0, True)
    progress(0.0)
    keeper = _KeepBest(task, seed, model, steps // evaluations // model.n_envs, progress)
    model.learn(steps, keeper, reset_num_timesteps=not model.num_timesteps)
    progress(1.0)
    best = keeper.judge.best(keeper.networks)
    last = best.of(keeper.networks).layers[-1]
    head = {"action_net.weight": th.tensor(last.weight), "action_net.bias": th.tensor(last.bias)}
    model.policy.load_state_dict({**keeper.weights[best.row], **head})
    network = best.of(keeper.networks) if best.authority == 1 else _deployed(model)  # as float32 has rounded it
    score = float(keeper.judge.satisfactions(network).min())
    return Trained(
        network, keeper.curve, keeper.curve[best.row].steps, score, score == 1 and keeper.judge.is_perfect(network)
    )


def _deployed(model: BaseAlgorithm) -> Network:
    network = to_controller(model)
    assert isinstance(network, Network)
    return network.centred()


class ShowProgress(PeriodicCallback):
    def __init__(self, period: int, progress: StageProgress) -> None:
        super().__init__(period)
        self.progress = progress
        self._first = 0

    def _on_training_start(self) -> None:
        self._first = self.model.num_timesteps

    def on_period(self) -> bool | None:
        self.progress(min((self.model.num_timesteps - self._first) / (self.model._total_timesteps - self._first), 1.0))
        return None


class _KeepBest(ShowProgress):
    """Scores the deployed form of the policy now and then."""

    def __init__(self, task: Task, seed: int, model: BaseAlgorithm, period: int, progress: StageProgress) -> None:
        super().__init__(period, progress)
        self.task = task
        self.judge = PolicySelector(task, seed, _deployed(model))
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
        """Our own learners stop when there is nothing left to gain. A paper's budget is part of its method."""
        model = self.model
        network = _deployed(self.model)
        self.networks.append(network)
        self.weights.append({name: tensor.clone() for name, tensor in model.policy.state_dict().items()})
        degrees = self.judge.satisfactions(network)
        episodes = [episode["r"] for episode in model.ep_info_buffer or ()]
        mean_return = float(np.mean(episodes)) if episodes else None
        self.curve.append(CurvePoint(model.num_timesteps, degrees.tolist(), mean_return))
        for name, degree in zip(self.task.objectives, degrees, strict=True):
            record_objective(self.logger, f"satisfaction/{name}", degree)
        self.logger.dump(model.num_timesteps)
        super().on_period()
        ours = isinstance(model, MaxMinAPG | MaxMinPPO)
        perfect = ours and degrees.min() == 1 and self.judge.is_perfect(network)
        return not (perfect or self._has_diverged())

    def _has_diverged(self) -> bool:
        """From a start that worked. Descent that has lost it for so long does not get past it within the budget."""
        first, *later = (min(point.satisfaction) for point in self.curve)
        lost = first > 0 and len(later) >= _PATIENCE and not any(later[-_PATIENCE:])
        return lost and isinstance(self.model, MaxMinAPG) and not self.task.learner.steps
