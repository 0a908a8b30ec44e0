"""The largest region of starts that can be proved, at the nominal parameters of an ideal loop."""

import numpy as np

from gym_lyapunov.analysis.scoring.responses import responses
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.progress import StageProgress
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.affine import WORK
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.certificate import Cells, Region
from gym_lyapunov.verify.flow import Grid, prove_cells
from gym_lyapunov.verify.flowpipe import make_machine
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.parts import goal_of, metric_of
from gym_lyapunov.verify.terminal import ObstacleError, TerminalSet, terminal_set

_UNLIMITED_REACH = 2.5  # scales: how far a region may go where a state has no limit
_SURVEYED, _SURVEYED_DECADES = 1024, 2  # starts all over the limits, and as many again up to 100 times nearer to rest
_SURVEYED_STEPS = 8  # of the run from each of those, on which the integrator is checked: the violent ones
_WORK_PER_INSTRUCTION, _STEP_OVERHEAD = 150, 20  # rough, and only to choose the grid
_STEPS_TO_A_PROVED_CELL = 6  # typically
_FEWEST_CELLS, _MOST_CELLS = 16, (1024, 256, 48)  # along each axis, for one, two and three states
_GRID_REACH = 1.25  # times the furthest start that converges
_SURVEY_SHARE, _SIMULATION_SHARE = 0.1, 0.4  # of the budget
_ONE_CORE = 2  # each cell builds on those before it, so its work counts twice
_SPARE_STEPS = 20  # a cell gets twice the steps that its centre needs, and these
_FINEST_PARTS = {1: (2, 8), 2: (2, 8), 3: (2, 4)}  # along each side of a cell, in two passes, by the number of states
_FIRST_CHUNK, _LARGEST_CHUNK, _CHUNK_WORK = 4, 256, 1e8  # cells between looks at the budget


def grow_region(task: Task, controller: Controller, budget: Budget, progress: StageProgress) -> Region:
    """The integrator was chosen for the spec's starts. A region reaches far beyond those, and may need a finer one."""
    note = ""
    refined = False
    while True:
        try:
            terminal = terminal_set(loop := NominalLoop(task, controller))
        except ObstacleError:
            why = "No region is grown, because no terminal set was found with the finer integrator that it needs."
            return Region(None, why if refined else "")
        starts = np.vstack([_converging(loop, terminal, budget), task.operating_point.x])
        points = np.vstack(
            list(responses(task, controller, task.case_set.nominal_cases(starts), _SURVEYED_STEPS).points())
        )
        if task.plant.is_accurate_along(points, task.varied):
            break
        try:
            task = task.with_plant(task.plant.refined_along(points, task.varied))
            refined = True
        except InputError:
            return Region(None, "No region is grown, because far from the starts no affordable integrator is accurate.")
    if refined:
        sampling = f"{task.plant.integrator.description} and a grid of {len(task.plant.grid)} points"
        note = f"The region beyond the starts is proved with {sampling}."
    return Region(_cells(loop, terminal, starts, budget, progress), note)


def _limits(task: Task) -> np.ndarray:
    around = task.operating_point.x + np.array([[-_UNLIMITED_REACH], [_UNLIMITED_REACH]]) * task.scaling.x
    return np.where(np.isfinite(task.plant.state_limits), task.plant.state_limits, around)


def _arrivals(loop: NominalLoop, terminal: TerminalSet, starts: np.ndarray, budget: Budget, share: float) -> np.ndarray:
    own = Budget(share * budget.left)
    arrivals = loop.arrivals(starts, terminal.transform, terminal.radius / 2, own)
    budget.spent += own.spent
    return arrivals


def _converging(loop: NominalLoop, terminal: TerminalSet, budget: Budget) -> np.ndarray:
    """The starts that do, in a sample of all sizes within the limits."""
    task = loop.task
    n = loop.n
    rng = np.random.default_rng(0)
    shrink = np.r_[np.ones((_SURVEYED, n)), 10 ** rng.uniform(-_SURVEYED_DECADES, 0, (_SURVEYED, n))]
    low, high = _limits(task)
    starts = task.operating_point.x + (rng.uniform(low, high, (2 * _SURVEYED, n)) - task.operating_point.x) * shrink
    return np.asarray(starts[_arrivals(loop, terminal, starts, budget, _SURVEY_SHARE) >= 0])


def _cells(
    loop: NominalLoop, terminal: TerminalSet, converging: np.ndarray, budget: Budget, progress: StageProgress
) -> Cells:
    """A grid around the `converging` starts.

    Cells are taken in the order in which simulation reaches the terminal set, so most end in proved cells within a
    few steps, and a spent budget still leaves a region around the target.
    """
    task = loop.task
    n = loop.n
    usable = loop.size == loop.n
    steps = _STEPS_TO_A_PROVED_CELL if usable else 2 * task.tuning_steps
    each = _ONE_CORE * _WORK_PER_INSTRUCTION * (len(loop.sample.tape.code) + _STEP_OVERHEAD) * steps
    side = int(np.clip((budget.left / each) ** (1 / n), _FEWEST_CELLS, _MOST_CELLS[n - 1]))
    offsets = np.vstack([converging - task.operating_point.x, task.scaling.x, -task.scaling.x])
    low, high = np.clip(
        task.operating_point.x + _GRID_REACH * np.array([offsets.min(axis=0), offsets.max(axis=0)]), *_limits(task)
    )
    edges = np.ascontiguousarray(np.linspace(low, high, side + 1).T)
    corners = np.indices((side,) * n).reshape(n, -1).T
    boxes = np.ascontiguousarray(np.stack([edges[np.arange(n), corners + end] for end in (0, 1)], axis=1))
    arrivals = _arrivals(loop, terminal, boxes.mean(axis=1), budget, _SIMULATION_SHARE)
    order = np.argsort(arrivals, kind="stable")[(arrivals < 0).sum() :]

    begin = loop.begin.tape
    goal = goal_of(terminal, terminal.radius)
    machine = make_machine(
        loop.sample.tape, False, loop.limits[:, :n], metric_of(terminal, loop.scale), n, registers=begin.n_registers
    )
    grid = Grid(edges, np.zeros((side,) * n + (1,) * (3 - n), dtype=bool), usable)
    for finest in _FINEST_PARTS[n]:
        done = 0
        chunk = _FIRST_CHUNK
        while done < len(order) and budget.left:
            cells = order[done : done + chunk]
            machine.values.counts[WORK] = 0
            prove_cells(machine, begin, goal, grid, boxes[cells], 2 * arrivals[cells] + _SPARE_STEPS, cells, finest)
            done = done + chunk
            work = float(machine.values.counts[WORK])
            chunk = min(2 * chunk, _LARGEST_CHUNK) if work < _CHUNK_WORK else max(1, chunk // 2)
            budget.spent += _ONE_CORE * work
            progress(min(done / len(order), 1.0))
        order = order[~grid.proved.ravel()[order]]
    return Cells.of(edges, grid.proved.reshape((side,) * n))
