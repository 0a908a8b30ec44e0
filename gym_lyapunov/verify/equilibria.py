"""Approximate equilibria of the closed loop, and a metric in which it contracts. Both only guide a proof."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gym_lyapunov.linear.stability import KINK_OFFSET, spectral_radius
from gym_lyapunov.loop import ClosedLoop
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.flowpipe import Metric
from gym_lyapunov.verify.program import FlowProgram
from gym_lyapunov.verify.terminal import lyapunov_factor
from gym_lyapunov.verify.zonotope import Zonotope

_NEWTON_STEPS = 12
_TOLERANCE = 1e-10  # of a state's scale: Newton's method stops once a step of the loop moves no state further
_DECAY_FRACTION = 0.5  # a metric is made for a contraction rate this far from the spectral radius towards 1


def metric_for(linear: np.ndarray, scale: np.ndarray) -> Metric:
    """Find a norm in which a linearised loop contracts, from a Lyapunov equation.

    Args:
        linear: The loop's Jacobian in scaled units, of shape (n, n).
        scale: The size of each state's unit, of shape (n,).

    Returns:
        The metric. It only scales the states if the loop is not stable, or if the equation cannot be solved.
    """
    radius = float(spectral_radius(linear))
    upper = np.eye(len(scale))
    if radius < 1:
        with suppress(np.linalg.LinAlgError):
            upper = lyapunov_factor(linear, radius, _DECAY_FRACTION)
    return Metric(upper / scale, scale[:, None] * np.linalg.inv(upper), scale)


class LoopEquilibrium(NamedTuple):
    """The equilibrium of the loop without quantisation, as an affine function of a part's symbols.

    Attributes:
        centre: The equilibrium at the middle of the part, of shape (n,).
        generators: How it moves with each symbol, of shape (n, axes).
        radius: The spectral radius of the loop at the centre.
        metric: A norm in which the loop contracts there.
    """

    centre: np.ndarray
    generators: np.ndarray
    radius: float
    metric: Metric

    @property
    def slowest(self) -> float:
        """The time constant of the slowest mode, in samples."""
        return 1 / (1 - self.radius)

    def spread(self, states: Zonotope) -> np.ndarray:
        """Express a set's deviation from this equilibrium in the metric's coordinates.

        Args:
            states: A set of the loop's states, whose first symbols are the part's.

        Returns:
            The generators, as columns, of a zonotope about the origin that contains the deviation.
        """
        count = self.generators.shape[1]
        own = [
            states.centre - self.centre,
            states.generators[:, :count] - self.generators,
            states.generators[:, count:],
        ]
        return np.asarray(self.metric.transform @ np.column_stack([*own, np.diag(states.slack)]))

    def distance(self, states: Zonotope) -> float:
        """Measure how far a set extends from this equilibrium.

        Args:
            states: A set of the loop's states, whose first symbols are the part's.

        Returns:
            The norm of the half-widths of the box around `spread`.
        """
        return float(np.linalg.norm(np.abs(self.spread(states)).sum(axis=1)))


class LoopEquilibria:
    """Finds the closed loop's equilibrium for any part of a box of cases, by Newton's method.

    Args:
        task: The task that the cases belong to.
        loop: Its closed loop without noise.
        scale: The typical size of each of the loop's dynamic states.
    """

    def __init__(self, task: Task, loop: ClosedLoop, scale: np.ndarray) -> None:
        self._places = loop.dynamic
        self._scale = scale
        case_layout = loop.process.case_layout
        n = task.plant.n_states

        def at_equilibrium(case: Vector) -> Vector:
            resolved = case_layout.resolve(case)
            targets = resolved.targets
            signals = (
                task.nominal_signals
                if case_layout.equilibria is None
                else case_layout.equilibria(resolved.after, targets)
            )
            return loop.at_equilibrium(signals[:n], signals[-task.plant.n_inputs :], resolved.after, targets)

        self._at_equilibrium = trace(at_equilibrium, case_layout.size)
        self._step = trace(lambda state: loop.step(state)[0], loop.layout.size)

    @np.errstate(all="ignore")
    def __call__(self, program: FlowProgram, part: np.ndarray) -> LoopEquilibrium | None:
        """Find the equilibrium in which a part's runs should end.

        Args:
            program: The program of the part's box.
            part: The rows (low, high) on the program's axes.

        Returns:
            The equilibrium, or None if the loop is not stable there or Newton's method breaks down.
        """
        count = part.shape[1]
        places = self._places
        scale = self._scale
        moves = np.diag(np.ptp(part, axis=0) / 2 * program.persistent)
        states = self._at_equilibrium(program.case(part.mean(axis=0) + np.vstack([np.zeros(count), moves, -moves])))
        try:
            for _ in range(_NEWTON_STEPS):
                aside = states.copy()
                aside[:, places] += KINK_OFFSET * scale
                linear = self._step.jacobian_among(places, aside) * scale / scale[:, None]
                residual = (self._step(states) - states)[:, places] / scale
                if np.abs(residual).max() < _TOLERANCE:
                    break
                states[:, places] += np.linalg.solve(np.eye(len(scale)) - linear, residual[..., None])[..., 0] * scale
            radius = float(spectral_radius(linear[0]))
        except np.linalg.LinAlgError:
            return None
        if not radius < 1:
            return None
        equilibria = states[:, places]
        generators = np.ascontiguousarray((equilibria[1 : count + 1] - equilibria[count + 1 :]).T / 2)
        return LoopEquilibrium(equilibria[0].copy(), generators, radius, metric_for(linear[0], scale))
