"""The kernels that sample actions and estimate advantages, whether the env is compiled or stepped in Python."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner, kernel
from sb3_ext.compiled import networks, tiles
from sb3_ext.compiled.networks import Net, first_output, forward, forward_one

USES = (networks.__name__, tiles.__name__)
HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)  # the constant in a Gaussian's log density
_MAX_UNBATCHED = 4  # up to this many envs, the actor runs on one at a time


class Policy(NamedTuple):
    """An actor and a critic, as the kernels see them.

    Attributes:
        params: Flat float32: the log standard deviations (none for discrete actions), the actor's weights, and then the
            critic's.
        actor: It outputs the mean actions, or the logits of discrete ones.
        critic: It outputs a value for each objective.
        discrete: Whether the distribution of the actions is categorical, and not Gaussian.
    """

    params: np.ndarray
    actor: Net
    critic: Net
    discrete: bool


class Buffer(NamedTuple):
    """One rollout, all in float32.

    Attributes:
        features: The networks' inputs, of shape (steps + 1, envs, features). The last are those after the last step.
        starts: 1 where an episode begins, of shape (steps + 1, envs).
        actions: Before clipping, of shape (steps, envs, actions).
        log_probs: Those of the actions, of shape (steps, envs).
        rewards: Of shape (steps, envs, objectives).
        values: Of shape (steps + 1, envs, objectives).
        returns: The critics' targets, of shape (steps, envs, objectives).
        objective_advantages: Of shape (steps, envs, objectives).
        advantages: What the actor learns from, of shape (steps, envs).
    """

    features: np.ndarray
    starts: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    rewards: np.ndarray
    values: np.ndarray
    returns: np.ndarray
    objective_advantages: np.ndarray
    advantages: np.ndarray


@inner(forceinline=True)
def log_normaliser(logits: np.ndarray) -> float:
    """Compute the log-sum-exp of some logits without overflow.

    Args:
        logits: Of shape (n,).

    Returns:
        `log(sum(exp(logits)))`.
    """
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
    """Sample one step's actions, from within another kernel.

    Args:
        policy: The networks.
        buffer: The step's features are read from it, and its actions and log probabilities written.
        step: The index of the step in the rollout.
        noise: Of shape (envs, actions): standard normal, or uniform for discrete actions.
    """
    actor = policy.actor
    features = buffer.features[step]
    n_in = actor.layers[0, 0]
    out = first_output(actor)
    width = actor.units.shape[1]
    batched = len(features) > _MAX_UNBATCHED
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
    """Add the discounted value of a truncated episode's last state to its last rewards.

    Args:
        policy: The networks.
        features: Those of the terminal observation, of shape (features,).
        gamma: The discount factor.
        rewards: Of shape (objectives,). They are changed in place.
    """
    critic = policy.critic
    for i in range(len(features)):
        critic.single[i] = features[i]
    forward_one(critic, policy.params)
    for k in range(len(rewards)):
        rewards[k] += gamma * critic.single[first_output(critic) + k]


@inner()
def estimate_inside(policy: Policy, buffer: Buffer, gamma: float, gae_lambda: float) -> None:
    """Value every state, and compute the returns and the generalised advantage estimates.

    Args:
        policy: The networks.
        buffer: A full rollout, which is completed in place. The actor's advantages are the first objective's.
        gamma: The discount factor.
        gae_lambda: The lambda of generalised advantage estimation.
    """
    critic = policy.critic
    steps, envs, objectives = buffer.rewards.shape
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
            discount = gamma * (1 - buffer.starts[step + 1, env])
            for k in range(objectives):
                value = buffer.values[step, env, k]
                advantage = buffer.rewards[step, env, k] + discount * buffer.values[step + 1, env, k] - value
                if step < steps - 1:
                    advantage += discount * gae_lambda * buffer.objective_advantages[step + 1, env, k]
                buffer.objective_advantages[step, env, k] = advantage
                buffer.returns[step, env, k] = advantage + value
            buffer.advantages[step, env] = buffer.objective_advantages[step, env, 0]


@kernel(uses=USES, _nrt=False)
def act(policy: Policy, buffer: Buffer, step: int, noise: np.ndarray) -> None:
    """Sample one step's actions, for an env that is stepped in Python.

    Args:
        policy: The networks.
        buffer: The step's features are read from it, and its actions and log probabilities written.
        step: The index of the step in the rollout.
        noise: That of the whole rollout, of shape (steps, envs, actions).
    """
    act_inside(policy, buffer, step, noise[step])


@kernel(uses=USES, _nrt=False)
def estimate(
    policy: Policy,
    buffer: Buffer,
    truncations: np.ndarray,
    terminal_features: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> None:
    """Finish a rollout that was stepped in Python: bootstrap truncated episodes, and estimate the advantages.

    Args:
        policy: The networks.
        buffer: A full rollout, which is completed in place.
        truncations: The (step, env) at which each such episode ended, of shape (n, 2).
        terminal_features: Those of their terminal observations, of shape (n, features).
        gamma: The discount factor.
        gae_lambda: The lambda of generalised advantage estimation.
    """
    for i in range(len(truncations)):
        bootstrap_inside(policy, terminal_features[i], gamma, buffer.rewards[truncations[i, 0], truncations[i, 1]])
    estimate_inside(policy, buffer, gamma, gae_lambda)
