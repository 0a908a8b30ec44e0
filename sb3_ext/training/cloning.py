"""Behaviour cloning: fitting an actor to a teacher's corrections, in the states that the actor itself visits."""

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from gym_lyapunov.synthesis.mpc.teaching import Demonstrations, Teacher

_HANDOVERS = (0.0, 0.7, 0.9, 1.0, 1.0, 1.0, 1.0, 1.0)  # the actor's part in driving the runs of each round
_SAMPLES = 1500  # that a round adds
_ITERATIONS = 200  # of L-BFGS in a round, which suits so small a network better than stochastic steps do
_HISTORY = 20
_WEIGHT_DECAY = 1e-6  # relative to the corrections' variance. It keeps the actor smooth for the gradient that follows
_TINY = 1e-12


def clone(policy: ActorCriticPolicy, teacher: Teacher) -> None:
    """Fit a policy's mean action, times its gate, to a teacher's corrections.

    Args:
        policy: Its actor is changed in place.
        teacher: Labels its runs.
    """
    rounds = []
    for handover in _HANDOVERS:
        weights = th.nn.utils.parameters_to_vector(_actor(policy)).numpy(force=True)
        rounds.append(teacher.demonstrations(weights, handover, _SAMPLES))
        _fit(policy, Demonstrations(*map(np.concatenate, zip(*rounds, strict=True))))


def _actor(policy: ActorCriticPolicy) -> list[th.nn.Parameter]:
    return [*policy.mlp_extractor.policy_net.parameters(), *policy.action_net.parameters()]


def _fit(policy: ActorCriticPolicy, shown: Demonstrations) -> None:
    """Meanwhile the last layer is in units of the corrections' size, so that all layers learn at a like rate."""
    observations, gates, corrections = (th.as_tensor(each, dtype=th.float32) for each in shown)
    size = corrections.square().mean().sqrt() + _TINY
    optimizer = th.optim.LBFGS(
        _actor(policy), max_iter=_ITERATIONS, history_size=_HISTORY, line_search_fn="strong_wolfe"
    )

    def loss() -> th.Tensor:
        optimizer.zero_grad()
        errors = gates * policy.action_net(policy.mlp_extractor.forward_actor(observations)) - corrections / size
        total: th.Tensor = errors.square().mean() + _WEIGHT_DECAY * sum(each.square().sum() for each in _actor(policy))
        th.autograd.backward(total)
        return total

    for each in policy.action_net.parameters():
        each.data /= size
    optimizer.step(loss)
    for each in policy.action_net.parameters():
        each.data *= size
