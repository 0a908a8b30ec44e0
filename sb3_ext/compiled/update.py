"""PPO's update: clipped losses, backward pass, gradient clipping and Adam. It mirrors `sb3_ext.training.update`."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled.networks import backward, first_output, forward
from sb3_ext.compiled.policy import HALF_LOG_TAU, Buffer, Policy, log_normaliser
from sb3_ext.training import aplr_rule

POLICY_LOSS, ENTROPY_LOSS, KL, CLIPPED, MEAN_ADVANTAGE, FACTOR, MINIBATCHES, VALUE_LOSS = range(8)
"""Places in the statistics, which are sums over an update's minibatches. Value losses follow, one per objective."""

_TINY = np.float32(1e-30)  # smaller Adam moments become zero, because denormal arithmetic is very slow
_factor = inner()(aplr_rule.factor)


class Settings(NamedTuple):
    batch_size: int
    normalize_advantage: bool
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    separate_clipping: bool
    target_kl: float  # infinite when off
    etas: np.ndarray  # empty when APLR is off
    beta1: float
    beta2: float
    eps: float


class Adam(NamedTuple):
    gradient: np.ndarray
    mean: np.ndarray
    square: np.ndarray
    counts: np.ndarray  # int64: Adam steps, then epochs begun


@inner()
def _actor_slopes(
    policy: Policy, buffer: Buffer, rows: np.ndarray, terms: tuple[float, ...], gradient: np.ndarray, stats: np.ndarray
) -> None:
    """The slopes of the clipped surrogate and of the entropy, for the samples now in the actor."""
    fraction, center, spread, clip, ent_coef = terms
    actor = policy.actor
    size = buffer.advantages.size
    out = first_output(actor)
    outputs = actor.units[out:]
    slopes = actor.slopes[out:]
    actions = buffer.actions.reshape(size, buffer.actions.shape[2])
    old = buffer.log_probs.reshape(size)
    advantages = buffer.advantages.reshape(size)
    notes = actor.single[out:]
    entropy = 0.0
    for j in range(0 if policy.discrete else len(outputs)):
        notes[j] = math.exp(-policy.params[j])
        entropy += policy.params[j] + HALF_LOG_TAU + 0.5
        gradient[j] -= ent_coef * fraction * len(rows)
    for lane in range(len(rows)):
        row = rows[lane]
        if policy.discrete:
            for j in range(len(outputs)):
                notes[j] = outputs[j, lane]
            normaliser = log_normaliser(notes)
            entropy = 0.0
            for j in range(len(outputs)):
                notes[j] -= normaliser
                entropy -= math.exp(notes[j]) * notes[j]
            log_prob = notes[int(actions[row, 0])]
        else:
            log_prob = 0.5 * len(outputs) - entropy
            for j in range(len(outputs)):
                log_prob -= 0.5 * ((actions[row, j] - outputs[j, lane]) * notes[j]) ** 2
        log_ratio = np.float32(log_prob - old[row])
        ratio = math.exp(log_ratio)
        advantage = (advantages[row] - center) * spread
        plain = advantage * ratio
        clipped = advantage * min(max(ratio, 1 - clip), 1 + clip)
        by_log_prob = 0.0 if plain > clipped else -plain * fraction
        stats[POLICY_LOSS] -= min(plain, clipped) * fraction
        stats[ENTROPY_LOSS] -= entropy * fraction
        stats[KL] += (ratio - 1 - log_ratio) * fraction
        stats[CLIPPED] += (abs(ratio - 1) > clip) * fraction
        for j in range(len(outputs)):
            if policy.discrete:
                p = math.exp(notes[j])
                by_entropy = ent_coef * fraction * p * (notes[j] + entropy)
                slopes[j, lane] = by_log_prob * ((j == actions[row, 0]) - p) + by_entropy
            else:
                z = (actions[row, j] - outputs[j, lane]) * notes[j]
                slopes[j, lane] = by_log_prob * z * notes[j]
                gradient[j] += by_log_prob * (z * z - 1)
    for j in range(len(outputs)):
        for lane in range(len(rows), slopes.shape[1]):
            slopes[j, lane] = 0


@inner()
def _critic_slopes(
    policy: Policy, buffer: Buffer, rows: np.ndarray, fraction: float, vf_coef: float, clip: float, stats: np.ndarray
) -> None:
    """The slopes of the squared error of each critic. `clip` limits the move from the old value."""
    critic = policy.critic
    objectives = buffer.returns.shape[2]
    out = first_output(critic)
    returns = buffer.returns.reshape(-1)
    old = buffer.values.reshape(-1)
    for k in range(objectives):
        loss = 0.0
        for lane in range(len(rows)):
            at = rows[lane] * objectives + k
            value = critic.units[out + k, lane]
            limited = abs(value - old[at]) > clip
            error = (old[at] + math.copysign(clip, value - old[at]) if limited else value) - returns[at]
            loss += error * error
            critic.slopes[out + k, lane] = 0.0 if limited else error * (2 * vf_coef * fraction / objectives)
        stats[VALUE_LOSS + k] += loss * fraction
        for lane in range(len(rows), critic.slopes.shape[1]):
            critic.slopes[out + k, lane] = 0


@inner(fastmath={"contract", "reassoc"})
def _square_norm(values: np.ndarray) -> np.float32:
    result = np.float32(0)
    for i in range(len(values)):
        result += values[i] * values[i]
    return result


@inner(fastmath={"contract"})
def _adam(params: np.ndarray, adam: Adam, start: int, end: int, settings: Settings, rate: float, norm: float) -> None:
    """One step on a slice of the parameters, whose gradient is first clipped by `norm`."""
    scale = np.float32(min(1.0, settings.max_grad_norm / (norm + 1e-6)))
    size = np.float32(rate / (1 - settings.beta1 ** adam.counts[0]))
    unbias = np.float32((1 - settings.beta2 ** adam.counts[0]) ** -0.5)
    eps = np.float32(settings.eps)
    new1 = np.float32(1 - settings.beta1)
    new2 = np.float32(1 - settings.beta2)
    keep2 = np.float32(settings.beta2)
    values = params[start:end]
    gradient = adam.gradient[start:end]
    mean = adam.mean[start:end]
    square = adam.square[start:end]
    for i in range(len(values)):
        g = gradient[i] * scale
        m = mean[i] + new1 * (g - mean[i])
        v = keep2 * square[i] + new2 * g * g
        m = m if abs(m) > _TINY else np.float32(0)
        v = v if v > _TINY else np.float32(0)
        mean[i], square[i] = m, v
        values[i] -= size * m / (np.sqrt(v) * unbias + eps)


@inner(inline="always")
def update_inside(
    policy: Policy,
    buffer: Buffer,
    adam: Adam,
    settings: Settings,
    rates: np.ndarray,
    orders: np.ndarray,
    stats: np.ndarray,
) -> bool:
    """All epochs of one update. Gives False, before that step, if a gradient is not finite.

    `rates` holds the policy rate, the value rate and their two clip ranges. Each row of `orders` lists the samples
    of one epoch.
    """
    actor = policy.actor
    critic = policy.critic
    size = buffer.advantages.size
    features = buffer.features.reshape(-1, buffer.features.shape[2])
    advantages = buffer.advantages.reshape(size)
    split = critic.layers[0, 2]
    width = actor.units.shape[1]
    for i in range(len(stats)):
        stats[i] = 0
    for epoch in range(len(orders)):
        adam.counts[1] += 1
        for first in range(0, size, settings.batch_size):
            batch = orders[epoch, first : first + settings.batch_size]
            fraction = 1 / len(batch)
            mean = 0.0
            variance = 0.0
            kl_before = stats[KL]
            for row in batch:
                mean += advantages[row] * fraction
            center = 0.0
            spread = 1.0
            if settings.normalize_advantage and len(batch) > 1:
                for row in batch:
                    variance += (advantages[row] - mean) ** 2
                center = mean
                spread = 1 / (math.sqrt(variance / (len(batch) - 1)) + 1e-8)
            for i in range(len(adam.gradient)):
                adam.gradient[i] = 0
            for at in range(0, len(batch), width):
                rows = batch[at : at + width]
                for i in range(features.shape[1]):
                    for lane in range(len(rows)):
                        critic.units[i, lane] = features[rows[lane], i]
                for i in range(actor.layers[0, 0]):
                    for lane in range(len(rows)):
                        actor.units[i, lane] = critic.units[i, lane]
                forward(actor, policy.params)
                _actor_slopes(
                    policy, buffer, rows, (fraction, center, spread, rates[2], settings.ent_coef), adam.gradient, stats
                )
                backward(actor, policy.params, adam.gradient)
                forward(critic, policy.params)
                _critic_slopes(policy, buffer, rows, fraction, settings.vf_coef, rates[3], stats)
                backward(critic, policy.params, adam.gradient)
            factor = _factor(mean, settings.etas) if len(settings.etas) else 1.0
            stats[MEAN_ADVANTAGE] += mean
            stats[FACTOR] += factor
            stats[MINIBATCHES] += 1
            if stats[KL] - kl_before > 1.5 * settings.target_kl:
                return True
            of_actor = _square_norm(adam.gradient[:split])
            of_critic = _square_norm(adam.gradient[split:])
            if not math.isfinite(of_actor + of_critic):
                return False
            if not settings.separate_clipping:
                of_actor = of_critic = of_actor + of_critic
            adam.counts[0] += 1
            _adam(policy.params, adam, 0, split, settings, rates[0] * factor, math.sqrt(of_actor))
            _adam(policy.params, adam, split, len(policy.params), settings, rates[1], math.sqrt(of_critic))
    return True
