"""The set-points of a run as time goes on, and the equilibrium about which its signals are measured."""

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
    shift: Vector  # the signals at the final equilibrium, minus those at the nominal one


class SetPoints:
    """The set-points of a run, as pure functions of a flat state. That is empty where nothing moves.

    Args:
        case_layout: The format of the cases, with their scenarios.

    Attributes:
        layout: Splits the flat state into its parts.
    """

    def __init__(self, case_layout: CaseLayout) -> None:
        self._case_layout = case_layout
        self._equilibria = case_layout.equilibria if case_layout.shifts else None
        knots = len(case_layout.moved) * case_layout.n_knots
        self._has_profiles = case_layout.n_knots > 1
        shifted = 0 if self._equilibria is None else len(self._equilibria.nominal)
        self.layout = Layout(
            _State, clock=int(self._has_profiles), times=knots * self._has_profiles, values=knots, shift=shifted
        )
        self._end = max(
            (each.times[-1] for scenario in case_layout.scenarios for each in scenario.target.values()), default=0
        )
        self._jacobian = np.zeros((shifted, len(case_layout.moved)))
        if self._has_profiles and self._equilibria is not None:
            jacobian = self._equilibria.solve.jacobian(
                case_layout.plant.parameter_values(case_layout.varied), case_layout.nominal_targets
            )
            self._jacobian = jacobian[:-1, len(case_layout.varied) :]  # of the signals, by the moved set-points

    def initial(self, resolved: ResolvedCase) -> Vector:
        """Compute the state at time 0.

        Args:
            resolved: The run's case.

        Returns:
            The set-points' flat state.
        """
        state = self.layout.split(np.zeros(self.layout.size))._replace(values=resolved.values)
        if self._has_profiles:
            state = state._replace(times=resolved.times)
        if self._equilibria is not None:
            state = state._replace(shift=resolved.final_equilibrium - self._equilibria.nominal)
        return self.layout.join(state)

    @property
    def last_time(self) -> int:
        """The sample from which the set-points stand still in every scenario."""
        return math.ceil(self._end / self._case_layout.plant.dt) + 1 if self._has_profiles else 0

    def advance(self, state: Vector) -> Vector:
        """Advance the clock by one sample.

        Args:
            state: The set-points' flat state.

        Returns:
            The next state.
        """
        now = self.layout.split(state)
        last_tick = self._end / self._case_layout.plant.dt + 1
        return self.layout.join(now._replace(clock=np.minimum(now.clock + 1, last_tick)))

    def targets(self, state: Vector) -> dict[str, Value]:
        """Compute the present set-points.

        Args:
            state: The set-points' flat state.

        Returns:
            Every set-point, by name.
        """
        return self.named(self._moved(self.layout.split(state)))

    def named(self, moved: Vector) -> dict[str, Value]:
        """Complete the moved set-points with those that stay nominal.

        Args:
            moved: A value for each set-point that any scenario moves.

        Returns:
            Every set-point, by name.
        """
        return {**self._case_layout.target, **dict(zip(self._case_layout.moved, moved, strict=True))}

    def shift(self, state: Vector) -> Vector | None:
        """Compute how far the present equilibrium lies from the nominal one.

        Along a profile, the signals without a set-point follow it linearly, by the Jacobian at the nominal point.

        Args:
            state: The set-points' flat state.

        Returns:
            The difference in the states, outputs and inputs. None if signals are measured about the nominal one.
        """
        now = self.layout.split(state)
        if self._equilibria is None:
            return None
        if not self._has_profiles:
            return now.shift
        return now.shift + (self._moved(now) - self._case_layout.last_values(now.values)) @ self._jacobian.T

    def _moved(self, now: _State) -> Vector:
        """The present value of each moved set-point: its first, plus the elapsed fraction of each segment's change."""
        if not self._has_profiles:
            return now.values
        times, values = (part.reshape(-1, self._case_layout.n_knots) for part in (now.times, now.values))
        elapsed = (now.clock[0] - times[:, :-1] + _INSTANT) / (times[:, 1:] - times[:, :-1] + _INSTANT)
        return array(values[:, 0] + np.sum((values[:, 1:] - values[:, :-1]) * np.clip(elapsed, 0.0, 1.0), axis=1))
