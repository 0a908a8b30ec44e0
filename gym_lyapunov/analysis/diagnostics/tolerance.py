"""How far each parameter can move before the loop fails."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import Fault, faults
from gym_lyapunov.analysis.scoring.case_samples import Cases, distinct_corners, tuning_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.arrays import thinned
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.tasks import Task

MOST_PARAMETERS = 8  # whose tolerance is found
_MOST_CORNERS = 8  # of the uncertain parameters, at which each is tried
_MOST_CHECKED = 48  # corners of all scenarios, which run at each edge that was found
_MOST_ADDED = 4  # of those that fail there, for the next search
_BRIEF_SEARCHES = 3  # after which one runs all those corners
FURTHEST = 4.0  # the factor up to which a parameter is moved
_FACTORS = np.array([1, 1.01, 1.03, 1.1, 1.2, 1.4, 1.7, 2.2, 3, FURTHEST])  # the factors that are tried first
_PARTS = 5  # into which the gap between a factor that works and one that fails is cut
_REFINEMENTS = 2  # times, so an edge is found to a twenty-fifth of the first gap
_WATCHED_LENGTHS = 8  # many of these runs never come to rest, and to follow each for long would take seconds


@dataclass(frozen=True)
class Edge:
    """One end of the range in which a parameter lets the loop work.

    Attributes:
        value: The furthest value at which it was seen to work.
        fault: How it fails beyond that, as `Fault.words` has it. None if no further value was tried.
    """

    value: float
    fault: str | None


@dataclass(frozen=True)
class Tolerance:
    """The range of one parameter in which the loop works, with the others as specified.

    Attributes:
        low: The lower end.
        high: The upper end.
    """

    low: Edge
    high: Edge


class _Side(NamedTuple):
    """One way to move one parameter: `outward` is -1 below its range, and 1 above it."""

    name: str
    outward: int


class _Reach(NamedTuple):
    """For each side, the largest factor at which the loop works, and the `Fault` beyond it or else 0."""

    factors: np.ndarray
    faults: np.ndarray


def varied_parameters(task: Task) -> list[str]:
    """Choose the parameters whose tolerance may be found.

    Args:
        task: The task whose plant has the parameters.

    Returns:
        The names of the uncertain ones. Other non-zero numbers that can be traced and that no scenario sets follow,
        until there are `MOST_PARAMETERS` in all.
    """
    names = list(task.uncertain)
    for name, value in task.plant.params.items():
        if (
            name not in (*task.varied, *task.delay_parameters)
            and type(value) in (int, float)
            and value
            and len(names) < MOST_PARAMETERS
        ):
            try:
                task.plant.equilibrium_equations([name], task.outputs)
            except InputError:  # such as a count of loop passes
                continue
            names.append(name)
    return names


def specified_range(task: Task, name: str) -> tuple[float, float]:
    """Look up the range that the spec gives a parameter.

    Args:
        task: The task whose plant has the parameters.
        name: The name of the parameter.

    Returns:
        Its low and high ends. Both are its nominal value unless it is uncertain.
    """
    return task.uncertain.get(name, (float(task.plant.params[name]),) * 2)


@np.errstate(all="ignore")
def tolerances(
    task: Task, controller: Controller, hardest: np.ndarray, weakest: Mapping[str, float] | None = None
) -> dict[str, Tolerance]:
    """Move each parameter out of its specified range, either way, until a run fails.

    A run fails if it exceeds a limit, keeps oscillating or never settles within its band. The search runs a few hard
    cases. Another scenario may fail first, so the corners of all run at each edge, and any that fail are searched next.

    Args:
        task: The task whose plant has the parameters.
        controller: The controller that closes the loop.
        hardest: The cases to start with, in rows. The first also runs at the corners of the uncertain parameters.
        weakest: The parameters at which the margins are least. If the corners are sampled, that point is among them.

    Returns:
        The tolerance of each parameter, by its name. It is empty if a run fails at the specified values already.
    """
    names = varied_parameters(task)
    # A scenario would undo the move of one that it sets, and for a dead time there is the delay margin.
    movable = [name for name in names if name not in (*task.case_layout.stepped, *task.delay_parameters)]
    moved = movable[:MOST_PARAMETERS]
    if not moved:
        return {}
    hardest = np.unique(np.vstack([hardest, _at_corners(task, hardest[0], weakest or {})]), axis=0)
    inside = (task.case_set.boxes[:, 0] <= hardest[:, None]) & (hardest[:, None] <= task.case_set.boxes[:, 1])
    rows, boxes = np.nonzero(inside.all(axis=2))
    cases = Cases(hardest[rows], boxes)
    tuning = tuning_cases(task)
    corners = tuning.rows(np.random.default_rng(0).permutation(distinct_corners(task, tuning))[:_MOST_CHECKED])
    sides = [_Side(name, outward) for name in moved for outward in (-1, 1)]
    sweep = _Sweep(task, controller, names)
    reach = _Reach(np.full(len(sides), FURTHEST), np.zeros(len(sides), dtype=int))
    unsure = np.arange(len(sides))
    for number in range(_BRIEF_SEARCHES + 1):
        chosen = [sides[each] for each in unsure]
        if (found := sweep.reach(chosen, cases)) is None:
            return {}
        is_nearer = found.factors <= reach.factors[unsure]
        reach.factors[unsure[is_nearer]] = found.factors[is_nearer]
        reach.faults[unsure[is_nearer]] = found.faults[is_nearer]
        fails = sweep.faults(chosen, reach.factors[unsure, None], corners)[:, 0] > 0
        unsure = unsure[fails.any(axis=1)]
        if not len(unsure):
            break
        failing = [thinned(np.flatnonzero(row), _MOST_ADDED) for row in fails if row.any()]
        cases = corners.rows(np.unique(np.concatenate(failing))) if number + 1 < _BRIEF_SEARCHES else corners
    edges = [
        Edge(float(_moved(task, side, factor)), Fault(how).words if how else None)
        for side, factor, how in zip(sides, *reach, strict=True)
    ]
    return {name: Tolerance(low, high) for name, low, high in zip(moved, edges[::2], edges[1::2], strict=True)}


class _Sweep:
    """Runs of one controller with a parameter moved.

    Args:
        task: The task.
        controller: The controller that closes the loop.
        names: The `varied_parameters`.
    """

    def __init__(self, task: Task, controller: Controller, names: Sequence[str]) -> None:
        self._task = task
        self._names = names
        further = names[len(task.uncertain) :]
        self._further_values = [specified_range(task, name)[0] for name in further]
        self._scorer = Scorer.of(task, controller, further=further)

    def faults(self, sides: Sequence[_Side], factors: np.ndarray, cases: Cases) -> np.ndarray:
        """The `Fault` of each side, at each factor in its row, in each case."""
        task = self._task
        places = [task.plant.n_states + len(task.uncertain)] * len(self._further_values)
        rows = np.tile(np.insert(cases.values, places, self._further_values, axis=1), (*factors.shape, 1, 1))
        for own, side, row in zip(rows, sides, factors, strict=True):
            own[..., task.plant.n_states + self._names.index(side.name)] = _moved(task, side, row)[:, None]
        longest = _WATCHED_LENGTHS * task.scored_steps
        outcomes = self._scorer.run(rows.reshape(-1, rows.shape[-1]), longest=longest, to_rest=True)
        return faults(task, cases, outcomes.regrouped(factors.size)).reshape(*factors.shape, -1)

    def reach(self, sides: Sequence[_Side], cases: Cases) -> _Reach | None:
        """Find each side's edge, on a coarse grid and then on finer ones. None if a case fails as specified."""
        found = self.faults(sides, np.tile(_FACTORS, (len(sides), 1)), cases).max(axis=-1)
        if found[:, 0].any():
            return None
        failing = np.flatnonzero(found.any(axis=1))
        first = (found > 0).argmax(axis=1)
        works = _FACTORS[first - 1]
        fails = _FACTORS[first]
        fault = found[np.arange(len(sides)), first]
        for _ in range(_REFINEMENTS if len(failing) else 0):
            factors = np.linspace(works[failing], fails[failing], _PARTS + 1, axis=1)
            between = self.faults([sides[each] for each in failing.tolist()], factors[:, 1:-1], cases).max(axis=-1)
            found = np.column_stack([between, fault[failing]])
            rows = np.arange(len(failing))
            first = (found > 0).argmax(axis=1)
            works[failing] = factors[rows, first]
            fails[failing] = factors[rows, first + 1]
            fault[failing] = found[rows, first]
        return _Reach(works, fault)


def _at_corners(task: Task, case: np.ndarray, weakest: Mapping[str, float]) -> np.ndarray:
    """Copies of a case at up to 8 corners of the uncertain parameters.

    The case that is hardest for the score is often the slow corner, and the one that fails first the fast one.
    """
    corners = np.array(list(itertools.product(*task.uncertain.values())))
    if len(corners) > _MOST_CORNERS:
        corners = corners[np.random.default_rng(0).choice(len(corners), _MOST_CORNERS, replace=False)]
        corners[0] = [np.clip(weakest.get(name, high), low, high) for name, (low, high) in task.uncertain.items()]
    cases = np.tile(case, (len(corners), 1))
    task.case_layout.split(cases).uncertain[:] = corners
    return cases


def _moved(task: Task, side: _Side, factor: np.ndarray) -> np.ndarray:
    """A parameter's value at a `factor` beyond one end of its range.

    A range that holds zero moves by its own width. Any other is scaled, so that a mass never becomes negative.
    """
    name, outward = side
    low, high = specified_range(task, name)
    end = high if outward > 0 else low
    if low <= 0 <= high:
        return np.asarray(end + outward * (factor - 1) * (high - low))
    return np.asarray(end * factor ** (outward * np.sign(end)))
