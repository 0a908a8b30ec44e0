"""An inner approximation of the region of attraction of an ideal loop, at the nominal parameters."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gym_lyapunov.analysis.scoring.responses import responses
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.progress import StageProgress
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.affine import WORK
from gym_lyapunov.verify.attracted_box import attracted_box
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.flow import Goal, Grid, prove_cells
from gym_lyapunov.verify.flowpipe import make_propagator
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.parts import goal_of, metric_of
from gym_lyapunov.verify.proved_sets import Cells, Region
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
_CELLS_WITH_MEMORY = (1024, 64, 32)  # likewise
_BLOCKS = (16, 8, 4, 2, 1)  # cells along each axis that are tried as one, in turn
_GRID_REACH = 1.25  # times the furthest start that converges
_BOX_FRACTION = 0.25  # of the budget, for the goal of a loop with memory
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
        progress: Called with the fraction that is done.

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
        goal = goal_of(terminal, terminal.radius)
        if loop.size > loop.n:
            with budget.part(_BOX_FRACTION) as own:
                goal = attracted_box(loop, terminal, own)
        starts = np.vstack([_converging(loop, goal, budget), task.operating_point.x])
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
    return Region(_cells(loop, terminal, goal, starts, budget, progress), note)


def _limits(task: Task) -> np.ndarray:
    """The rows (low, high) of the state limits, with finite stand-ins for those that are missing."""
    around = task.operating_point.x + np.array([[-_UNLIMITED_REACH], [_UNLIMITED_REACH]]) * task.scaling.x
    return np.where(np.isfinite(task.plant.state_limits), task.plant.state_limits, around)


def _arrivals(loop: NominalLoop, goal: Goal, starts: np.ndarray, budget: Budget, fraction: float) -> np.ndarray:
    """The steps from each start to half the goal's radius, or -1, using a fraction of the budget left."""
    own = Budget(fraction * budget.left)
    arrivals = loop.arrivals(starts, goal.transform, goal.radius / 2, own)
    budget.spent += own.spent
    return arrivals


def _converging(loop: NominalLoop, goal: Goal, budget: Budget) -> np.ndarray:
    """The starts that converge in simulation, from a random sample at all distances within the limits."""
    task = loop.task
    n = loop.n
    rng = np.random.default_rng(0)
    shrink = np.r_[np.ones((_SAMPLED, n)), 10 ** rng.uniform(-_SAMPLED_DECADES, 0, (_SAMPLED, n))]
    low, high = _limits(task)
    starts = task.operating_point.x + (rng.uniform(low, high, (2 * _SAMPLED, n)) - task.operating_point.x) * shrink
    return np.asarray(starts[_arrivals(loop, goal, starts, budget, _SAMPLING_FRACTION) >= 0])


def _cells(
    loop: NominalLoop,
    terminal: TerminalSet,
    goal: Goal,
    converging: np.ndarray,
    budget: Budget,
    progress: StageProgress,
) -> Cells:
    """Prove the cells of a grid around the `converging` starts.

    Cells are taken in the order in which simulation reaches the goal, so a spent budget still leaves a region around
    the target. Without memory, most then end in proved cells within a few steps. With memory each must go all the way,
    so whole blocks of cells are tried first.
    """
    n = loop.n
    has_memory = loop.size > n
    edges = _edges(loop, converging, budget)
    side = edges.shape[1] - 1
    centres = _boxes(edges).mean(axis=1)
    arrivals = _arrivals(loop, goal, centres, budget, _SIMULATION_FRACTION).reshape((side,) * n)
    begin = loop.begin.tape
    metric = metric_of(terminal, loop.scale)
    limits = loop.task.plant.signal_limits
    propagator = make_propagator(loop.sample.tape, False, limits, metric, n, registers=begin.n_registers)
    proved = np.zeros((side,) * n, dtype=bool)
    passes = [(block, 1) for block in _BLOCKS] if has_memory else []
    for block, finest in [*passes, *((1, parts) for parts in _FINEST_PARTS[n])]:
        done_before = _by_block(proved, block).all(axis=1)
        of_blocks = _by_block(arrivals, block)
        steps = of_blocks.max(axis=1)
        order = np.argsort(steps, kind="stable")
        order = order[np.asarray((of_blocks >= 0).all(axis=1) & ~done_before)[order]]
        shape = (side // block,) * n
        grid = Grid(
            np.ascontiguousarray(edges[:, ::block]), done_before.reshape(shape + (1,) * (3 - n)), not has_memory
        )
        boxes = _boxes(grid.edges)
        chunk = _FIRST_CHUNK
        while len(order) and budget.left:
            cells, order = np.split(order, [chunk])
            propagator.values.counts[WORK] = 0
            prove_cells(propagator, begin, goal, grid, boxes[cells], 2 * steps[cells] + _SPARE_STEPS, cells, finest)
            work = float(propagator.values.counts[WORK])
            chunk = min(2 * chunk, _LARGEST_CHUNK) if work < _CHUNK_WORK else max(1, chunk // 2)
            budget.spent += _ONE_CORE * work
            progress(max(min(budget.spent / budget.total, 1.0), grid.proved.mean()))
        proved |= np.kron(grid.proved.reshape(shape), np.ones((block,) * n, dtype=bool))
    return Cells.of(edges, proved)


def _edges(loop: NominalLoop, converging: np.ndarray, budget: Budget) -> np.ndarray:
    """The cells' boundaries along each state, of shape (n, cells + 1)."""
    task = loop.task
    n = loop.n
    side = _CELLS_WITH_MEMORY[n - 1]
    if loop.size == n:
        work_per_step = _ONE_CORE * _WORK_PER_INSTRUCTION * (len(loop.sample.tape.code) + _STEP_OVERHEAD)
        affordable = budget.left / work_per_step / _STEPS_TO_A_PROVED_CELL
        side = int(np.clip(affordable ** (1 / n), _FEWEST_CELLS, _MOST_CELLS[n - 1]))
    offsets = np.vstack([converging - task.operating_point.x, task.scaling.x, -task.scaling.x])
    extremes = np.array([offsets.min(axis=0), offsets.max(axis=0)])
    low, high = np.clip(task.operating_point.x + _GRID_REACH * extremes, *_limits(task))
    return np.ascontiguousarray(np.linspace(low, high, side + 1).T)


def _boxes(edges: np.ndarray) -> np.ndarray:
    """The rows (low, high) of each cell, of shape (cells, 2, n)."""
    n, n_edges = edges.shape
    corners = np.indices((n_edges - 1,) * n).reshape(n, -1).T
    return np.ascontiguousarray(np.stack([edges[np.arange(n), corners + end] for end in (0, 1)], axis=1))


def _by_block(cells: np.ndarray, block: int) -> np.ndarray:
    """A row for each block of so many cells along each axis, which holds the values of its cells."""
    windows = sliding_window_view(cells, (block,) * cells.ndim)[(slice(None, None, block),) * cells.ndim]
    return windows.reshape(-1, block**cells.ndim)
