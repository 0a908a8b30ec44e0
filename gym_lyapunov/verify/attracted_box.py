"""A box of the loop's states from which every run reaches the terminal set.

The region of a loop without memory grows cell by cell, each ending in cells that are already proved. With memory that
is not possible, since a run passes through a cell with other memory than a start there has. Every cell would have to be
followed all the way to the terminal set, which is small and, with an integrator, slow to reach. This box is nearer.
"""

import numpy as np

from gym_lyapunov.symbolic import trace
from gym_lyapunov.verify.affine import WORK
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.flow import Goal, Grid, prove_cells
from gym_lyapunov.verify.flowpipe import make_propagator
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.parts import goal_of, metric_of
from gym_lyapunov.verify.terminal import TerminalSet

_GROWTHS = (4.0, 1.4)  # the factors on one half-width, in a coarse pass and then a fine one
_MOST_TRIALS = 12  # of each mode in each pass
_MOST_HALVED = 4  # states, up to which a box that fails is tried again in halves
_WORST_CONDITION = 1e4  # of the modes' directions, beyond which the states' own serve
_KEPT = 0.999  # of the box, so that rounding cannot take the goal beyond it


def attracted_box(loop: NominalLoop, terminal: TerminalSet, budget: Budget) -> Goal:
    """Widen a box about the equilibrium along each mode in turn, for as long as its flowpipe arrives.

    Args:
        loop: The nominal loop.
        terminal: Its terminal set.
        budget: Is charged for the flowpipes.

    Returns:
        The box as a goal, or the terminal set if none is proved.
    """
    size = loop.size
    modes = _modes(loop)
    from_modes = trace(lambda amplitudes: terminal.centre + modes @ amplitudes, size).tape
    limits = loop.task.plant.signal_limits
    metric = metric_of(terminal, loop.scale)
    propagator = make_propagator(loop.sample.tape, False, limits, metric, size, registers=from_modes.n_registers)
    goal = goal_of(terminal, terminal.radius)
    outcome = Grid(np.zeros((1, 2)), np.zeros((1, 1, 1), dtype=bool), False)

    def arrives(half_widths: np.ndarray) -> bool:
        box = np.outer([-1, 1], half_widths)
        low, high = terminal.centre + box @ np.abs(modes).T
        if not budget.left or (low < loop.limits[0]).any() or (high > loop.limits[1]).any():
            return False
        propagator.values.counts[WORK] = 0
        steps = np.array([loop.step_limit])
        the_only_cell = np.array([0])
        finest = 2 if size <= _MOST_HALVED else 1
        prove_cells(propagator, from_modes, goal, outcome, box[None], steps, the_only_cell, finest)
        budget.spent += float(propagator.values.counts[WORK])
        return bool(outcome.proved.all())

    half_widths = terminal.radius / np.linalg.norm(terminal.transform @ modes, axis=0) / size
    if not arrives(half_widths):
        return goal
    for growth in _GROWTHS:
        growing = list(range(size))
        for _ in range(_MOST_TRIALS):
            for mode in list(growing):
                wider = half_widths * np.where(np.arange(size) == mode, growth, 1)
                if arrives(wider):
                    half_widths = wider
                else:
                    growing.remove(mode)
    return Goal(terminal.centre, np.zeros((size, 0)), np.linalg.inv(modes) / half_widths[:, None], _KEPT, False)


def _modes(loop: NominalLoop) -> np.ndarray:
    """A column for the direction of each real mode, and two for each pair. A slow one's can reach far by itself."""
    poles, vectors = np.linalg.eig(loop.linear)
    real = np.where(poles.imag < 0, vectors.imag, vectors.real)
    return np.asarray(loop.scale[:, None] * (real if np.linalg.cond(real) < _WORST_CONDITION else np.eye(loop.size)))
