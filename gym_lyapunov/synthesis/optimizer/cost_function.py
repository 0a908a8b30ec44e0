"""The tuner's cost function. Every controller is tuned to it, so that the comparison is fair.

The cost is the negative of the *merit*, which is the spec's score, smoothed and extended below 0. Each `Tier` has its
own range of merits, so no gain in score makes up for lacking margins, exceeding a limit or being unstable.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import banded, offsets
from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.analysis.scoring.scorer import Outcomes
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.objectives import ramp
from gym_lyapunov.tasks import Task

# Where the lower tiers lie.
_LACKING_MARGINS = -4.0
_UNDEFINED = -9.0  # a run that keeps the limits, but whose measures are not numbers
_EXCEEDING = -10.0
_UNSTABLE = -20.0
HIGHEST_MERIT = 2.0  # no candidate reaches it

# The terms beside the score.
_WORST_WEIGHT = 0.5  # of the worst smooth satisfaction, which gives the slope between the score's steps
_MEAN_WEIGHT = 0.02  # of all objectives' mean, so that those that do not bind are not thrown away
_MOST_SATISFACTION = 1.2  # room to spare counts up to here
_EFFORT_WEIGHT = 0.02  # among equals, the calmer run wins
_FINISH_WEIGHT = 0.004  # for each decade by which the run ends nearer to rest, which favours loops that are provable
_NEAR_ENOUGH = 1e-5  # in scaled units: ending nearer than this earns no more
_ROOM_WEIGHT = 0.02  # among equals, more margin wins
_MOST_ROOM = 0.5  # up to this logarithm of the factor by which the peaks could rise

# Where margins are lacking, they count for far more than the performance.
_SHORTFALL_WEIGHT = 3.0
_PERFORMANCE_WEIGHT = 0.2

_SETTLED_BY = 0.85  # of a brief run: a signal that leaves its band later may only be passing through
_OFFSET_FRACTION = 0.9  # of its `bad`: room for the cases between the tuned ones
_WORST_FAILURE = 3  # a run that exceeds a limit at once; one that keeps the limits fails by about 2 at most


class Tier(IntEnum):
    """The gravest thing that is wrong with a candidate. A higher tier is better."""

    UNSTABLE = 0
    EXCEEDS_A_LIMIT = 1
    LACKS_MARGINS = 2
    SCORES_ZERO = 3
    WORKS = 4


class Merit(NamedTuple):
    """How good one candidate is.

    Attributes:
        value: What the tuner maximises.
        tier: The gravest thing that is wrong with it.
        score: The spec's score on the same cases, from 0 to 1.
    """

    value: float
    tier: Tier
    score: float


def performance_merits(
    task: Task, cases: Cases, outcomes: Outcomes, n_spared: int = 0, effort_weights: np.ndarray | None = None
) -> np.ndarray:
    """The merits of stable candidates, before their margins count.

    Args:
        task: The task.
        cases: Those that were run.
        outcomes: Of each candidate in each case.
        n_spared: The number of further cases that were not run. They count as perfect, which gives an upper bound.
        effort_weights: What each case counts in the mean effort. By default they all count alike.

    Returns:
        An array of shape (candidates,).
    """
    score = satisfactions(task, cases, outcomes).min(axis=1)
    smooth = _smooth_satisfactions(task, cases, outcomes)
    distance = np.linalg.norm((outcomes.final - task.operating_point.x) / task.scaling.x, axis=-1).max(axis=1)
    reward = score + _WORST_WEIGHT * smooth.min(axis=0) + _MEAN_WEIGHT * smooth.mean(axis=0)
    n_cases = len(cases.box) + n_spared
    effort = outcomes.effort.sum(axis=1) / n_cases if effort_weights is None else outcomes.effort @ effort_weights
    cost = _EFFORT_WEIGHT * effort + _FINISH_WEIGHT * np.log10(distance + _NEAR_ENOUGH)
    within_limits = np.nan_to_num(reward - cost, nan=_UNDEFINED)
    fraction_exceeding = outcomes.exceeded.sum(axis=1) / n_cases
    survived = (outcomes.survived.sum(axis=1) + n_spared) / n_cases
    beyond_limits = _EXCEEDING - fraction_exceeding + survived  # fewer breaches, and later ones
    return np.where(fraction_exceeding > 0, beyond_limits, within_limits)


def margin_shortfalls(excess: np.ndarray, failing: np.ndarray) -> np.ndarray:
    """How far candidates are from having their margins.

    Args:
        excess: The logarithm of the factor by which each one's sensitivity peaks are too high.
        failing: The `run_failures` under the input and delay errors, of shape (candidates, runs).

    Returns:
        An array of shape (candidates,), which is 0 for those that have them.
    """
    shortfalls = np.maximum(excess, 0.0)
    if failing.size:
        shortfalls = shortfalls + (failing.max(axis=1) + failing.mean(axis=1)) / (2 * _WORST_FAILURE)
    return np.asarray(shortfalls)


def with_margins(merits: np.ndarray, excess: np.ndarray, shortfalls: np.ndarray) -> np.ndarray:
    """The merits where margins are asked for.

    Args:
        merits: The `performance_merits`.
        excess: The logarithm of the factor by which each candidate's sensitivity peaks are too high.
        shortfalls: The `margin_shortfalls`.

    Returns:
        An array of shape (candidates,).
    """
    performance = _PERFORMANCE_WEIGHT * np.maximum(merits, _LACKING_MARGINS)
    lacking = _LACKING_MARGINS + performance - _SHORTFALL_WEIGHT * shortfalls / (1 + shortfalls)
    having = merits + _ROOM_WEIGHT * np.minimum(-excess, _MOST_ROOM)
    return np.select([merits <= _UNDEFINED, shortfalls > 0], [merits, lacking], having)


def unstable_merits(radii: np.ndarray) -> np.ndarray:
    """The merits of candidates that are unstable at an operating point.

    Args:
        radii: Each one's largest spectral radius.

    Returns:
        An array of the same shape, which is higher for those that are nearer to being stable.
    """
    return np.asarray(_UNSTABLE - np.log(np.maximum(radii, 1.0)))


def run_failures(task: Task, cases: Cases, outcomes: Outcomes, steps: int | None) -> np.ndarray:
    """How badly runs fail to keep their limits, reach their bands and end without a bad offset.

    Args:
        task: The task.
        cases: Those that were run.
        outcomes: Of each candidate in each case.
        steps: The length of the runs, which must then settle well before their end. None for runs that were
            followed until they came to rest.

    Returns:
        An array of shape (candidates, cases), which is 0 for a run that works.
    """
    tallies = task.scorecard.tallies(np.moveaxis(outcomes.tally, -1, 0))
    must_settle = banded(task, cases).T
    misses = []
    for index, (objective, tally) in enumerate(zip(task.objectives.values(), tallies, strict=True)):
        never = np.isinf(outcomes.measures[..., index])
        lateness = (
            np.where(never, 1 - _SETTLED_BY, 0.0)
            if steps is None
            else tally.total / np.maximum(steps - outcomes.event, 1) - _SETTLED_BY
        )
        last_miss = np.log(np.maximum(tally.note / (objective.band or np.inf), 1.0))
        miss = lateness + np.where(never, last_miss / (1 + last_miss), 0)
        misses.append(np.where(must_settle[index] & (lateness > 0), miss, 0))
    too_far = np.log(np.maximum(offsets(task, cases, outcomes) / _OFFSET_FRACTION, 1.0))
    misses.append(1 - 1 / (1 + too_far))
    return np.where(outcomes.exceeded, _WORST_FAILURE - outcomes.survived, np.max(misses, axis=0) + outcomes.oscillates)


def _smooth_satisfactions(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Of shape (objectives, candidates). Below 0 the ramp goes on, ever more gently."""
    tallies = task.scorecard.tallies(np.moveaxis(outcomes.tally, -1, 0))
    rows = []
    for index, (objective, tally) in enumerate(zip(task.objectives.values(), tallies, strict=True)):
        measure = objective.so_far(tally.total, task.steps, task.plant.dt)
        never = np.isinf(outcomes.measures[..., index])
        if objective.rise is not None:  # a rise that has not begun has counted no time
            measure = np.where(never, task.horizon, measure)
        if objective.settles and objective.band is not None:
            last_miss = np.asarray(tally.note / objective.band)
            measure = _smooth_settling_time(np.asarray(measure), last_miss, never, task.plant.dt)
        worst = np.where(task.case_set.judged[cases.box, index], measure, objective.least).max(axis=1)
        degree = ramp(worst, objective.good, objective.bad)
        rows.append(np.where(degree < 0, -np.log1p(np.abs(degree)), np.minimum(degree, _MOST_SATISFACTION)))
    return np.array(rows)


def _smooth_settling_time(time: np.ndarray, last_miss: np.ndarray, never: np.ndarray, dt: float) -> np.ndarray:
    """A settling time moves in whole samples, so this interpolates between them.

    `last_miss` is the last error outside the band, divided by the band. As it falls to 1, the time falls by one sample.
    For a run that never settles, the time grows with it.
    """
    miss = np.maximum(last_miss, 1.0)
    return np.where(never, time * (1 + np.log(miss)), time - dt / miss)
