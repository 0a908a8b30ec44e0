"""Enclosing the equilibria of a whole box of cases, by Krawczyk's method."""

import numpy as np

from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.affine import SUMMING
from gym_lyapunov.verify.zonotope import Zonotope, image

_TRIES = 8
_INFLATION = 1.5
_LEAST_ROOM = 1e-12  # of each signal's scale
_INDEPENDENT = 1e-9
_ROOM = 128  # symbols
_SEEN = 2.0  # times the distance from the line at which the cases' own solver is seen to land


class EquilibriumEnclosure:
    """With Y the inverse of the drift's slopes, z - Y drift(z) must map a set into itself. It then holds a zero."""

    def __init__(self, task: Task) -> None:
        case_layout = task.loop_setup.case_layout
        assert case_layout.equilibria is not None
        self._rests = case_layout.equilibria
        self._scale = task.scaling.signals
        self._n_varied = len(task.varied)
        self._moved = [task.signals.index(name) for name in case_layout.moved]
        self._drift = case_layout.equilibria.equations

        def newton(signals: Vector, params: Vector, offsets: Vector, inverse: Vector) -> Vector:
            return offsets - inverse.reshape(len(signals), -1) @ self._drift(signals + offsets, params)

        size = len(task.signals)
        self._newton = trace(newton, size, self._n_varied, size, size * self._drift.n_out).tape

    def __call__(self, causes: Zonotope, first_symbol: int) -> Zonotope | None:
        """For (varied parameters, moved targets). What a line misses gets new symbols, numbered from this one."""
        line, seen = self._line(causes)
        if line is None:
            return None
        free = self._rests.free
        scale = self._scale
        size = len(self._scale)
        slopes = (
            np.nan_to_num(self._drift.jacobian(line.centre, causes.centre[: self._n_varied], columns=size))
            * scale
            * free
        )
        balance = np.abs(slopes).max(axis=1) + ~slopes.any(axis=1)
        inverse = (scale * free)[:, None] * np.linalg.pinv(slopes / balance[:, None], _INDEPENDENT) / balance
        exact = Zonotope.of(inverse.ravel(), np.zeros((inverse.size, 0)))
        room = free * (_SEEN * seen + _LEAST_ROOM * scale)
        for _ in range(_TRIES):
            offsets = Zonotope.of(np.zeros(size), np.hstack([np.zeros((size, first_symbol)), np.diag(room)]))
            mapped = image(
                self._newton, Zonotope.stacked(line, causes.rows(slice(self._n_varied)), offsets, exact), _ROOM
            )
            if mapped is None:
                return None
            reached = np.abs(mapped.ranges).max(axis=0) * free
            if (reached <= room).all():
                padded = Zonotope.stacked(line, offsets).slopes
                return line._replace(slopes=padded[:size] + padded[size:])
            room = np.maximum(room, _INFLATION * reached * SUMMING)
        return None

    def _line(self, causes: Zonotope) -> tuple[Zonotope | None, np.ndarray]:
        """Through the solutions at the ends of each symbol, and how far those and two corners lie from it."""
        count = causes.slopes.shape[1]
        places = np.vstack([np.zeros(count), np.eye(count), -np.eye(count), np.ones(count), -np.ones(count)])
        solved = self._rests.solve(causes.centre + places @ causes.slopes.T)
        signals = solved[:, :-1]
        if not solved[:, -1].all():
            return None, signals[0]
        line = Zonotope.of(signals[0].copy(), (signals[1 : count + 1] - signals[count + 1 : -2]).T / 2)
        line.centre[~self._rests.free], line.slopes[~self._rests.free] = self._rests.nominal[~self._rests.free], 0.0
        targets = causes.rows(slice(self._n_varied, None))
        line.centre[self._moved], line.slopes[self._moved], line.slack[self._moved] = targets[:3]
        return line, np.abs(signals - line.centre - places @ line.slopes.T).max(axis=0)
