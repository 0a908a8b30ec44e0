"""SB3's `VecNormalize` inside a kernel."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner


class Moments(NamedTuple):
    """Running means and variances, as SB3's `RunningMeanStd` has them.

    Attributes:
        mean: Of shape (n,).
        variance: Of shape (n,).
        samples: The number of samples so far, of shape (1,).
        scale: The reciprocal of each standard deviation, with `VecNormalize`'s epsilon. Of shape (n,).
        batch: Room for a batch's means and variances, of shape (2, n).
        clip: The bound on a normalised value.
        applies: Whether values are normalised.
        learns: Whether the moments are updated.
    """

    mean: np.ndarray
    variance: np.ndarray
    samples: np.ndarray
    scale: np.ndarray
    batch: np.ndarray
    clip: float
    applies: bool
    learns: bool


class RunningNormaliser(NamedTuple):
    """The state of a `VecNormalize`. Without one, its moments neither apply nor learn.

    Attributes:
        observations: The moments of the observations.
        rewards: Those of the discounted returns, by which rewards are scaled.
        returns: The discounted return of each env so far, of shape (envs, 1).
        gamma: The discount of those returns.
        epsilon: What is added to each variance.
    """

    observations: Moments
    rewards: Moments
    returns: np.ndarray
    gamma: float
    epsilon: float


@inner()
def learn_moments(moments: Moments, samples: np.ndarray, epsilon: float) -> None:
    """Merge a batch into running moments, by the formula of Chan, Golub and LeVeque.

    Args:
        moments: They are updated in place.
        samples: Of shape (samples, n).
        epsilon: What is added to each variance for its `scale`.
    """
    size, n = samples.shape
    mean = moments.batch[0]
    squares = moments.batch[1]
    for i in range(n):
        mean[i] = 0.0
        squares[i] = 0.0
    for row in range(size):
        for i in range(n):
            mean[i] += samples[row, i]
    for i in range(n):
        mean[i] /= size
    for row in range(size):
        for i in range(n):
            squares[i] += (samples[row, i] - mean[i]) ** 2
    before = moments.samples[0]
    after = before + size
    for i in range(n):
        shift = mean[i] - moments.mean[i]
        moments.mean[i] += shift * size / after
        moments.variance[i] = (moments.variance[i] * before + squares[i] + shift**2 * before * size / after) / after
        moments.scale[i] = 1 / math.sqrt(moments.variance[i] + epsilon)
    moments.samples[0] = after


@inner(forceinline=True)
def observe(moments: Moments, observation: np.ndarray, features: np.ndarray) -> None:
    """Turn an observation into the networks' inputs.

    Args:
        moments: Those of the observations.
        observation: Of shape (n,).
        features: It receives the observation, normalised if the moments apply.
    """
    if not moments.applies:
        for i in range(len(observation)):
            features[i] = observation[i]
        return
    for i in range(len(observation)):
        features[i] = min(max((observation[i] - moments.mean[i]) * moments.scale[i], -moments.clip), moments.clip)


@inner(forceinline=True)
def scale_rewards(normaliser: RunningNormaliser, paid: np.ndarray, rewards: np.ndarray) -> None:
    """Take in one step's rewards, and scale those that are learned from.

    Args:
        normaliser: It is updated in place. The caller zeroes the return of an episode that has ended.
        paid: Each env's scalar reward, of shape (envs,).
        rewards: Of shape (envs, objectives). They are changed in place.
    """
    moments = normaliser.rewards
    if moments.learns:
        for env in range(len(paid)):
            normaliser.returns[env, 0] = normaliser.returns[env, 0] * normaliser.gamma + paid[env]
        learn_moments(moments, normaliser.returns, normaliser.epsilon)
    if moments.applies:
        for env in range(len(rewards)):
            for k in range(rewards.shape[1]):
                rewards[env, k] = min(max(rewards[env, k] * moments.scale[0], -moments.clip), moments.clip)
