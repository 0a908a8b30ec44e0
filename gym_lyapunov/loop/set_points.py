"""The targets of a run as time goes on, and the equilibrium about which its signals are measured."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop.cases import CaseLayout, ResolvedCase
from gym_lyapunov.symbolic import Layout, Value, Vector, array

_INSTANT = 1e-9  # samples: the length of a jump


class _State(NamedTuple):
    clock: Vector  # in samples; it stops at the last knot
    times: Vector
    values: Vector
    shift: Vector  # of the signals' last equilibrium from the nominal one


class SetPoints:
    """Pure functions of a flat state, which is empty where nothing moves."""

    def __init__(self, case_layout: CaseLayout) -> None:
        self._case_layout = case_layout
        self._rests = case_layout.equilibria if case_layout.shifts else None
        knots = len(case_layout.moved) * case_layout.n_knots
        self._timed = case_layout.n_knots > 1
        shifted = 0 if self._rests is None else len(self._rests.nominal)
        self.layout = Layout(_State, clock=int(self._timed), times=knots * self._timed, values=knots, shift=shifted)
        self._end = max(
            (each.times[-1] for scenario in case_layout.scenarios for each in scenario.target.values()), default=0
        )
        self._slopes = np.zeros((shifted, len(case_layout.moved)))
        if self._timed and self._rests is not None:
            jacobian = self._rests.solve.jacobian(
                case_layout.plant.parameter_values(case_layout.varied), case_layout.nominal_targets
            )
            self._slopes = jacobian[:-1, len(case_layout.varied) :]

    def initial(self, resolved: ResolvedCase) -> Vector:
        state = self.layout.split(np.zeros(self.layout.size))._replace(values=resolved.values)
        if self._timed:
            state = state._replace(times=resolved.times)
        if self._rests is not None:
            state = state._replace(shift=resolved.final_equilibrium - self._rests.nominal)
        return self.layout.join(state)

    @property
    def last_time(self) -> int:
        """The sample from which the targets stand still."""
        return math.ceil(self._end / self._case_layout.plant.dt) + 1 if self._timed else 0

    def advance(self, state: Vector) -> Vector:
        now = self.layout.split(state)
        return self.layout.join(
            now._replace(clock=np.minimum(now.clock + 1, self._end / self._case_layout.plant.dt + 1))
        )

    def targets(self, state: Vector) -> dict[str, Value]:
        return self.named(self._moved(self.layout.split(state)))

    def named(self, moved: Vector) -> dict[str, Value]:
        """All targets, given the moved ones."""
        return {**self._case_layout.target, **dict(zip(self._case_layout.moved, moved, strict=True))}

    def shift(self, state: Vector) -> Vector | None:
        """How far the states, outputs and inputs would now rest from their nominal values, if that counts.

        Along a profile, the signals without a target follow it by their slopes at the nominal point.
        """
        now = self.layout.split(state)
        if self._rests is None:
            return None
        if not self._timed:
            return now.shift
        return now.shift + (self._moved(now) - self._case_layout.last_values(now.values)) @ self._slopes.T

    def _moved(self, now: _State) -> Vector:
        if not self._timed:
            return now.values
        times, values = (part.reshape(-1, self._case_layout.n_knots) for part in (now.times, now.values))
        done = (now.clock[0] - times[:, :-1] + _INSTANT) / (times[:, 1:] - times[:, :-1] + _INSTANT)
        return array(values[:, 0] + np.sum((values[:, 1:] - values[:, :-1]) * np.clip(done, 0.0, 1.0), axis=1))
