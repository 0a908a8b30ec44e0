"""Acting and valuing: the kernels that both kinds of rollout share."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner, kernel
from sb3_ext.compiled import networks, tiles
from sb3_ext.compiled.networks import Net, first_output, forward, forward_one

USES = (networks.__name__, tiles.__name__)
HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


class Policy(NamedTuple):
    """The flat parameters are the log deviations (none for discrete actions), the actor's, then the critic's."""

    params: np.ndarray
    actor: Net
    critic: Net
    discrete: bool


class Buffer(NamedTuple):
    """One rollout, all float32, with the axes (step, env, ...)."""

    features: np.ndarray  # one step more than the rest: the observation after the last
    starts: np.ndarray  # likewise; 1 where an episode begins
    actions: np.ndarray
    log_probs: np.ndarray
    rewards: np.ndarray  # by objective, as are the next three
    values: np.ndarray  # one step more
    returns: np.ndarray
    gains: np.ndarray  # each objective's advantage
    advantages: np.ndarray  # what the actor learns from


@inner(forceinline=True)
def log_normaliser(logits: np.ndarray) -> float:
    """log(sum(exp(logits)))."""
    highest = logits[0]
    mass = 0.0
    for logit in logits:
        highest = max(highest, logit)
    for logit in logits:
        mass += math.exp(logit - highest)
    return highest + math.log(mass)


@inner(inline="always")
def _sample(policy: Policy, outputs: np.ndarray, noise: np.ndarray, action: np.ndarray) -> float:
    """Draw an action from standard normal noise or, for discrete actions, one uniform number. Gives its log density."""
    if policy.discrete:
        normaliser = log_normaliser(outputs)
        choice = 0
        mass = math.exp(outputs[0] - normaliser)
        while mass <= noise[0] and choice < len(outputs) - 1:
            choice += 1
            mass += math.exp(outputs[choice] - normaliser)
        action[0] = choice
        return outputs[choice] - normaliser
    log_prob = 0.0
    for j in range(len(outputs)):
        action[j] = outputs[j] + math.exp(policy.params[j]) * noise[j]
        log_prob -= 0.5 * noise[j] ** 2 + policy.params[j] + HALF_LOG_TAU
    return log_prob


@inner()
def act_inside(policy: Policy, buffer: Buffer, step: int, noise: np.ndarray) -> None:
    """Fill one step's actions and log densities from its features."""
    actor = policy.actor
    features = buffer.features[step]
    n_in = actor.layers[0, 0]
    out = first_output(actor)
    width = actor.units.shape[1]
    batched = len(features) > 4
    for first in range(0, len(features), width):
        lanes = min(width, len(features) - first)
        if batched:
            for lane in range(lanes):
                for i in range(n_in):
                    actor.units[i, lane] = features[first + lane, i]
            forward(actor, policy.params)
        for lane in range(lanes):
            if batched:
                for j in range(out, len(actor.single)):
                    actor.single[j] = actor.units[j, lane]
            else:
                for i in range(n_in):
                    actor.single[i] = features[first + lane, i]
                forward_one(actor, policy.params)
            at = first + lane
            buffer.log_probs[step, at] = _sample(policy, actor.single[out:], noise[at], buffer.actions[step, at])


@inner()
def bootstrap_inside(policy: Policy, features: np.ndarray, gamma: float, rewards: np.ndarray) -> None:
    """Add the discounted value of a state at which a time limit cut the episode."""
    critic = policy.critic
    for i in range(len(features)):
        critic.single[i] = features[i]
    forward_one(critic, policy.params)
    for k in range(len(rewards)):
        rewards[k] += gamma * critic.single[first_output(critic) + k]


@inner()
def estimate_inside(policy: Policy, buffer: Buffer, gamma: float, gae_lambda: float) -> None:
    """Value every state, then fill the returns and advantages by generalised advantage estimation."""
    critic = policy.critic
    (steps, envs, objectives) = buffer.rewards.shape
    rows = (steps + 1) * envs
    width = critic.units.shape[1]
    features = buffer.features.reshape(rows, buffer.features.shape[2])
    values = buffer.values.reshape(rows, objectives)
    for first in range(0, rows, width):
        lanes = min(width, rows - first)
        for lane in range(lanes):
            for i in range(features.shape[1]):
                critic.units[i, lane] = features[first + lane, i]
        forward(critic, policy.params)
        for lane in range(lanes):
            for k in range(objectives):
                values[first + lane, k] = critic.units[first_output(critic) + k, lane]
    for step in range(steps - 1, -1, -1):
        for env in range(envs):
            onward = gamma * (1 - buffer.starts[step + 1, env])
            for k in range(objectives):
                value = buffer.values[step, env, k]
                gain = buffer.rewards[step, env, k] + onward * buffer.values[step + 1, env, k] - value
                if step < steps - 1:
                    gain += onward * gae_lambda * buffer.gains[step + 1, env, k]
                buffer.gains[step, env, k] = gain
                buffer.returns[step, env, k] = gain + value
            buffer.advantages[step, env] = buffer.gains[step, env, 0]


@kernel(uses=USES, _nrt=False)
def act(policy: Policy, buffer: Buffer, step: int, noise: np.ndarray) -> None:
    act_inside(policy, buffer, step, noise[step])


@kernel(uses=USES, _nrt=False)
def estimate(
    policy: Policy, buffer: Buffer, cuts: np.ndarray, cut_features: np.ndarray, gamma: float, lam: float
) -> None:
    """Finish a rollout whose episodes were cut by a time limit at the (step, env) pairs in `cuts`."""
    for i in range(len(cuts)):
        bootstrap_inside(policy, cut_features[i], gamma, buffer.rewards[cuts[i, 0], cuts[i, 1]])
    estimate_inside(policy, buffer, gamma, lam)
