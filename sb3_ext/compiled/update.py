"""PPO's update: minibatches, gradient clipping and Adam. It mirrors `sb3_ext.training.update`.

A minibatch is cut into shards by its size alone. The gradient of one network on one shard is a task for one thread, and
the shards are summed in their order, so the result is the same for any number of threads.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled.losses import FACTOR, KL, MEAN_ADVANTAGE, MINIBATCHES, Terms, actor_deltas, critic_deltas
from sb3_ext.compiled.networks import aligned, backward, forward, set_inputs
from sb3_ext.compiled.policy import Buffer, Policy
from sb3_ext.compiled.team import Team, claim_task, claimed_task
from sb3_ext.compiled.tiles import WIDTH
from sb3_ext.training import aplr_rule

# The entries of `Adam.counts`.
ADAM_STEPS = 0  # the steps taken
EPOCHS = 1  # the epochs begun
STATE = 2  # one of the following

# The states of an update.
GOING = 0
STOPPED = 1  # by `target_kl`
BAD_GRADIENT = 2  # a gradient was not finite, and its step was not taken

_ACTOR = 0
_CRITIC = 1
_NETWORKS = 2
_SHARD = 4 * WIDTH  # samples: with fewer, summing the shards' gradients would cost too much of the time
_MOST_SHARDS = 16
_SPACING = 16  # in float64: statistics that different threads write lie in different cache lines
_KL_MARGIN = 1.5  # an update stops at this multiple of `target_kl`, as in SB3's PPO
_STD_EPSILON = 1e-8  # added to the advantages' standard deviation, as in SB3's PPO
_NORM_EPSILON = 1e-6  # added to a gradient's norm, as in torch's `clip_grad_norm_`
_TINY = np.float32(1e-30)  # smaller Adam moments become zero, because denormal arithmetic is very slow
_factor = inner()(aplr_rule.factor)
_relative_advantage = inner()(aplr_rule.relative_advantage)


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
        relative_advantage: Whether APLR's factor is fed the advantage relative to the rollout's.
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
    relative_advantage: bool
    beta1: float
    beta2: float
    eps: float


class Adam(NamedTuple):
    """The optimiser's state and working space, which all threads share.

    Attributes:
        mean: The first moment, which is torch's `exp_avg`, in the layout of the flat parameters.
        square: The second moment, which is torch's `exp_avg_sq`.
        counts: int64, with the entries `ADAM_STEPS`, `EPOCHS` and `STATE`.
        gradients: That of each network on each shard, of shape (2, shards, parameters and room for `backward`).
        shard_stats: The statistics of each network on each shard, of shape (2, shards, at least all statistics).
        square_norms: That of each network's gradient on the minibatch.
    """

    mean: np.ndarray
    square: np.ndarray
    counts: np.ndarray
    gradients: np.ndarray
    shard_stats: np.ndarray
    square_norms: np.ndarray


def make_adam(mean: np.ndarray, square: np.ndarray, batch_size: int, n_stats: int) -> Adam:
    """Allocate the optimiser's working space.

    Args:
        mean: The first moment.
        square: The second moment.
        batch_size: The samples in a minibatch.
        n_stats: The number of statistics.

    Returns:
        The optimiser, which shares the two moments.
    """
    shards = min(math.ceil(batch_size / _SHARD), _MOST_SHARDS)
    columns = (math.ceil(len(mean) / WIDTH) + 1) * WIDTH
    return Adam(
        mean=mean,
        square=square,
        counts=np.zeros(3, dtype=np.int64),
        gradients=aligned(_NETWORKS * shards, columns).reshape(_NETWORKS, shards, columns),
        shard_stats=np.zeros((_NETWORKS, shards, n_stats + _SPACING)),
        square_norms=np.zeros(_NETWORKS, dtype=np.float32),
    )


@inner(fastmath={"contract", "reassoc"})
def _square_norm(values: np.ndarray) -> np.float32:
    result = np.float32(0)
    for i in range(len(values)):
        result += values[i] * values[i]
    return result


@inner(inline="always")
def _span(policy: Policy, network: int) -> tuple[int, int]:
    """Where a network's parameters begin and end. The actor's include the log standard deviations."""
    split = policy.critic.layers[0, 2]
    return (0, split) if network == _ACTOR else (split, len(policy.params))


@inner(fastmath={"contract"}, forceinline=True)
def _adam(policy: Policy, adam: Adam, network: int, settings: Settings, rate: float) -> None:
    """One step on a network's parameters, whose gradient is first clipped."""
    start, end = _span(policy, network)
    square_norm = adam.square_norms[network]
    if not settings.separate_clipping:
        square_norm = adam.square_norms[_ACTOR] + adam.square_norms[_CRITIC]
    scale = np.float32(min(1.0, settings.max_grad_norm / (math.sqrt(square_norm) + _NORM_EPSILON)))
    step_size = np.float32(rate / (1 - settings.beta1 ** adam.counts[ADAM_STEPS]))
    bias_correction = np.float32((1 - settings.beta2 ** adam.counts[ADAM_STEPS]) ** -0.5)
    eps = np.float32(settings.eps)
    one_minus_beta1 = np.float32(1 - settings.beta1)
    one_minus_beta2 = np.float32(1 - settings.beta2)
    beta2 = np.float32(settings.beta2)
    values = policy.params[start:end]
    gradient = adam.gradients[network, 0][start:end]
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


@inner(fastmath={"contract", "reassoc"})
def _mean_and_std(advantages: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Those of some samples. The standard deviation is torch's, with Bessel's correction, and NaN for one sample."""
    mean = 0.0
    for i in range(len(rows)):
        mean += advantages[np.uintp(rows[i])]
    mean /= len(rows)
    squares = 0.0
    for i in range(len(rows)):
        squares += (advantages[np.uintp(rows[i])] - mean) ** 2
    return mean, math.sqrt(squares / (len(rows) - 1))


@inner(forceinline=True)
def _differentiate(policy: Policy, buffer: Buffer, adam: Adam, batch: np.ndarray, terms: Terms, task: int) -> None:
    """Compute the gradient of one network on one shard of a minibatch."""
    shards = adam.gradients.shape[1]
    network, shard = divmod(task, shards)
    net = policy.actor if network == _ACTOR else policy.critic
    features = buffer.features.reshape(-1, buffer.features.shape[2])
    gradient = adam.gradients[network, shard]
    stats = adam.shard_stats[network, shard]
    start, end = _span(policy, network)
    _clear(gradient[start:end])
    _clear(stats)
    tiles = math.ceil(len(batch) / WIDTH)
    for tile in range(shard * tiles // shards, (shard + 1) * tiles // shards):
        rows = batch[tile * WIDTH : (tile + 1) * WIDTH]
        for lane in range(len(rows)):
            set_inputs(net, features, rows[lane], lane)
        forward(net, policy.params)
        if network == _ACTOR:
            actor_deltas(policy, buffer, rows, terms, gradient, stats)
        else:
            critic_deltas(policy, buffer, rows, terms, stats)
        backward(net, policy.params, gradient)


@inner(forceinline=True)
def _clear(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0


@inner(forceinline=True)
def _sum_shards(policy: Policy, adam: Adam, network: int) -> None:
    """Leave a network's whole gradient in the place of its first shard, and find its norm."""
    start, end = _span(policy, network)
    whole = adam.gradients[network, 0][start:end]
    for shard in range(1, adam.gradients.shape[1]):
        part = adam.gradients[network, shard][start:end]
        for i in range(len(whole)):
            whole[i] += part[i]
    adam.square_norms[network] = _square_norm(whole)


@inner(forceinline=True)
def _close_minibatch(adam: Adam, settings: Settings, stats: np.ndarray) -> None:
    """Add the shards' statistics to the update's, and decide whether Adam takes its step."""
    kl_before = stats[KL]
    for network in range(_NETWORKS):
        for shard in range(adam.shard_stats.shape[1]):
            for i in range(len(stats)):
                stats[i] += adam.shard_stats[network, shard, i]
    stats[MINIBATCHES] += 1
    if stats[KL] - kl_before > _KL_MARGIN * settings.target_kl:
        adam.counts[STATE] = STOPPED
    elif not math.isfinite(adam.square_norms[_ACTOR] + adam.square_norms[_CRITIC]):
        adam.counts[STATE] = BAD_GRADIENT
    else:
        adam.counts[ADAM_STEPS] += 1


@inner(inline="always")
def update_inside(
    team: Team,
    policy: Policy,
    buffer: Buffer,
    adam: Adam,
    settings: Settings,
    rates: np.ndarray,
    orders: np.ndarray,
    stats: np.ndarray,
) -> None:
    """Run all epochs of one PPO update, from within another kernel.

    Once the update has stopped, its remaining tasks do nothing, since every thread must pass the same stages.

    Args:
        team: The threads that share the work.
        policy: The networks, whose parameters are updated in place.
        buffer: A finished rollout.
        adam: The optimiser's state, which is updated in place. Its `STATE` then tells how the update ended.
        settings: PPO's fixed settings.
        rates: The actor's learning rate, the critic's, the clip range and the value clip range.
        orders: The samples in the order of each epoch, of shape (epochs, samples).
        stats: It receives the sums over the minibatches, at the indices `POLICY_LOSS` and so on.
    """
    if not len(orders):
        return
    size = buffer.advantages.size
    advantages = buffer.advantages.reshape(size)
    rollout_mean, rollout_std = _mean_and_std(advantages, orders[0])
    while claim_task(team, 1):
        _clear(stats)
        adam.counts[STATE] = GOING
    for epoch in range(len(orders)):
        for first in range(0, size, settings.batch_size):
            batch = orders[epoch, first : first + settings.batch_size]
            mean, std = _mean_and_std(advantages, batch)
            normalises = settings.normalize_advantage and len(batch) > 1
            terms = Terms(
                1 / len(batch),
                mean if normalises else 0.0,
                1 / (std + _STD_EPSILON) if normalises else 1.0,
                rates[2],
                rates[3],
                settings.ent_coef,
                settings.vf_coef,
            )
            judged = mean
            if settings.relative_advantage:
                judged = _relative_advantage(mean, len(batch), rollout_mean, rollout_std)
            factor = _factor(judged, settings.etas) if len(settings.etas) else 1.0

            while claim_task(team, _NETWORKS * adam.gradients.shape[1]):
                task = claimed_task(team)
                if adam.counts[STATE] == GOING:
                    _differentiate(policy, buffer, adam, batch, terms, task)
            while claim_task(team, _NETWORKS):
                network = claimed_task(team)
                if adam.counts[STATE] == GOING:
                    _sum_shards(policy, adam, network)
            while claim_task(team, 1):
                if adam.counts[STATE] == GOING:
                    adam.counts[EPOCHS] += first == 0
                    stats[MEAN_ADVANTAGE] += mean
                    stats[FACTOR] += factor
                    _close_minibatch(adam, settings, stats)
            while claim_task(team, _NETWORKS):
                network = claimed_task(team)
                if adam.counts[STATE] == GOING:
                    _adam(policy, adam, network, settings, rates[0] * factor if network == _ACTOR else rates[1])
