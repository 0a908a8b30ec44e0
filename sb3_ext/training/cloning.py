"""Behaviour cloning: fitting an actor to recorded corrections by least squares."""

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from gym_lyapunov.synthesis.mpc.teaching import Demonstrations

_ITERATIONS = 600  # of L-BFGS, which suits so small a network better than stochastic steps do
_WEIGHT_DECAY = 1e-5  # relative to the corrections' variance. It keeps the actor smooth for the gradient that follows
_TINY = 1e-12


def clone(policy: ActorCriticPolicy, shown: Demonstrations) -> None:
    """Fit a policy's mean action, times its gate, to the corrections.

    Args:
        policy: Its actor is changed in place.
        shown: The samples.
    """
    observations, gates, corrections = (th.as_tensor(np.asarray(each), dtype=th.float32) for each in shown)
    size = corrections.square().mean().sqrt() + _TINY
    hidden = policy.mlp_extractor
    last = policy.action_net
    parameters = [*hidden.policy_net.parameters(), *last.parameters()]
    optimizer = th.optim.LBFGS(parameters, max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> th.Tensor:
        """In units of the corrections' size, so that all layers learn at a like rate."""
        optimizer.zero_grad()
        errors = gates * last(hidden.forward_actor(observations)) - corrections / size
        total = errors.square().mean() + _WEIGHT_DECAY * sum(each.square().sum() for each in parameters)
        total.backward()
        return total

    optimizer.step(loss)
    with th.no_grad():
        for each in last.parameters():
            each *= size
