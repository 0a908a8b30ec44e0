"""The kernels that sample actions and estimate advantages, whether the env is compiled or stepped in Python."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner, kernel
from sb3_ext.compiled import networks, products, team, tiles
from sb3_ext.compiled.networks import Net, first_output, forward, forward_one, set_inputs
from sb3_ext.compiled.team import Team, claim_task, claimed_task
from sb3_ext.compiled.tiles import WIDTH

USES = (networks.__name__, products.__name__, team.__name__, tiles.__name__)
HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)  # the constant in a Gaussian's log density
VALUED_AT_ONCE = 8 * WIDTH  # the states in one task of `estimate_inside`
_MAX_UNBATCHED = 4  # up to this many envs, the actor runs on one at a time


class Policy(NamedTuple):
    """An actor and a critic, as the kernels see them. Threads share the parameters, but not the networks.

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
def act_inside(policy: Policy, buffer: Buffer, step: int, first: int, noise: np.ndarray) -> None:
    """Sample one step's actions for a tile of envs, from within another kernel.

    Args:
        policy: The networks.
        buffer: The step's features are read from it, and its actions and log probabilities written.
        step: The index of the step in the rollout.
        first: The index of the tile's first env.
        noise: Of shape (envs, actions): standard normal, or uniform for discrete actions.
    """
    actor = policy.actor
    features = buffer.features[step]
    outputs = actor.single[first_output(actor) :]
    lanes = min(WIDTH, len(features) - first)
    batched = len(features) > _MAX_UNBATCHED
    if batched:
        for lane in range(lanes):
            set_inputs(actor, features, first + lane, lane)
        forward(actor, policy.params)
    for lane in range(lanes):
        env = first + lane
        if batched:
            for j in range(len(outputs)):
                outputs[j] = actor.units[first_output(actor) + j, lane]
        else:
            for i in range(actor.layers[0, 0]):
                actor.single[i] = features[env, i]
            forward_one(actor, policy.params)
        buffer.log_probs[step, env] = _sample(policy, outputs, noise[env], buffer.actions[step, env])


@inner()
def bootstrap_inside(policy: Policy, gamma: float, rewards: np.ndarray) -> None:
    """Add the discounted value of a truncated episode's last state to its last rewards.

    Args:
        policy: The networks. The features of that state must be at the start of the critic's `single`.
        gamma: The discount factor.
        rewards: Of shape (objectives,). They are changed in place.
    """
    critic = policy.critic
    forward_one(critic, policy.params)
    for k in range(len(rewards)):
        rewards[k] += gamma * critic.single[first_output(critic) + k]


@inner()
def estimate_inside(team: Team, policy: Policy, buffer: Buffer, gamma: float, gae_lambda: float) -> None:
    """Value every state, and compute the returns and the generalised advantage estimates.

    Args:
        team: The threads that share the work.
        policy: The networks.
        buffer: A full rollout, which is completed in place. The actor's advantages are the first objective's.
        gamma: The discount factor.
        gae_lambda: The lambda of generalised advantage estimation.
    """
    critic = policy.critic
    steps, envs, objectives = buffer.rewards.shape
    rows = (steps + 1) * envs
    features = buffer.features.reshape(rows, buffer.features.shape[2])
    values = buffer.values.reshape(rows, objectives)
    outputs = critic.units[first_output(critic) :]
    n_tasks = math.ceil(rows / VALUED_AT_ONCE)
    while claim_task(team, n_tasks):
        task = claimed_task(team)
        for first in range(task * VALUED_AT_ONCE, min((task + 1) * VALUED_AT_ONCE, rows), WIDTH):
            lanes = min(WIDTH, rows - first)
            for lane in range(lanes):
                set_inputs(critic, features, first + lane, lane)
            forward(critic, policy.params)
            for k in range(objectives):
                for lane in range(lanes):
                    values[first + lane, k] = outputs[k, lane]
    while claim_task(team, 1):
        _estimate_advantages(buffer, gamma, gae_lambda)


@inner(forceinline=True)
def _estimate_advantages(buffer: Buffer, gamma: float, gae_lambda: float) -> None:
    steps, envs, objectives = buffer.rewards.shape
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
    for first in range(0, noise.shape[1], WIDTH):
        act_inside(policy, buffer, step, first, noise[step])


@kernel(uses=USES, _nrt=False)
def estimate(
    team: Team,
    policy: Policy,
    buffer: Buffer,
    truncations: np.ndarray,
    terminal_features: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> None:
    """Finish a rollout that was stepped in Python: bootstrap truncated episodes, and estimate the advantages.

    Args:
        team: A team of one.
        policy: The networks.
        buffer: A full rollout, which is completed in place.
        truncations: The (step, env) at which each such episode ended, of shape (n, 2).
        terminal_features: Those of their terminal observations, of shape (n, features).
        gamma: The discount factor.
        gae_lambda: The lambda of generalised advantage estimation.
    """
    for i in range(len(truncations)):
        for j in range(terminal_features.shape[1]):
            policy.critic.single[j] = terminal_features[i, j]
        bootstrap_inside(policy, gamma, buffer.rewards[truncations[i, 0], truncations[i, 1]])
    estimate_inside(team, policy, buffer, gamma, gae_lambda)
