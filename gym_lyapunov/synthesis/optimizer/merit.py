"""The one figure that every controller is tuned to: the spec's score, extended to have a slope everywhere.

It ranks in four tiers. Candidates that have their margins come first, by their score. Below them come those that
lack margins, then those that exceed a limit, and last those that are unstable at an operating point.
"""

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import banded, offsets
from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.analysis.scoring.scorer import Outcomes
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.objectives import ramp
from gym_lyapunov.tasks import Task

LACKING, UNDEFINED, EXCEEDING, UNSTABLE = -4.0, -9.0, -10.0, -20.0  # where the lower tiers lie

WORST_WEIGHT = 0.5  # of the worst smooth satisfaction, which gives the slope between the score's steps
MEAN_WEIGHT = 0.02  # of all objectives' mean, so that those that do not bind are not thrown away
EFFORT_WEIGHT = 0.02  # among equals, the calmer run wins
FINISH_WEIGHT = 0.004  # for each decade by which the run ends nearer to rest, which favours loops that are provable
NEAR_ENOUGH = 1e-5  # in scaled units: ending nearer than this earns no more
MOST_SATISFACTION = 1.2  # room to spare counts up to here
ROOM_WEIGHT, MOST_ROOM = 0.02, 0.5  # among equals, more margin wins, up to this logarithm of the peak's room
SHORTFALL_WEIGHT, LACKING_WEIGHT = 3.0, 0.2  # where margins are lacking, they count for far more than the merit
EDGE_WEIGHT, VISIBLE_DECAY = 0.1, 0.2  # the share of the slowest mode that is gone within a run
HIGHEST_MERIT = 2.0  # no candidate reaches it
SETTLED_BY = 0.85  # of a brief run: a signal that leaves its band later may only be passing through
_OFFSET_SHARE = 0.9  # of its `bad`: room for the cases between the tuned ones
_WORST_FAILURE = 3  # a run that exceeds a limit at once; one that keeps the limits fails by about 2 at most


def merit(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """For each candidate that is stable at rest."""
    score = satisfactions(task, cases, outcomes).min(axis=1)
    smooth = smooth_satisfactions(task, cases, outcomes)
    distance = np.linalg.norm((outcomes.final - task.operating_point.x) / task.scaling.x, axis=-1).max(axis=1)
    reward = score + WORST_WEIGHT * smooth.min(axis=0) + MEAN_WEIGHT * smooth.mean(axis=0)
    cost = EFFORT_WEIGHT * outcomes.effort.mean(axis=1) + FINISH_WEIGHT * np.log10(distance + NEAR_ENOUGH)
    within_limits = np.nan_to_num(reward - cost, nan=UNDEFINED)

    share_exceeding = outcomes.exceeded.mean(axis=1)
    beyond_limits = EXCEEDING - share_exceeding + outcomes.survived.mean(axis=1)  # fewer breaches, and later ones
    return np.where(share_exceeding > 0, beyond_limits, within_limits)


def with_margins(merits: np.ndarray, excess: np.ndarray, failing: np.ndarray) -> np.ndarray:
    """The merits where margins are asked for.

    Args:
        excess: The logarithm of the factor by which each candidate's peaks are too high.
        failing: How badly each of its runs fails under the input and delay errors, or 0.
    """
    shortfall = np.maximum(excess, 0.0)
    if failing.size:
        shortfall = shortfall + (failing.max(axis=1) + failing.mean(axis=1)) / (2 * _WORST_FAILURE)
    lacking = LACKING + LACKING_WEIGHT * np.maximum(merits, LACKING) - SHORTFALL_WEIGHT * shortfall / (1 + shortfall)
    having = merits + ROOM_WEIGHT * np.minimum(-excess, MOST_ROOM)
    return np.select([merits <= UNDEFINED, shortfall > 0], [merits, lacking], having)


def with_decay(merits: np.ndarray, radii: np.ndarray, steps: int) -> np.ndarray:
    """A loop that visibly decays beats one on the very edge of stability, or with an integrator that only creeps."""
    decay = np.clip((1 - radii) * steps / VISIBLE_DECAY, 0.0, 1.0)
    return np.asarray(merits - EDGE_WEIGHT * (1 - decay))


def failing(task: Task, cases: Cases, outcomes: Outcomes, steps: int | None) -> np.ndarray:
    """How badly each run fails, or 0. Runs that last only `steps` must settle well before their end."""
    card = task.scorecard
    misses = []
    tallies = card.tallies(np.moveaxis(outcomes.tally, -1, 0))
    counts = banded(task, cases).T
    for index, (objective, tally) in enumerate(zip(task.objectives.values(), tallies, strict=True)):
        late = np.isinf(outcomes.measures[..., index])
        lateness = np.where(late, 1 - SETTLED_BY, 0.0) if steps is None else tally.total / steps - SETTLED_BY
        width = np.log(np.maximum(tally.note / (objective.band or np.inf), 1.0))
        misses.append(np.where(counts[index] & (lateness > 0), lateness + np.where(late, width / (1 + width), 0), 0))
    too_far = np.log(np.maximum(offsets(task, cases, outcomes) / _OFFSET_SHARE, 1.0))
    misses.append(1 - 1 / (1 + too_far))
    return np.where(outcomes.exceeded, _WORST_FAILURE - outcomes.survived, np.max(misses, axis=0) + outcomes.oscillates)


def unstable_merit(radii: np.ndarray) -> np.ndarray:
    """For candidates with these spectral radii at rest."""
    return np.asarray(UNSTABLE - np.log(np.maximum(radii, 1.0)))


def smooth_satisfactions(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Of shape (objectives, candidates). Below 0 the ramp goes on, ever more gently."""
    tallies = task.scorecard.tallies(np.moveaxis(outcomes.tally, -1, 0))
    rows = []
    for index, (objective, tally) in enumerate(zip(task.objectives.values(), tallies, strict=True)):
        measure = objective.so_far(tally.total, task.steps, task.plant.dt)
        if objective.band is not None:
            never = np.isinf(outcomes.measures[..., index])
            measure = _smooth_settling_time(
                np.asarray(measure), np.asarray(tally.note / objective.band), never, task.plant.dt
            )
        worst = np.where(task.case_set.judged[cases.box, index], measure, 0.0).max(axis=1)
        degree = ramp(worst, objective.good, objective.bad)
        rows.append(np.where(degree < 0, -np.log1p(np.abs(degree)), np.minimum(degree, MOST_SATISFACTION)))
    return np.array(rows)


def _smooth_settling_time(time: np.ndarray, last_miss: np.ndarray, never: np.ndarray, dt: float) -> np.ndarray:
    """A settling time moves in whole samples, so the last error outside the band, in bands, fills in between.

    The narrower that miss, the nearer the time is to one sample less. A run that never settles is stretched by it.
    """
    miss = np.maximum(last_miss, 1.0)
    return np.where(never, time * (1 + np.log(miss)), time - dt / miss)
