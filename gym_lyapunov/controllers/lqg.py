"""Linear-quadratic-Gaussian control: state feedback on a Kalman filter's estimate."""

from typing import Literal, NamedTuple

import numpy as np

from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.controllers.kalman_filter import KalmanFilter, StateEstimate
from gym_lyapunov.controllers.reference_filter import ReferenceFilter
from gym_lyapunov.controllers.state_feedback import StateFeedback
from gym_lyapunov.errors import InputError
from gym_lyapunov.symbolic import Vector, array


class _Observation(NamedTuple):
    filtered_targets: Vector  # empty without a reference filter
    steady: SteadyStateTarget
    on_path: SteadyStateTarget
    estimate: StateEstimate


class LQG(StateFeedback):
    """`u = the input at the equilibrium - gain (the predicted error of the state)`, within the input limits.

    The equilibrium is that under the estimated disturbances, which gives integral action. `design` makes one for a loop
    with sensors, set-points, loads or dead time. In specs and files it is called `lqr`.

    Attributes:
        gain: The state feedback, of shape (n_inputs, n_states), or with a first axis for the points of a schedule.
        estimator: The Kalman filter.
        shaping: The reference filter through which it follows its set-points, if there is one.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import LQG, KalmanFilter, Plant, frame
        >>> estimator = KalmanFilter(
        ...     delays=[0], largest_moves=[0], a=[[[0.9]]], b=[[[0.1]]], c=[[[1]]], gain=[[[0.5]]], start=[[[1]]],
        ...     take_over=[[[1, 0]]], holding=np.zeros((1, 2, 0)), ahead=[[[1]]], pending=np.zeros((1, 1, 0)),
        ... )
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> lqg = LQG(**frame(lag), gain=[[2.0]], estimator=estimator)
        >>> [lqg([0.1]).round(3).item() for _ in range(2)]
        [-0.2, -0.17]
    """

    kind: Literal["lqr"] = "lqr"
    estimator: KalmanFilter
    shaping: ReferenceFilter | None = None

    def _check(self) -> None:
        super()._check()
        self.estimator.check(
            self.n_points, len(self.states), len(self.signal_places), len(self.measured), len(self.inputs)
        )
        if self.shaping is not None and not len(self.shaping.time) == len(self.shaping.rate) == len(self.targets):
            raise InputError("shaping needs a time and a rate for each target")

    def _initial(self, reading: Vector) -> Vector:
        if self.shaping is not None:
            reading = self._on_target(reading)
        steady = self.steady(reading)
        memory = self.estimator.initial(steady, self._errors(reading, steady), self.rest_input)
        return self._with_targets(memory, reading)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        if self.shaping is not None and self.shaping.at_take_over:
            reading = self._on_target(reading)
        steady = self.steady(reading)
        memory = self.estimator.in_steady_state(steady, self._errors(reading, steady), u)
        return self._with_targets(memory, reading)

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        return self._corrected_law(reading, memory, None)

    def corrected(self, reading: Vector, memory: Vector, change: Vector) -> tuple[Vector, Vector]:
        """Tell the Kalman filter of the `change` too, or it would take that for a disturbance."""
        if type(self)._law is not LQG._law:  # a subclass's own law must not be bypassed
            return super().corrected(reading, memory, change)
        return self._corrected_law(self.full_reading(reading), memory, change)

    def _estimate(self, reading: Vector, memory: Vector) -> Vector:
        seen = self._observe(reading, memory)
        left_to_go = self.split_reading(reading).targets[: len(seen.filtered_targets)] - seen.filtered_targets
        return array([*self._predicted_errors(seen), *left_to_go, *seen.estimate.disturbance_input])

    def _predicted_errors(self, seen: _Observation) -> Vector:
        errors = self.estimator.predict(seen.steady, seen.estimate)
        return errors - (seen.on_path.x - seen.steady.x) if self.follows_paths else errors

    @property
    def n_errors(self) -> int:
        """The number of errors in `estimate`, without the input that cancels the disturbances."""
        return super().n_errors - len(self.inputs)

    def disturbances(self, memory: Vector) -> Vector:
        """The Kalman filter's disturbance states in `memory`."""
        return self.estimator.disturbances(memory)

    def _corrected_law(self, reading: Vector, memory: Vector, change: Vector | None) -> tuple[Vector, Vector]:
        filtered_targets, steady, on_path, estimate = seen = self._observe(reading, memory)
        u = self.limit(on_path.u + estimate.disturbance_input - self._predicted_errors(seen) @ steady.at(self.gains).T)
        if change is not None:
            u = self.limit(u + change)
        u = self.estimator.within_slew(estimate, u)
        return u, np.concatenate([self.estimator.advance(steady, estimate, u), filtered_targets])

    def _observe(self, reading: Vector, memory: Vector) -> _Observation:
        """Filter the set-points and update the estimate. The memory is the estimator's, and then those set-points."""
        estimator_memory, filtered_targets = np.split(memory, [self.estimator.n_memory])
        if self.shaping is not None:
            y, targets, path = self.split_reading(reading)
            if self.follows_paths:  # a known motion passes the filter without lag
                rates, accelerations = np.split(path, 2)
                filtered_targets = filtered_targets + self.dt * (rates - self.dt / 2 * accelerations)
            filtered_targets = self.shaping(filtered_targets, targets, self.dt)
            reading = np.concatenate([y, filtered_targets, path])
        steady = self.steady(reading)
        estimate = self.estimator.correct(steady, estimator_memory, self._errors(reading, steady))
        return _Observation(filtered_targets, steady, self.on_path(reading), estimate)

    def _errors(self, reading: Vector, steady: SteadyStateTarget) -> Vector:
        return (reading[: len(self.measured)] - steady.y)[self.signal_places]

    def _with_targets(self, memory: Vector, reading: Vector) -> Vector:
        return memory if self.shaping is None else array([*memory, *self.split_reading(reading).targets])
