"""PPO's update: clipped losses, backward pass, gradient clipping and Adam. It mirrors `sb3_ext.training.update`."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled.networks import backward, first_output, forward
from sb3_ext.compiled.policy import HALF_LOG_TAU, Buffer, Policy, log_normaliser
from sb3_ext.training import aplr_rule

# Indices into the statistics, which are sums over an update's minibatches.
POLICY_LOSS = 0
ENTROPY_LOSS = 1
KL = 2  # the approximate KL divergence
CLIPPED = 3  # the clip fraction
MEAN_ADVANTAGE = 4
FACTOR = 5  # APLR's
MINIBATCHES = 6  # their number
VALUE_LOSS = 7  # the first objective's; the others follow

_KL_MARGIN = 1.5  # an update stops at this multiple of `target_kl`, as in SB3's PPO
_STD_EPSILON = 1e-8  # added to the advantages' standard deviation, as in SB3's PPO
_NORM_EPSILON = 1e-6  # added to a gradient's norm, as in torch's `clip_grad_norm_`
_TINY = np.float32(1e-30)  # smaller Adam moments become zero, because denormal arithmetic is very slow
_factor = inner()(aplr_rule.factor)


class Settings(NamedTuple):
    """The settings of PPO's update that follow no schedule.

    Attributes:
        batch_size: The samples in a minibatch.
        normalize_advantage: Whether to standardise the advantages of each minibatch.
        ent_coef: The weight of the entropy bonus.
        vf_coef: The weight of the value loss.
        max_grad_norm: The norm to which gradients are clipped.
        separate_clipping: Whether the actor's and the critic's gradients are clipped separately.
        target_kl: PPO's `target_kl`, or infinity if that is off.
        etas: Those of APLR, or empty if it is off.
        beta1: The decay of Adam's first moment.
        beta2: The decay of Adam's second moment.
        eps: The epsilon in Adam's denominator.
    """

    batch_size: int
    normalize_advantage: bool
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    separate_clipping: bool
    target_kl: float
    etas: np.ndarray
    beta1: float
    beta2: float
    eps: float


class Adam(NamedTuple):
    """The optimiser's state. The first three arrays have the layout of the flat parameters.

    Attributes:
        gradient: That of the current minibatch.
        mean: The first moment, which is torch's `exp_avg`.
        square: The second moment, which is torch's `exp_avg_sq`.
        counts: int64 of shape (2,): the Adam steps taken, and the epochs begun.
    """

    gradient: np.ndarray
    mean: np.ndarray
    square: np.ndarray
    counts: np.ndarray


@inner()
def _actor_deltas(
    policy: Policy, buffer: Buffer, rows: np.ndarray, terms: tuple[float, ...], gradient: np.ndarray, stats: np.ndarray
) -> None:
    """Differentiate the clipped surrogate and the entropy by the actor's outputs, for the samples now in the actor.

    The gradient of the log standard deviations is added to `gradient` directly.
    """
    fraction, center, inverse_std, clip, ent_coef = terms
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
        row = rows[lane]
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
        advantage = (advantages[row] - center) * inverse_std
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
        for lane in range(len(rows), deltas.shape[1]):
            deltas[j, lane] = 0


@inner()
def _critic_deltas(
    policy: Policy, buffer: Buffer, rows: np.ndarray, fraction: float, vf_coef: float, clip: float, stats: np.ndarray
) -> None:
    """Differentiate each critic's squared error by its output. `clip` limits the move from the old value."""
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
            critic.deltas[out + k, lane] = 0.0 if limited else error * (2 * vf_coef * fraction / objectives)
        stats[VALUE_LOSS + k] += loss * fraction
        for lane in range(len(rows), critic.deltas.shape[1]):
            critic.deltas[out + k, lane] = 0


@inner(fastmath={"contract", "reassoc"})
def _square_norm(values: np.ndarray) -> np.float32:
    result = np.float32(0)
    for i in range(len(values)):
        result += values[i] * values[i]
    return result


@inner(fastmath={"contract"})
def _adam(params: np.ndarray, adam: Adam, start: int, end: int, settings: Settings, rate: float, norm: float) -> None:
    """One step on a slice of the parameters, whose gradient is first clipped by `norm`."""
    scale = np.float32(min(1.0, settings.max_grad_norm / (norm + _NORM_EPSILON)))
    step_size = np.float32(rate / (1 - settings.beta1 ** adam.counts[0]))
    bias_correction = np.float32((1 - settings.beta2 ** adam.counts[0]) ** -0.5)
    eps = np.float32(settings.eps)
    one_minus_beta1 = np.float32(1 - settings.beta1)
    one_minus_beta2 = np.float32(1 - settings.beta2)
    beta2 = np.float32(settings.beta2)
    values = params[start:end]
    gradient = adam.gradient[start:end]
    mean = adam.mean[start:end]
    square = adam.square[start:end]
    for i in range(len(values)):
        g = gradient[i] * scale
        m = mean[i] + one_minus_beta1 * (g - mean[i])
        v = beta2 * square[i] + one_minus_beta2 * g * g
        m = m if abs(m) > _TINY else np.float32(0)
        v = v if v > _TINY else np.float32(0)
        mean[i] = m
        square[i] = v
        values[i] -= step_size * m / (np.sqrt(v) * bias_correction + eps)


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
    """Run all epochs of one PPO update, from within another kernel.

    Args:
        policy: The networks, whose parameters are updated in place.
        buffer: A finished rollout.
        adam: The optimiser's state, which is updated in place.
        settings: PPO's fixed settings.
        rates: The actor's learning rate, the critic's, the clip range and the value clip range.
        orders: The samples in the order of each epoch, of shape (epochs, samples).
        stats: It receives the sums over the minibatches, at the indices `POLICY_LOSS` and so on.

    Returns:
        False if a gradient is not finite, in which case that step is not taken.
    """
    actor = policy.actor
    critic = policy.critic
    size = buffer.advantages.size
    features = buffer.features.reshape(-1, buffer.features.shape[2])
    advantages = buffer.advantages.reshape(size)
    split = critic.layers[0, 2]  # where the critic's parameters begin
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
            inverse_std = 1.0
            if settings.normalize_advantage and len(batch) > 1:
                for row in batch:
                    variance += (advantages[row] - mean) ** 2
                center = mean
                inverse_std = 1 / (math.sqrt(variance / (len(batch) - 1)) + _STD_EPSILON)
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
                terms = (fraction, center, inverse_std, rates[2], settings.ent_coef)
                _actor_deltas(policy, buffer, rows, terms, adam.gradient, stats)
                backward(actor, policy.params, adam.gradient)
                forward(critic, policy.params)
                _critic_deltas(policy, buffer, rows, fraction, settings.vf_coef, rates[3], stats)
                backward(critic, policy.params, adam.gradient)
            factor = _factor(mean, settings.etas) if len(settings.etas) else 1.0
            stats[MEAN_ADVANTAGE] += mean
            stats[FACTOR] += factor
            stats[MINIBATCHES] += 1
            if stats[KL] - kl_before > _KL_MARGIN * settings.target_kl:
                return True
            actor_square_norm = _square_norm(adam.gradient[:split])
            critic_square_norm = _square_norm(adam.gradient[split:])
            if not math.isfinite(actor_square_norm + critic_square_norm):
                return False
            if not settings.separate_clipping:
                actor_square_norm = critic_square_norm = actor_square_norm + critic_square_norm
            adam.counts[0] += 1
            _adam(policy.params, adam, 0, split, settings, rates[0] * factor, math.sqrt(actor_square_norm))
            _adam(policy.params, adam, split, len(policy.params), settings, rates[1], math.sqrt(critic_square_norm))
    return True
