"""One sample of a predictive controller, written for symbols. `MPC` traces it once."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers.mpc.active_set import Constraint, solve
from gym_lyapunov.controllers.mpc.extended_kalman_filter import Belief, Signals
from gym_lyapunov.controllers.mpc.fields import MPCFields
from gym_lyapunov.controllers.mpc.horizon import Predicted
from gym_lyapunov.symbolic import Traced, Value, Vector, all_finite, array, trace
from gym_lyapunov.symbolic.cholesky import inverse_factor, symmetric

_SOFTNESS = 1e-3  # the slack that costs as much as a first move over half an input's range


def signal_function(fields: MPCFields, names: Sequence[str]) -> Traced:
    """Trace some of the plant's signals.

    Args:
        fields: The controller's.
        names: Those of states or of the model's outputs.

    Returns:
        The function from the state, the input and the measured parameters to them.
    """
    outputs = fields.model.outputs.traced
    places = [[*fields.states, *fields.model.output_names].index(name) for name in names]
    return trace(lambda point: np.concatenate([point[: len(fields.states)], outputs(point)])[places], outputs.n_in)


def first_memory(fields: MPCFields, reading: Vector, u: Vector, is_steady: bool) -> Vector:
    """Compute the memory after a reset, or for a bumpless transfer.

    Args:
        fields: The controller's.
        reading: A whole one.
        u: The input that has acted so far.
        is_steady: Whether the plant is taken to be at rest. Otherwise there is taken to be no disturbance.

    Returns:
        The memory.
    """
    n = len(fields.states)
    start = fields.start
    sensed = signal_function(fields, fields.sensed_signals)

    def residuals(unknowns: Vector, y: Vector, u: Vector, parameters: Vector) -> Vector:
        x, disturbances = np.split(unknowns, [n])
        misread = (sensed(x, u, parameters) - y) / start.sensor_scales
        drift = fields.model.rate.traced(x, u, disturbances, parameters) / start.rate_scales
        return np.concatenate([misread, drift]) if is_steady else misread

    known = reading[fields.signal_places], u, reading[fields.parameter_places]
    guess = array([*np.clip(fields.steady(reading).x, *start.domain), *np.zeros(fields.n_disturbances)])
    traced = trace(residuals, len(guess), *map(len, known))
    x, disturbances = np.split(start.solved(traced, guess, np.concatenate(known), fields.iterations > 0), [n])
    lags = [known[0][lag.signal] for lag in fields.estimator.lags]
    past_inputs = np.tile(u, (fields.model.n_past, 1))
    return fields.memory_of(
        array([*x, *lags, *disturbances]), past_inputs, fields.estimator.covariance, fields.horizon.terminal
    )


class PlannedMoves(NamedTuple):
    """The result of the optimisation.

    Attributes:
        moves: Those of each block in turn.
        solved: Whether the solver has finished.
    """

    moves: Vector
    solved: Value


class MPCSample:
    """The estimate, the prediction and the plan of one sample.

    Args:
        fields: The controller's.
        reading: A whole one.
        memory: From the sample before.
    """

    def __init__(self, fields: MPCFields, reading: Vector, memory: Vector) -> None:
        self._fields = fields
        self._reading = reading
        n = len(fields.states)
        estimator = fields.estimator
        own = fields.layout.split(memory)
        self._terminal = symmetric(own.terminal) if fields.adapts else fields.horizon.terminal
        self._past = own.past_inputs.reshape(-1, len(fields.inputs))
        self._last = self._past[0]
        self._parameters = reading[fields.parameter_places]
        prior = Belief(own.z, symmetric(own.covariance) if fields.adapts else estimator.covariance)
        expected = self._signals(fields.sensed_signals, prior.z[:n])
        z, covariance = estimator.update(prior, expected, reading[fields.signal_places])
        self._x = np.clip(z[:n], *fields.start.domain)
        self._belief = Belief(np.concatenate([self._x, z[n:]]), covariance)
        self._disturbances = z[n + len(estimator.lags) :]
        by_age = np.vstack([self._last, self._past])
        self._local = fields.model.linearised(self._x, by_age, self._disturbances, self._parameters)
        self._predictions = fields.horizon.predicted(fields.model, self._local, by_age)

    def estimate(self) -> Vector:
        """The rates and errors that are predicted for the next move, and then how far x and u are from nominal."""
        fields = self._fields
        without_moves = self._deviations(self._predictions[0])[:, 0]
        return np.concatenate([without_moves, self._x - fields.rest_state, self._last - fields.rest_input])

    @cached_property
    def cost(self) -> Vector:
        """The matrix of the cost, as a quadratic form in 1 followed by the moves."""
        usual_move = self._path_rates(0.0)[-len(self._last) :]
        return self._fields.horizon.cost(
            self._local, list(map(self._deviations, self._predictions)), usual_move, self._terminal
        )

    def constraints(self, variables: Vector) -> list[Constraint]:
        """State all constraints.

        Args:
            variables: The moves, and then the slack.

        Returns:
            Each constraint, linearised there.
        """
        fields = self._fields
        constraints = fields.limits.on_the_inputs(fields.input_limits, self._last, fields.horizon.blocks, variables)
        now = np.concatenate([self._x, self._last])
        for predicted in self._predictions:
            changes = np.vstack([predicted.x, predicted.u])
            point = np.concatenate([now + changes[:, 0] + changes[:, 1:] @ variables[:-1], self._parameters])
            softness = self._predictions[0].time / predicted.time
            constraints += [
                fields.limits.on_a_signal(place, signal, point, changes[:, 1:], variables[-1], softness)
                for place, signal in enumerate(self._limited)
            ]
        return constraints

    def plan(self) -> PlannedMoves:
        """Minimise the cost within the constraints, or without them if the controller has no iterations."""
        fields = self._fields
        factor = inverse_factor(self.cost[1:, 1:])
        free = -(factor @ (self.cost[1:, 0] @ factor))
        if not fields.iterations:
            return PlannedMoves(free, True)
        low, high = fields.input_limits
        half_ranges = (high - low) / 2
        reach = np.sqrt(np.sum(factor[: len(low)] ** 2, axis=1)) / half_ranges  # of each first move, at unit cost
        with_slack = array([*([*row, 0.0] for row in factor), [*np.zeros(len(free)), _SOFTNESS * np.max(reach)]])
        first = array([*free, 0.0])
        step, solved = solve(with_slack, lambda step: self.constraints(first + step), fields.iterations)
        return PlannedMoves(free + step[:-1], solved)

    def acted(self, change: Vector | None = None) -> tuple[Vector, Vector]:
        """Choose the input, and advance the estimate under it.

        Args:
            change: A correction to add to the input.

        Returns:
            The input and the next memory. If the solver does not finish or the model gives no number, each input gets
            its safe value, or else keeps its last.
        """
        moves, solved = self.plan()
        wanted = self._last + moves[: len(self._last)]
        safe = self._fields.safe_or(self._last)
        u = self._kept(np.where(solved * all_finite(wanted), wanted, safe))
        if change is not None:
            u = self._kept(u + change)
        return u, self._next_memory(u)

    def _next_memory(self, u: Vector) -> Vector:
        """Where the model has given no number, it starts again from the nominal equilibrium."""
        fields = self._fields
        estimator = fields.estimator
        by_age = np.vstack([u, self._past])
        rate = fields.model.rate_at(self._x, by_age, np.concatenate([self._disturbances, self._parameters]))
        z, covariance = estimator.predict(
            self._belief, self._signals(fields.sensed_signals, self._x), self._local, rate
        )
        terminal = fields.horizon.riccati_step(self._terminal, self._local, self._errors[1])
        is_sound = all_finite(np.concatenate([z, np.diag(covariance), np.diag(terminal)]) if fields.adapts else z)
        return fields.memory_of(
            np.where(is_sound, z, np.pad(fields.rest_state, (0, estimator.size - len(self._x)))),
            by_age[:-1],
            np.where(is_sound, covariance, estimator.covariance),
            np.where(is_sound, terminal, fields.horizon.terminal),
        )

    @cached_property
    def _limited(self) -> list[Traced]:
        return [signal_function(self._fields, [name]) for name in self._fields.limits.signals]

    def _kept(self, u: Vector) -> Vector:
        fields = self._fields
        return fields.limits.projected(u, self._last, fields.input_limits, self._limited, self._x, self._parameters)

    def _signals(self, names: Sequence[str], x: Vector) -> Signals:
        function = signal_function(self._fields, names)
        point = np.concatenate([x, self._last, self._parameters])
        return Signals(function(point), function.jacobian(point, columns=len(x)))

    @cached_property
    def _errors(self) -> tuple[Vector, Vector]:
        """The present errors, and their derivatives by the state and the input."""
        fields = self._fields
        steady = fields.steady(self._reading)
        held = self._signals(fields.held, self._x)
        targets = dict(zip(fields.targets, fields.split_reading(self._reading).targets, strict=True))
        at_rest = self._signals(fields.held, steady.x).values
        references = [targets.get(name, value) for name, value in zip(fields.held, at_rest, strict=True)]
        spare = fields.spare_rows @ np.concatenate([self._x - steady.x, self._last - steady.u])
        by_state = np.hstack([held.jacobian, np.zeros((len(fields.held), len(self._last)))])
        return array([*(held.values - array(references)), *spare]), np.vstack([by_state, fields.spare_rows])

    def _deviations(self, predicted: Predicted) -> Vector:
        """The matrix from 1, followed by the moves, to how far the rates and then the errors are from the path's."""
        fields = self._fields
        errors, jacobian = self._errors
        errors = np.clip(errors, -fields.horizon.largest_errors, fields.horizon.largest_errors)
        ahead = predicted.time - fields.sensor_delay
        offsets = np.concatenate([-self._path_rates(ahead)[: len(self._x)], errors - self._path_changes(ahead)])
        deviations = np.vstack([predicted.rate, jacobian @ np.vstack([predicted.x, predicted.u])])
        return deviations + np.outer(offsets, np.eye(deviations.shape[1])[0])

    def _path(self) -> tuple[Vector, Vector]:
        """The set-points' rates and accelerations, with time in samples."""
        fields = self._fields
        path = fields.split_reading(self._reading).path
        rates, accelerations = np.split(path if fields.follows_paths else np.zeros(2 * len(fields.targets)), 2)
        return fields.dt * rates, fields.dt**2 * accelerations

    def _path_rates(self, ahead: float) -> Vector:
        """The rates of change of the states and then the inputs, so many samples ahead on the path."""
        fields = self._fields
        forward = fields.feedforward
        if forward is None or forward.path is None:
            return np.zeros(len(self._x) + len(self._last))
        rates, accelerations = self._path()
        by_target = fields.steady(self._reading).at(forward.slopes)[:, : len(rates)]
        by_rate = forward.path[:, : len(rates)] / fields.dt
        signals = by_target @ (rates + ahead * accelerations) + by_rate @ accelerations
        return np.concatenate([signals[: len(self._x)], signals[-len(self._last) :]])

    def _path_changes(self, ahead: float) -> Vector:
        """How far the reference of each error moves in so many samples."""
        fields = self._fields
        rates, accelerations = self._path()
        changes = dict(zip(fields.targets, ahead * (rates + ahead / 2 * accelerations), strict=True))
        return array([*(changes.get(name, 0.0) for name in fields.held), *np.zeros(len(fields.spare_rows))])
