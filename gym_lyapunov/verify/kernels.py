"""Loading all of the verifier's kernels at once."""

import numpy as np

from gym_lyapunov.symbolic import trace
from gym_lyapunov.verify import region, verifier  # noqa: F401  (so that they are loaded too)
from gym_lyapunov.verify.flow import Grid, follow, prove_cells
from gym_lyapunov.verify.flowpipe import NO_GOAL, Metric, make_propagator
from gym_lyapunov.verify.forms import evaluate, make_forms
from gym_lyapunov.verify.zonotope import Zonotope, image


def load_kernels() -> None:
    """Compile each of the verifier's kernels, or load it from the disk cache.

    Each is called once on a trivial problem whose arguments have the types of the real calls.
    """
    tape = trace(lambda x: (x, x, x), 1).tape
    box = np.array([[-1.0], [1.0]])
    none = np.zeros(0, dtype=np.int64)
    evaluate(tape, make_forms(tape.n_registers, 1, 1), np.zeros(1), np.ones((1, 1)), box)
    image(tape, Zonotope.box(box), 0)
    propagator = make_propagator(tape, False, box, Metric(np.eye(1), np.eye(1), np.ones(1)), 1)
    follow(propagator, NO_GOAL, 0, np.zeros((0, 0, 2)))
    grid = Grid(box.T.copy(), np.zeros((1, 1, 1), dtype=bool), True)
    prove_cells(propagator, tape, NO_GOAL, grid, np.zeros((0, 2, 1)), none, none, 1)
