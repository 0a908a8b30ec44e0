"""How far each parameter can move before the loop fails."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import Fault, faults
from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.tasks import Task

MOST_PARAMETERS = 8
_MOST_CORNERS = 8
FURTHEST = 4.0  # the factor up to which a parameter is moved
_RUNGS = np.array([1, 1.01, 1.03, 1.1, 1.2, 1.4, 1.7, 2.2, 3, FURTHEST])
_REFINEMENTS, _PARTS = 2, 5  # so a limit is found to a twenty-fifth of the gap between two rungs
_WATCHED_LENGTHS = 8  # many of these runs never come to rest, and to follow each for long would take seconds


@dataclass(frozen=True)
class Edge:
    """The furthest value that works, and how the loop fails beyond it. Without a fault, no further was tried."""

    value: float
    fault: str | None


@dataclass(frozen=True)
class Tolerance:
    """For one parameter, with the others as specified."""

    low: Edge
    high: Edge


def varied_parameters(task: Task) -> list[str]:
    """The uncertain parameters, then the other non-zero numbers that can be traced and that no scenario sets."""
    names = list(task.uncertain)
    for name, value in task.plant.params.items():
        if name not in task.varied and type(value) in (int, float) and value and len(names) < MOST_PARAMETERS:
            try:
                task.plant.equilibrium_equations([name], task.outputs)
            except InputError:  # such as a count of loop passes
                continue
            names.append(name)
    return names


def specified_range(task: Task, name: str) -> tuple[float, float]:
    return task.uncertain.get(name, (float(task.plant.params[name]),) * 2)


@np.errstate(all="ignore")
def tolerances(
    task: Task, controller: Controller, hardest: np.ndarray, weakest: Mapping[str, float] | None = None
) -> dict[str, Tolerance]:
    """Each parameter moves outwards until a case fails. Empty if one fails as specified.

    The cases are the `hardest`, and the first of those at the corners of the uncertain parameters. Of many corners,
    the one with the `weakest` margins is among them.
    """
    names = varied_parameters(task)
    moved = [name for name in names if name not in task.case_layout.stepped][
        :MOST_PARAMETERS
    ]  # a scenario would undo that
    if not moved:
        return {}
    hardest = np.unique(np.vstack([hardest, _at_corners(task, hardest[0], weakest or {})]), axis=0)
    inside = (task.case_set.boxes[:, 0] <= hardest[:, None]) & (hardest[:, None] <= task.case_set.boxes[:, 1])
    rows, boxes = np.nonzero(inside.all(axis=2))
    cases = Cases(hardest[rows], boxes)
    scorer = Scorer.of(task, controller, further=names[len(task.uncertain) :])
    further = [specified_range(task, name)[0] for name in names[len(task.uncertain) :]]
    specified = np.insert(cases.values, [task.plant.n_states + len(task.uncertain)] * len(further), further, axis=1)
    sides = [(name, outward) for name in moved for outward in (-1, 1)]

    def faults_at(chosen: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The gravest fault for each of the chosen sides, at each factor in its row."""
        rows = np.tile(specified, (*factors.shape, 1, 1))
        for own, side, row in zip(rows, chosen, factors, strict=True):
            name, outward = sides[side]
            own[..., task.plant.n_states + names.index(name)] = _moved(task, name, outward, row)[:, None]
        longest = _WATCHED_LENGTHS * task.scored_steps
        outcomes = scorer.run(rows.reshape(-1, rows.shape[-1]), longest=longest, to_rest=True)
        return np.asarray(faults(task, cases, outcomes.regrouped(factors.size)).max(axis=1).reshape(factors.shape))

    found = faults_at(np.arange(len(sides)), np.tile(_RUNGS, (len(sides), 1)))
    if found[:, 0].any():
        return {}
    failing = np.flatnonzero(found.any(axis=1))
    first = (found > 0).argmax(axis=1)
    works = _RUNGS[first - 1]
    fails = _RUNGS[first]
    fault = found[np.arange(len(sides)), first]
    for _ in range(_REFINEMENTS if len(failing) else 0):
        factors = np.linspace(works[failing], fails[failing], _PARTS + 1, axis=1)
        found = np.column_stack([faults_at(failing, factors[:, 1:-1]), fault[failing]])
        rows = np.arange(len(failing))
        first = (found > 0).argmax(axis=1)
        works[failing], fails[failing], fault[failing] = (
            factors[rows, first],
            factors[rows, first + 1],
            found[rows, first],
        )

    edges = [
        Edge(float(_moved(task, name, outward, factor)), Fault(how).words if how else None)
        for (name, outward), factor, how in zip(sides, works, fault, strict=True)
    ]
    return {name: Tolerance(low, high) for name, low, high in zip(moved, edges[::2], edges[1::2], strict=True)}


def _at_corners(task: Task, case: np.ndarray, weakest: Mapping[str, float]) -> np.ndarray:
    """The case that is hardest for the score is often the slow corner, and the one that fails first the fast one."""
    corners = np.array(list(itertools.product(*task.uncertain.values())))
    if len(corners) > _MOST_CORNERS:
        corners = corners[np.random.default_rng(0).choice(len(corners), _MOST_CORNERS, replace=False)]
        corners[0] = [np.clip(weakest.get(name, high), low, high) for name, (low, high) in task.uncertain.items()]
    cases = np.tile(case, (len(corners), 1))
    task.case_layout.split(cases).uncertain[:] = corners
    return cases


def _moved(task: Task, name: str, outward: int, factor: np.ndarray) -> np.ndarray:
    """A range that holds zero moves by its own width. Any other is scaled, so that a mass never becomes negative."""
    low, high = specified_range(task, name)
    end = high if outward > 0 else low
    if low <= 0 <= high:
        return np.asarray(end + outward * (factor - 1) * (high - low))
    return np.asarray(end * factor ** (outward * np.sign(end)))
