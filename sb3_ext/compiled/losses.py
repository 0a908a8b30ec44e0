"""PPO's losses for a tile of samples, and their derivatives by the networks' outputs."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled.networks import first_output
from sb3_ext.compiled.policy import HALF_LOG_TAU, Buffer, Policy, log_normaliser
from sb3_ext.compiled.tiles import WIDTH

# Indices into the statistics, which are sums over an update's minibatches.
POLICY_LOSS = 0
ENTROPY_LOSS = 1
KL = 2  # the approximate KL divergence
CLIPPED = 3  # the clip fraction
MEAN_ADVANTAGE = 4
FACTOR = 5  # APLR's
MINIBATCHES = 6  # their number
VALUE_LOSS = 7  # the first objective's; the others follow


class Terms(NamedTuple):
    """What the losses of one minibatch depend on, besides its samples.

    Attributes:
        fraction: One sample's weight in a mean over the minibatch.
        center: What is subtracted from each advantage.
        inverse_std: The factor on each advantage after that.
        clip: PPO's `clip_range`.
        value_clip: The limit on a value's move from the old one, which may be infinite.
        ent_coef: The weight of the entropy bonus.
        vf_coef: The weight of the value loss.
    """

    fraction: float
    center: float
    inverse_std: float
    clip: float
    value_clip: float
    ent_coef: float
    vf_coef: float


@inner(forceinline=True)
def actor_deltas(
    policy: Policy, buffer: Buffer, rows: np.ndarray, terms: Terms, gradient: np.ndarray, stats: np.ndarray
) -> None:
    """Differentiate the clipped surrogate and the entropy by the actor's outputs.

    Args:
        policy: Its actor has just run `forward`, and receives the derivatives in its `deltas`.
        buffer: The rollout.
        rows: The indices of the samples that are in the actor.
        terms: Those of the minibatch.
        gradient: The gradient of the log standard deviations is added to its first entries.
        stats: These samples' part of the statistics is added to it.
    """
    fraction = terms.fraction
    clip = terms.clip
    ent_coef = terms.ent_coef
    actor = policy.actor
    size = buffer.advantages.size
    out = first_output(actor)
    outputs = actor.units[out:]
    deltas = actor.deltas[out:]
    actions = buffer.actions.reshape(size, buffer.actions.shape[2])
    old = buffer.log_probs.reshape(size)
    advantages = buffer.advantages.reshape(size)
    scratch = actor.single[out:]  # 1 / std of each action, or one sample's log probabilities of discrete actions
    entropy = 0.0
    for j in range(0 if policy.discrete else len(outputs)):
        scratch[j] = math.exp(-policy.params[j])
        entropy += policy.params[j] + HALF_LOG_TAU + 0.5
        gradient[j] -= ent_coef * fraction * len(rows)
    for lane in range(len(rows)):
        row = np.uintp(rows[lane])  # an unsigned index saves a test for wrapping round
        if policy.discrete:
            for j in range(len(outputs)):
                scratch[j] = outputs[j, lane]
            normaliser = log_normaliser(scratch)
            entropy = 0.0
            for j in range(len(outputs)):
                scratch[j] -= normaliser
                entropy -= math.exp(scratch[j]) * scratch[j]
            log_prob = scratch[int(actions[row, 0])]
        else:
            log_prob = 0.5 * len(outputs) - entropy
            for j in range(len(outputs)):
                log_prob -= 0.5 * ((actions[row, j] - outputs[j, lane]) * scratch[j]) ** 2
        log_ratio = np.float32(log_prob - old[row])
        ratio = math.exp(log_ratio)
        advantage = (advantages[row] - terms.center) * terms.inverse_std
        surrogate = advantage * ratio
        clipped = advantage * min(max(ratio, 1 - clip), 1 + clip)
        log_prob_grad = 0.0 if surrogate > clipped else -surrogate * fraction
        stats[POLICY_LOSS] -= min(surrogate, clipped) * fraction
        stats[ENTROPY_LOSS] -= entropy * fraction
        stats[KL] += (ratio - 1 - log_ratio) * fraction
        stats[CLIPPED] += (abs(ratio - 1) > clip) * fraction
        for j in range(len(outputs)):
            if policy.discrete:
                p = math.exp(scratch[j])
                entropy_grad = ent_coef * fraction * p * (scratch[j] + entropy)
                deltas[j, lane] = log_prob_grad * ((j == actions[row, 0]) - p) + entropy_grad
            else:
                z = (actions[row, j] - outputs[j, lane]) * scratch[j]
                deltas[j, lane] = log_prob_grad * z * scratch[j]
                gradient[j] += log_prob_grad * (z * z - 1)
    for j in range(len(outputs)):
        for lane in range(len(rows), WIDTH):
            deltas[j, lane] = 0


@inner(forceinline=True)
def critic_deltas(policy: Policy, buffer: Buffer, rows: np.ndarray, terms: Terms, stats: np.ndarray) -> None:
    """Differentiate each critic's squared error by its output.

    Args:
        policy: Its critic has just run `forward`, and receives the derivatives in its `deltas`.
        buffer: The rollout.
        rows: The indices of the samples that are in the critic.
        terms: Those of the minibatch.
        stats: These samples' part of the statistics is added to it.
    """
    fraction = terms.fraction
    clip = terms.value_clip
    critic = policy.critic
    objectives = buffer.returns.shape[2]
    out = first_output(critic)
    returns = buffer.returns.reshape(-1)
    old = buffer.values.reshape(-1)
    for k in range(objectives):
        loss = 0.0
        for lane in range(len(rows)):
            at = np.uintp(rows[lane] * objectives + k)
            value = critic.units[out + k, lane]
            limited = abs(value - old[at]) > clip
            error = (old[at] + math.copysign(clip, value - old[at]) if limited else value) - returns[at]
            loss += error * error
            critic.deltas[out + k, lane] = 0.0 if limited else error * (2 * terms.vf_coef * fraction / objectives)
        stats[VALUE_LOSS + k] += loss * fraction
        for lane in range(len(rows), WIDTH):
            critic.deltas[out + k, lane] = 0
