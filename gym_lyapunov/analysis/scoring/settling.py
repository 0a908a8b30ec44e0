"""The settling test. A signal has settled only if it stays in its band, so runs go on until that is clear."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.scoring.run_program import RunProgram
from gym_lyapunov.linear.stability import grows

_STILL = 1e-3  # a run is at rest if, at its present speed, it would need 1,000 times its length to reach a band's edge
_LONGEST_WATCH = 200_000  # samples, or else _WATCHED_LENGTHS times the first run if that is more
_WATCHED_LENGTHS = 16  # times the first run; beyond that, a run goes on only if it still satisfies a settling time
_WATCH_WORK = 3e9  # arithmetic operations for each doubling of the runs; beyond that only the fastest-moving go on
_LATE_WATCH_WORK = 5e8  # the same after _FEWEST_LENGTHS, when all that still moves is a slow mode that the runs share
_FEWEST_WATCHED = 8  # runs that go on, whatever they cost
_FEWEST_LENGTHS = 4  # a run that seems to fail goes on to this many times its first length
_RUN_WORK = 3e6  # or for this many arithmetic operations, if that is longer
_STEADY = 0.25  # a drift gets at least this fraction of the distance that its speed allows, which chatter does not
_PREDICTED_DOUBLINGS = 30  # a billion samples ahead
_MOST_LINEARISED = 64  # states; with a longer dead time, the runs alone decide
_NOTICEABLE = 0.02  # of a signal's scale: a smaller swing is no oscillation, such as the chatter of dry friction
_ONE_WAY = 0.99  # a signal whose net change is this fraction of its range has not turned back
_SECOND_LOOKS = 3  # at a run that was cut short and seems to oscillate
_NOT_DYING = 0.9  # a swing that keeps this fraction from one run's length to the next is lasting


class Watched(NamedTuple):
    """Runs that were continued past the horizon.

    Attributes:
        runs: The state of each simulation at its end.
        lengths: The number of samples that each has lasted.
        leaves: Whether each signal cannot be said to stay in its band, of shape (n_runs, n_objectives).
    """

    runs: np.ndarray
    lengths: np.ndarray
    leaves: np.ndarray


@np.errstate(all="ignore")
def watch(program: RunProgram, runs: np.ndarray, length: int, longest: float) -> Watched:
    """Double the length of each run until it is at rest, exceeds a limit, or has lasted too long.

    A run that seems to fail has an allowance of its own, so that its result does not depend on the size of its batch.
    The runs that seem to stay share a budget.

    Args:
        program: The traced step of the runs.
        runs: The vectors of the runs, which are not changed.
        length: The number of samples that they have lasted so far.
        longest: A run that has lasted this many samples is not doubled again.

    Returns:
        The runs at their ends, and which bands they leave.
    """
    card = program.task.scorecard
    first_length = length
    allowance = max(_FEWEST_LENGTHS * first_length, _RUN_WORK / program.instructions)
    before = runs.copy()
    runs = runs.copy()
    lengths = np.full(len(runs), length)
    moving = np.ones(len(runs), dtype=bool)
    unstable = np.zeros(len(runs), dtype=bool)
    going = np.arange(len(runs))
    while len(going):
        watched = runs[going]
        motion = _relative_motion(program, watched, length)
        moving[going] = motion >= _STILL
        unstable[going] = _unstable(program, watched, motion, unstable[going])
        undecided = (moving | unstable)[going] & _may_go_on(program, watched, length, first_length, longest)
        work = _WATCH_WORK if length < _FEWEST_LENGTHS * first_length else _LATE_WATCH_WORK
        affordable = max(_FEWEST_WATCHED, int(work / length / program.instructions))
        late = moving[going] & _left_lately(program, watched, lengths[going]).any(axis=1)
        guaranteed = undecided & (late | unstable[going]) & (length < allowance)
        others = undecided & ~late & ~guaranteed
        fastest_first = np.argsort(-motion[others], kind="stable")
        going = np.concatenate([going[guaranteed], going[others][fastest_first[:affordable]]])
        before[going] = runs[going]
        runs[going] = program.advance(runs[going], length)
        length *= 2
        lengths[going] = length

    leaves = unstable[:, None] | (moving[:, None] & _left_lately(program, runs, lengths))
    drifting = np.flatnonzero(moving & ~leaves[:, card.settles].all(axis=1))
    if len(drifting) and _is_linearised(program):
        leaves[drifting] |= _drifts_out(program, runs[drifting], before[drifting], lengths[drifting] / 2)
    return Watched(runs, lengths, card.settles & leaves)


@np.errstate(all="ignore")
def oscillating(program: RunProgram, runs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Find the runs that keep oscillating, even if that is within their bands.

    Args:
        program: The traced step of the runs.
        runs: The vectors of the runs, as `watch` left them.
        lengths: The number of samples that each has lasted.

    Returns:
        A boolean for each run. Of a large batch, only those that move fastest are tested.
    """
    window = program.task.scored_steps
    lasting = np.zeros(len(runs), dtype=bool)
    within_limits = program.layout.split(runs).kept[:, 0] == lengths
    motion = np.where(within_limits, _relative_motion(program, runs, window), 0.0)
    affordable = max(_FEWEST_WATCHED, int(_WATCH_WORK / window / program.instructions))
    n_moving = int((motion >= _STILL).sum())
    fastest = np.argsort(-motion, kind="stable")[: min(affordable, n_moving)]
    if len(fastest):
        lasting[fastest] = _keeps_swinging(program, runs[fastest])
    # In a large batch `watch` cannot afford every run, and one that it cut short may still be on its way to rest.
    doubtful = np.flatnonzero(lasting & (lengths < _FEWEST_LENGTHS * window))
    later = runs[doubtful]
    for _ in range(_SECOND_LOOKS):
        if len(doubtful):
            later = program.advance(later, _FEWEST_LENGTHS * window)
            lasting[doubtful] = still = _keeps_swinging(program, later)
            doubtful = doubtful[still]
            later = later[still]
    return lasting


def _keeps_swinging(program: RunProgram, runs: np.ndarray) -> np.ndarray:
    """Compare each run's swings in the next two windows of a run's length. A slow mode that decays is no swing."""
    window = program.task.scored_steps
    later, first_swing, first_move = program.swings(program.smooth(runs), window)
    _, second_swing, second_move = program.swings(later, window)
    one_way = np.abs(first_move + second_move) > _ONE_WAY * (first_swing + second_swing)
    swings = np.where(one_way & (second_swing < first_swing), 0.0, second_swing).max(axis=1)
    return np.asarray((swings > _NOTICEABLE) & (swings > _NOT_DYING * first_swing.max(axis=1)))


def _is_linearised(program: RunProgram) -> bool:
    """A solver's result has no derivative, so the Jacobian of a run that rests on a constraint would be wrong."""
    return len(program.dynamic) <= _MOST_LINEARISED and not program.has_a_solver


def _left_lately(program: RunProgram, runs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each run and objective, whether the signal left its band in the later half of the time since the event."""
    card = program.task.scorecard
    last_exits = np.transpose([tally.total for tally in card.tallies(program.layout.split(runs).tally.T)])
    return np.asarray(card.settles & (last_exits > (lengths - program.events(runs))[:, None] / 2))


def _unstable(program: RunProgram, runs: np.ndarray, motion: np.ndarray, so_far: np.ndarray) -> np.ndarray:
    """A run that was near an unstable equilibrium counts as unstable until it is near a stable one, or stands still."""
    unstable = so_far & (motion != 0)
    nearly_resting = (motion > 0) & (motion < _STILL)
    if nearly_resting.any() and _is_linearised(program):
        unstable[nearly_resting] = grows(program.linearised(runs[nearly_resting]))
    return unstable


def _may_go_on(program: RunProgram, runs: np.ndarray, length: int, first_length: int, longest: float) -> np.ndarray:
    """Which runs may be doubled: those within the limits, and if long, only with a settling time left to lose."""
    card = program.task.scorecard
    run = program.layout.split(runs)
    may = (run.kept[:, 0] == length) & (length < longest)
    if length >= _WATCHED_LENGTHS * first_length:
        may &= card.reachable(run.tally.T)[card.settles].any(axis=0) & (length < _LONGEST_WATCH)
    return np.asarray(may)


def _relative_motion(program: RunProgram, runs: np.ndarray, length: int) -> np.ndarray:
    """How far each run would move in `length` samples at its present speed, over its distance to a band's edge."""
    task = program.task
    scale = np.concatenate([task.scaling.x, task.scaling.u])
    signals = np.concatenate([program.dynamic[: task.plant.n_states], program.layout.places("u")])
    speed = (np.abs(program.advance(runs, 1) - runs)[:, signals] / scale).max(axis=1)
    room = np.ones(len(runs))
    for objective, error in zip(task.objectives.values(), program.errors(runs).T, strict=True):
        if objective.settles:
            own_scale = 1.0 if objective.relative else task.scales[objective.signal]
            room = np.minimum(room, np.abs(objective.band - np.abs(error)) / own_scale)
    return np.asarray(np.nan_to_num(speed * length / room, nan=np.inf))


def _drifts_out(program: RunProgram, runs: np.ndarray, before: np.ndarray, window: np.ndarray) -> np.ndarray:
    """For each run and objective, whether a steady drift leads out of the band, as the linearised loop predicts.

    `before` is where each run was `window` samples ago.
    """
    task = program.task
    following = program.advance(program.smooth(runs), 1)
    speed = np.abs(program.states(following - runs) / task.scaling.x).max(axis=1)
    travel = np.abs(program.states(runs - before) / task.scaling.x).max(axis=1)
    drifts = np.zeros((len(runs), len(task.objectives)), dtype=bool)
    steady = travel >= _STEADY * speed * window
    if not steady.any():
        return drifts
    runs = runs[steady]
    following = following[steady]
    places = np.concatenate([program.dynamic, program.layout.places("u")])
    growth = np.nan_to_num(program.jacobians(runs, places))
    move = (following - runs)[:, places, None]
    bands = np.array([objective.band if objective.settles else np.inf for objective in task.objectives.values()])
    leaves = np.zeros((len(runs), len(bands)), dtype=bool)
    ahead = runs.copy()
    for _ in range(_PREDICTED_DOUBLINGS):
        move = move + growth @ move  # the sum of the moves over twice as many samples
        growth = growth @ growth
        ahead[:, places] = runs[:, places] + move[..., 0]
        leaves |= np.abs(program.errors(ahead)) > bands
    drifts[steady] = leaves
    return drifts
