"""The searched weights, noise levels and back-off of a predictive controller.

A candidate is costly to rate, so the search must start near good ones. Each weight is therefore relative to how far the
inputs can move its signal within a searched time, and each noise to how clearly the sensors show it within another.
With all else at 1, the controller and the estimator then take about those times, whatever the plant's units and orders.
"""

import itertools
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import between
from gym_lyapunov.controllers import MPC
from gym_lyapunov.controllers.mpc.controller import SEARCHED
from gym_lyapunov.controllers.mpc.extended_kalman_filter import Signals
from gym_lyapunov.controllers.mpc.horizon import velocity_form
from gym_lyapunov.controllers.mpc.law import signal_function
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear.gramians import fading_gramians
from gym_lyapunov.linear.riccati import riccati_costs
from gym_lyapunov.symbolic import HUGE, Layout, Vector
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, weights_at
from gym_lyapunov.tasks import Task

# The searched ranges.
_SHORTEST_TIME = 0.02  # in samples, which is nearly deadbeat; the longest is a tuning run
_LEAST_FADING = 0.5  # samples that are added to it for the Gramians, which say nothing of less
_WEIGHT_DECADES = 6
_NOISE_DECADES = 8
_SPARE_WEIGHT = 0.01  # a factor on its range, since a spare input should give way
_RATE_WEIGHT = 0.1  # likewise, since there are many rates
_STATE_NOISE = 0.01  # likewise, since the disturbances should explain most
_LARGEST_ERRORS = (0.01, 3.0)  # in scaled units
_BACK_OFFS = (0.025, 0.5)  # of the room between a limit and the nearest equilibrium
_MOST_SEPARATE = 3  # disturbances or sensors; more of them share one noise level
_LEAST_REACH = 1e-12  # of the largest: a state that the inputs move less, or the sensors show less, counts as this
_LEAST_RATIO = 1e-12  # of the weight on the effect of a move to that on the move, where it is not searched

_GUESSED_TIMES = np.linspace(0.3, 0.8, 6)  # in coordinates of the unit cube
_GUESSED_ESTIMATOR_LEADS = (-0.2, 0.0)  # beside those
_GUESSED_RATES = (0.3, 0.5, 0.7)
_GUESSED_INPUT_NOISES = (0.55, 0.85)  # much of it recovers the margins of state feedback
_GUESSED_BACK_OFF = 0.7  # much, since among candidates that exceed a limit the search has little to go by


class _Point(NamedTuple):
    """A point of the search. Each entry lies between 0 and 1, on a logarithmic scale.

    Attributes:
        time: That of the controller, in samples.
        errors: The weight on each error but the first, whose own stays 1.
        rates: The weight on each state's rate.
        moves: The weight on the moves of each input but the first.
        effect: For a nonlinear plant, the weight on the moves' effect over that on their size.
        largest_errors: The size at which the error of each held signal is cut off.
        back_off: How far inside the limits of the states and outputs it plans. Outputs that depend directly on the
            inputs have a second value, since their predictions err for other reasons.
        estimator_time: That of the estimator, in samples.
        input_noise: The variance of the noise on the inputs.
        state_noise: That on the states.
        disturbance_noise: That of the random walk of each disturbance but the first. It is empty for many.
        sensor_noise: That of each sensor but the first. It is empty for many.
    """

    time: Vector
    errors: Vector
    rates: Vector
    moves: Vector
    effect: Vector
    largest_errors: Vector
    back_off: Vector
    estimator_time: Vector
    input_noise: Vector
    state_noise: Vector
    disturbance_noise: Vector
    sensor_noise: Vector


class _FilterModel(NamedTuple):
    """The filter's model at the nominal equilibrium, with z and the measurements scaled."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    scale: np.ndarray  # of z
    first_disturbance: int  # its index in z


class MPCWeights(Parametrization):
    """The predictive controllers of one structure.

    Args:
        task: The task.
        template: Its controller from `untuned_mpc`.
    """

    is_costly = True

    def __init__(self, task: Task, template: MPC) -> None:
        self._task = task
        self._template = template
        point = task.operating_point
        n = len(point.x)
        m = len(point.u)
        parameters = task.plant.parameter_values(task.measured_parameters)
        by_age = np.tile(point.u, (template.model.n_past + 1, 1))
        self._local = template.model.linearised(point.x, by_age, np.zeros(template.n_disturbances), parameters)

        def jacobian(names: list[str]) -> np.ndarray:
            return signal_function(template, names).jacobian(point.x, point.u, parameters, columns=n + m)

        self._sensed = Signals(np.zeros(len(template.signal_places)), jacobian(template.sensed_signals)[:, :n])
        self._error_rows = np.vstack([jacobian(list(template.held)), template.spare_rows])
        self._error_scales = np.r_[[task.scales[name] for name in template.held], np.ones(len(template.spare))]
        self._scale = np.r_[task.scaling.x, self._error_scales]  # of the rates and the errors
        n_sensed = len(template.signal_places)
        n_disturbances = template.n_disturbances
        direct = task.plant.readout.direct if task.outputs else ()
        groups, self._back_off_of = np.unique([name in direct for name in template.limits.signals], return_inverse=True)
        self._layout = Layout(
            _Point,
            time=1,
            errors=len(self._error_scales) - 1,
            rates=n,
            moves=m - 1,
            effect=int(not template.model.is_linear),
            largest_errors=len(template.held),
            back_off=len(groups),
            estimator_time=1,
            input_noise=1,
            state_noise=1,
            disturbance_noise=max(n_disturbances - 1, 0) if n_disturbances <= _MOST_SEPARATE else 0,
            sensor_noise=n_sensed - 1 if n_sensed <= _MOST_SEPARATE else 0,
        )
        self.n_parameters = len(template.settings) - template.input_limits.size

    def guesses(self) -> np.ndarray:
        """Middling weights and no cut-off, at several speeds of the controller and of the estimator."""
        grid = itertools.product(_GUESSED_TIMES, _GUESSED_ESTIMATOR_LEADS, _GUESSED_RATES, _GUESSED_INPUT_NOISES)
        settings = np.array(list(grid))
        time, lead, rate, noise = settings.T[..., None]
        rows = np.full((len(settings), self._layout.size), 0.5)
        point = self._layout.split(rows)
        point.time[:] = time
        point.estimator_time[:] = np.maximum(time + lead, 0.0)
        point.rates[:] = rate
        point.input_noise[:] = noise
        point.largest_errors[:] = 1.0
        point.back_off[:] = _GUESSED_BACK_OFF
        return rows

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """The controller's `settings`, with the solutions of two Riccati equations at the nominal equilibrium."""
        point = self._layout.split(points)
        arrays = {**self._noises(point), **self._weights(point), "bounds": self._bounds(point)}
        return np.hstack([arrays[name].reshape(len(points), -1) for names in SEARCHED.values() for name in names])

    def controller(self, parameters: Vector) -> MPC:
        """An `MPC`."""
        return self._template.with_settings(np.concatenate([parameters, self._template.input_limits.ravel()]))

    def details(self, point: np.ndarray) -> JsonObject:
        """The number of integrators, which is that of the estimated disturbances; and the blocks of the horizon."""
        return {"integrators": self._template.n_disturbances, "blocks": list(self._template.horizon.blocks)}

    def _times(self, fractions: np.ndarray) -> np.ndarray:
        return between(fractions, (_SHORTEST_TIME, self._task.tuning_steps))

    def _velocity_form(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """A and B of the scaled rates and errors, from a move of the inputs to so many samples later."""
        a, b = velocity_form(self._local, self._error_rows, length)
        return a * self._scale / self._scale[:, None], b / self._scale[:, None]

    def _reach(self, times: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The covariance of the scaled rates and errors within some times, under random moves of these weights."""
        a, b = self._velocity_form(1)
        return fading_gramians(a, (b / moves[:, None]) @ b.T, times + _LEAST_FADING)

    def _weights(self, point: _Point) -> dict[str, np.ndarray]:
        by_input = self._local.by_input
        n = len(by_input)
        n_held = len(self._template.held)
        times = self._times(point.time)
        moves = _after_a_one(point.moves, _WEIGHT_DECADES) / self._task.scaling.u**2
        reach = self._reach(times, moves)
        errors = _after_a_one(point.errors, _WEIGHT_DECADES) * _diagonal_of_the_inverse(reach[:, n:, n:])
        errors[:, max(n_held, 1) :] *= _SPARE_WEIGHT
        rates = _RATE_WEIGHT * weights_at(point.rates, _WEIGHT_DECADES) / _diagonal(reach)[:, :n]
        weights = np.hstack([rates, errors]) / times

        ratio = weights_at(point.effect, _WEIGHT_DECADES) if point.effect.size else np.full_like(times, _LEAST_RATIO)
        jumps = (by_input**2 / moves[:, None]).sum(axis=2)  # the variance of each rate's jump under such moves
        driven = by_input.any(axis=1)
        effects = ratio / (1 + ratio) / np.where(driven, jumps, 1.0) * min(len(by_input.T) / driven.sum(), 1.0)
        effects[:, ~driven] = 1 / HUGE
        moves = moves / (1 + ratio)
        move_costs = moves[:, None] * np.eye(moves.shape[1]) + (effects[:, None] * by_input.T) @ by_input
        terminal = self._terminal(weights, move_costs)
        largest = np.full(errors.shape, HUGE)
        largest[:, :n_held] = between(point.largest_errors, _LARGEST_ERRORS) * self._error_scales[:n_held]
        rates, errors = np.split(weights / self._scale**2, [n], axis=1)
        return {
            "error_weights": errors,
            "rate_weights": rates,
            "move_weights": moves,
            "effect_weights": effects,
            "terminal": terminal,
            "largest_errors": largest,
        }

    def _terminal(self, weights: np.ndarray, move_costs: np.ndarray) -> np.ndarray:
        """The cost of going on for ever, with a move after each further block of the last one's length."""
        length = self._template.horizon.blocks[-1]
        q = length * weights[:, None] * np.eye(len(self._scale))
        cost = _finite_or(riccati_costs(*self._velocity_form(length), q, move_costs / length), q)
        return np.asarray((cost + cost.mT) / 2 / np.outer(self._scale, self._scale))

    @cached_property
    def _filter_model(self) -> _FilterModel:
        template = self._template
        estimator = template.estimator
        n = len(template.states)
        sensor_scales = template.start.sensor_scales
        lag_scales = [sensor_scales[lag.signal] for lag in estimator.lags]
        scale = np.insert(template.start.scales, [n] * len(lag_scales), lag_scales)
        by_input = self._local.over(1).integral @ self._local.by_input
        return _FilterModel(
            a=estimator.state_matrix(self._sensed, self._local) * scale / scale[:, None],
            b=np.pad(by_input, [(0, len(scale) - n), (0, 0)]) / scale[:, None],
            c=estimator.output_matrix(self._sensed) * scale / sensor_scales[:, None],
            scale=scale,
            first_disturbance=n + len(lag_scales),
        )

    def _sensor_noises(self, point: _Point, times: np.ndarray) -> np.ndarray:
        """Each is relative to how far the inputs and the disturbances move its signal."""
        a, b, c, _, first_disturbance = self._filter_model
        places = np.arange(len(a))
        by_disturbance = a[:, first_disturbance:] * (places < len(self._template.states))[:, None]
        drivers = np.hstack([b * self._task.scaling.u, by_disturbance])
        reach = fading_gramians(a * (places < first_disturbance), drivers @ drivers.T, times + _LEAST_FADING)
        sensors = _diagonal(c @ reach @ c.T)
        sensors = sensors / sensors.max(axis=1, keepdims=True)
        return sensors * _after_a_one(point.sensor_noise, _NOISE_DECADES) if point.sensor_noise.size else sensors

    def _process_noises(self, point: _Point, shown: np.ndarray) -> np.ndarray:
        """Each is relative to how clearly the sensors show its state or disturbance, by the observability Gramians."""
        n = len(self._template.states)
        first = self._filter_model.first_disturbance
        process = np.zeros(shown.shape[:2])
        process[:, :n] = _STATE_NOISE * weights_at(point.state_noise, _NOISE_DECADES) / _diagonal(shown[:, :n, :n])
        if self._template.n_disturbances:
            process[:, first:] = _diagonal_of_the_inverse(shown[:, first:, first:])
        if point.disturbance_noise.size:
            process[:, first:] *= _after_a_one(point.disturbance_noise, _NOISE_DECADES)
        return process

    def _noises(self, point: _Point) -> dict[str, np.ndarray]:
        a, b, c, scale, _ = self._filter_model
        times = self._times(point.estimator_time)
        sensors = self._sensor_noises(point, times)
        shown = fading_gramians(a.T, (c.T / sensors[:, None]) @ c, times + _LEAST_FADING)
        process = self._process_noises(point, shown) / times
        inputs_shown = np.diagonal(b.T @ shown @ b, 0, 1, 2).clip(1 / HUGE**2)
        inputs = weights_at(point.input_noise, _NOISE_DECADES) / inputs_shown / times
        added = process[:, None] * np.eye(len(a)) + (inputs[:, None] * b) @ b.T
        covariance = _finite_or(riccati_costs(a.T, c.T, added, sensors[:, None] * np.eye(len(c))), added)
        return {
            "process_noise": process * scale**2,
            "input_noise": inputs,
            "sensor_noise": sensors * self._template.start.sensor_scales**2,
            "covariance": (covariance + covariance.mT) / 2 * np.outer(scale, scale),
        }

    def _bounds(self, point: _Point) -> np.ndarray:
        task = self._task
        limits = self._template.limits
        if not limits.signals:
            return np.zeros((len(point.time), 0))
        places = [task.signals.index(name) for name in limits.signals]
        at_rest = task.corner_points.signals[:, places]
        nearest = np.clip([at_rest.min(axis=0), at_rest.max(axis=0)], *limits.bounds)
        room = np.where(np.abs(limits.bounds) < HUGE, limits.bounds - nearest, 0.0)
        return np.asarray(limits.bounds - between(point.back_off, _BACK_OFFS)[:, None, self._back_off_of] * room)


def _after_a_one(fractions: np.ndarray, decades: float) -> np.ndarray:
    return np.column_stack([np.ones(len(fractions)), weights_at(fractions, decades)])


def _diagonal(gramians: np.ndarray) -> np.ndarray:
    diagonal = np.diagonal(gramians, 0, 1, 2)
    return np.asarray(np.maximum(diagonal, _LEAST_REACH * diagonal.max(axis=1, keepdims=True)))


def _diagonal_of_the_inverse(gramians: np.ndarray) -> np.ndarray:
    """It is one over how far each entry moves, or shows, on its own while the others stay."""
    regular = gramians + _LEAST_REACH * _diagonal(gramians)[:, None] * np.eye(gramians.shape[1])
    return np.abs(np.diagonal(np.linalg.inv(regular), 0, 1, 2))


def _finite_or(matrices: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(matrices).all(axis=(1, 2), keepdims=True), matrices, others)
