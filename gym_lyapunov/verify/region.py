"""An inner approximation of the region of attraction of an ideal loop, at the nominal parameters."""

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
from gym_lyapunov.verify.flowpipe import make_propagator
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.parts import goal_of, metric_of
from gym_lyapunov.verify.terminal import ObstacleError, TerminalSet, terminal_set

_UNLIMITED_REACH = 2.5  # in a state's scale: how far a region may extend where that state has no limit
_SAMPLED = 1024  # starts that are drawn within the limits; as many again are drawn nearer to the operating point
_SAMPLED_DECADES = 2  # those are up to this many powers of ten nearer
_CHECKED_STEPS = 8  # the integrator is checked on these first steps of each run, which move fastest
_WORK_PER_INSTRUCTION = 150  # a rough figure, which only chooses the grid
_STEP_OVERHEAD = 20  # in instructions, and as rough
_STEPS_TO_A_PROVED_CELL = 6  # typically
_FEWEST_CELLS = 16  # along each axis
_MOST_CELLS = (1024, 256, 48)  # along each axis, for one, two and three states
_GRID_REACH = 1.25  # times the furthest start that converges
_SAMPLING_FRACTION = 0.1  # of the remaining budget, for simulating the drawn starts
_SIMULATION_FRACTION = 0.4  # of the remaining budget, for simulating the cells' centres
_ONE_CORE = 2  # each cell builds on those before it, so only one core works and its work counts twice
_SPARE_STEPS = 20  # a cell gets twice the steps that its centre needs, plus these
_FINEST_PARTS = {1: (2, 8), 2: (2, 8), 3: (2, 4)}  # along each side of a cell, in two passes, by the number of states
_FIRST_CHUNK = 4  # cells before the first check of the budget
_LARGEST_CHUNK = 256  # the most cells between two checks
_CHUNK_WORK = 1e8  # the next chunk is doubled if one takes less work than this, and otherwise halved


def grow_region(task: Task, controller: Controller, budget: Budget, progress: StageProgress) -> Region:
    """Prove as many cells of a grid of starts as the budget allows.

    The integrator was chosen for the spec's starts. A region extends far beyond those, so it is refined if need be.

    Args:
        task: A task for which `can_have_a_region` holds.
        controller: The controller that closes the loop.
        budget: Is charged for the work.
        progress: Called with the fraction of the cells that the current pass has tried.

    Returns:
        The region. It has no cells if no terminal set is found, or no affordable integrator is accurate.
    """
    note = ""
    refined = False
    while True:
        try:
            loop = NominalLoop(task, controller)
            terminal = terminal_set(loop)
        except ObstacleError:
            why = "No region is grown, because no terminal set was found with the finer integrator that it needs."
            return Region(None, why if refined else "")
        starts = np.vstack([_converging(loop, terminal, budget), task.operating_point.x])
        runs = responses(task, controller, task.case_set.nominal_cases(starts), _CHECKED_STEPS)
        points = np.vstack(list(runs.points()))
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
    """The rows (low, high) of the state limits, with finite stand-ins for those that are missing."""
    around = task.operating_point.x + np.array([[-_UNLIMITED_REACH], [_UNLIMITED_REACH]]) * task.scaling.x
    return np.where(np.isfinite(task.plant.state_limits), task.plant.state_limits, around)


def _arrivals(
    loop: NominalLoop, terminal: TerminalSet, starts: np.ndarray, budget: Budget, fraction: float
) -> np.ndarray:
    """The steps from each start to half the terminal set's radius, or -1, using a fraction of the budget left."""
    own = Budget(fraction * budget.left)
    arrivals = loop.arrivals(starts, terminal.transform, terminal.radius / 2, own)
    budget.spent += own.spent
    return arrivals


def _converging(loop: NominalLoop, terminal: TerminalSet, budget: Budget) -> np.ndarray:
    """The starts that converge in simulation, from a random sample at all distances within the limits."""
    task = loop.task
    n = loop.n
    rng = np.random.default_rng(0)
    shrink = np.r_[np.ones((_SAMPLED, n)), 10 ** rng.uniform(-_SAMPLED_DECADES, 0, (_SAMPLED, n))]
    low, high = _limits(task)
    starts = task.operating_point.x + (rng.uniform(low, high, (2 * _SAMPLED, n)) - task.operating_point.x) * shrink
    return np.asarray(starts[_arrivals(loop, terminal, starts, budget, _SAMPLING_FRACTION) >= 0])


def _cells(
    loop: NominalLoop, terminal: TerminalSet, converging: np.ndarray, budget: Budget, progress: StageProgress
) -> Cells:
    """Prove the cells of a grid around the `converging` starts.

    Cells are taken in the order in which simulation reaches the terminal set, so most end in proved cells within a
    few steps, and a spent budget still leaves a region around the target.
    """
    task = loop.task
    n = loop.n
    usable = loop.size == loop.n
    steps = _STEPS_TO_A_PROVED_CELL if usable else 2 * task.tuning_steps
    work_per_cell = _ONE_CORE * _WORK_PER_INSTRUCTION * (len(loop.sample.tape.code) + _STEP_OVERHEAD) * steps
    side = int(np.clip((budget.left / work_per_cell) ** (1 / n), _FEWEST_CELLS, _MOST_CELLS[n - 1]))
    offsets = np.vstack([converging - task.operating_point.x, task.scaling.x, -task.scaling.x])
    extremes = np.array([offsets.min(axis=0), offsets.max(axis=0)])
    low, high = np.clip(task.operating_point.x + _GRID_REACH * extremes, *_limits(task))
    edges = np.ascontiguousarray(np.linspace(low, high, side + 1).T)
    corners = np.indices((side,) * n).reshape(n, -1).T
    boxes = np.ascontiguousarray(np.stack([edges[np.arange(n), corners + end] for end in (0, 1)], axis=1))
    arrivals = _arrivals(loop, terminal, boxes.mean(axis=1), budget, _SIMULATION_FRACTION)
    order = np.argsort(arrivals, kind="stable")[(arrivals < 0).sum() :]  # without the cells that never arrive

    begin = loop.begin.tape
    goal = goal_of(terminal, terminal.radius)
    propagator = make_propagator(
        loop.sample.tape,
        False,
        task.plant.signal_limits,
        metric_of(terminal, loop.scale),
        n,
        registers=begin.n_registers,
    )
    grid = Grid(edges, np.zeros((side,) * n + (1,) * (3 - n), dtype=bool), usable)
    for finest in _FINEST_PARTS[n]:
        done = 0
        chunk = _FIRST_CHUNK
        while done < len(order) and budget.left:
            cells = order[done : done + chunk]
            propagator.values.counts[WORK] = 0
            prove_cells(propagator, begin, goal, grid, boxes[cells], 2 * arrivals[cells] + _SPARE_STEPS, cells, finest)
            done += chunk
            work = float(propagator.values.counts[WORK])
            chunk = min(2 * chunk, _LARGEST_CHUNK) if work < _CHUNK_WORK else max(1, chunk // 2)
            budget.spent += _ONE_CORE * work
            progress(min(done / len(order), 1.0))
        order = order[~grid.proved.ravel()[order]]
    return Cells.of(edges, grid.proved.reshape((side,) * n))
