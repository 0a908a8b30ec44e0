"""Enclosing the equilibria of a whole box of cases, by Krawczyk's method."""

import numpy as np

from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.affine import SUM_ROUNDING
from gym_lyapunov.verify.zonotope import Zonotope, image

_TRIES = 8  # boxes, each larger than the last
_INFLATION = 1.5  # the size of the next box, relative to the image of the last
_LEAST_HALF_WIDTH = 1e-12  # of each signal's scale
_INDEPENDENT = 1e-9  # the relative singular value below which the pseudo-inverse takes equations as dependent
_ROOM = 128  # the most new symbols in evaluating the operator
_FIRST_INFLATION = (
    2.0  # the size of the first box, relative to the deviation of sampled equilibria from the affine guess
)


class EquilibriumEnclosure:
    """A Krawczyk enclosure of the plant's equilibria over a set of operating conditions.

    Let f(z) = 0 be the equations of equilibrium, and Y an approximate inverse of their Jacobian. If z - Y f(z) maps a
    box into itself, the box contains a zero. The box is centred on an affine function of the conditions.

    Args:
        task: A task whose equilibrium moves with its parameters or set-points.
    """

    def __init__(self, task: Task) -> None:
        case_layout = task.loop_setup.case_layout
        assert case_layout.equilibria is not None
        self._equilibria = case_layout.equilibria
        self._scale = task.scaling.signals
        self._n_varied = len(task.varied)
        self._moved = [task.signals.index(name) for name in case_layout.moved]
        self._equations = case_layout.equilibria.equations

        def krawczyk(signals: Vector, params: Vector, offsets: Vector, inverse: Vector) -> Vector:
            return offsets - inverse.reshape(len(signals), -1) @ self._equations(signals + offsets, params)

        size = len(task.signals)
        self._krawczyk = trace(krawczyk, size, self._n_varied, size, size * self._equations.n_out).tape

    def __call__(self, conditions: Zonotope, first_symbol: int) -> Zonotope | None:
        """Enclose the equilibria.

        Args:
            conditions: The set of the varied parameters, followed by the moved set-points.
            first_symbol: The number of the first new symbol. Each signal gets one, for its error from the affine part.

        Returns:
            The states, outputs and inputs at equilibrium, or None if no enclosure was found.
        """
        guess, deviation = self._affine_guess(conditions)
        if guess is None:
            return None
        free = self._equilibria.free
        scale = self._scale
        size = len(self._scale)
        jacobian = self._equations.jacobian(guess.centre, conditions.centre[: self._n_varied], columns=size)
        jacobian = np.nan_to_num(jacobian) * scale * free
        balance = np.abs(jacobian).max(axis=1) + ~jacobian.any(axis=1)  # 1 for a row of zeros
        inverse = (scale * free)[:, None] * np.linalg.pinv(jacobian / balance[:, None], _INDEPENDENT) / balance
        exact = Zonotope.of(inverse.ravel(), np.zeros((inverse.size, 0)))
        half_widths = free * (_FIRST_INFLATION * deviation + _LEAST_HALF_WIDTH * scale)
        for _ in range(_TRIES):
            offsets = Zonotope.of(np.zeros(size), np.hstack([np.zeros((size, first_symbol)), np.diag(half_widths)]))
            params = conditions.rows(slice(self._n_varied))
            mapped = image(self._krawczyk, Zonotope.stacked(guess, params, offsets, exact), _ROOM)
            if mapped is None:
                return None
            reached = np.abs(mapped.ranges).max(axis=0) * free
            if (reached <= half_widths).all():
                padded = Zonotope.stacked(guess, offsets).generators
                return guess._replace(generators=padded[:size] + padded[size:])
            half_widths = np.maximum(half_widths, _INFLATION * reached * SUM_ROUNDING)
        return None

    def _affine_guess(self, conditions: Zonotope) -> tuple[Zonotope | None, np.ndarray]:
        """Fit the equilibria by central differences along each generator. The fit is None if a solution fails.

        It comes with each signal's largest deviation from the fit, at those points and at two corners.
        """
        count = conditions.generators.shape[1]
        places = np.vstack([np.zeros(count), np.eye(count), -np.eye(count), np.ones(count), -np.ones(count)])
        solved = self._equilibria.solve(conditions.centre + places @ conditions.generators.T)
        signals = solved[:, :-1]
        if not solved[:, -1].all():
            return None, signals[0]
        guess = Zonotope.of(signals[0].copy(), (signals[1 : count + 1] - signals[count + 1 : -2]).T / 2)
        fixed = ~self._equilibria.free
        guess.centre[fixed] = self._equilibria.nominal[fixed]
        guess.generators[fixed] = 0.0
        targets = conditions.rows(slice(self._n_varied, None))
        guess.centre[self._moved] = targets.centre
        guess.generators[self._moved] = targets.generators
        guess.slack[self._moved] = targets.slack
        return guess, np.abs(signals - guess.centre - places @ guess.generators.T).max(axis=0)
