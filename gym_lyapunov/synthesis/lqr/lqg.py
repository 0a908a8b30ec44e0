"""LQR with an estimator: for a loop with sensors, set-points, loads or dead time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import thinned
from gym_lyapunov.controllers import LQG
from gym_lyapunov.controllers.kalman_filter import KalmanFilter
from gym_lyapunov.controllers.reference_filter import ReferenceFilter
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear import LinearModel, linearize
from gym_lyapunov.linear.riccati import kalman_gains, riccati_gains
from gym_lyapunov.symbolic import Layout, Vector
from gym_lyapunov.synthesis.design_model import sensed_signals, sensor_lags
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, between, weights_at
from gym_lyapunov.tasks import Task

_MOST_SEPARATE = 3  # loads or sensors; more of them share one weight
_GUESSED_WEIGHTS, _GUESSED_NOISES = (-0.2, -0.1, 0, 0.1), (-0.25, -0.1, 0.05, 0.2)  # from the middle of the search
_MOST_CORNERS = 16
_NOISE_DECADES = 14
_SHORTEST_SHAPING, _LONGEST_SHAPING = 0.05, 0.25  # in samples, and in runs
_RATES = (0.5, 2)  # scales in a run, and in a sample
_INDEPENDENT = 1e-10


class _Point(NamedTuple):
    q: Vector  # on each state and output
    r: Vector  # only the ratios matter, so the first input's weight and the first sensor's noise stay 1
    input_noise: Vector
    state_noise: Vector
    load_noise: Vector
    sensor_noise: Vector
    robustness: Vector  # further weight and noise in the directions in which the uncertain parameters act
    shaping_time: Vector
    shaping_rate: Vector


class _Gains(NamedTuple):
    regulator: Vector
    estimator: Vector
    shaping_time: Vector
    shaping_rate: Vector


class _Design(NamedTuple):
    """In scaled units, at one point of the schedule. The matrices are those of an `KalmanFilter`."""

    plant: np.ndarray  # the plant's own a
    lumped: np.ndarray  # the b with which the state one dead time ahead moves
    levels: np.ndarray
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    start: np.ndarray
    take_over: np.ndarray
    holding: np.ndarray
    ahead: np.ndarray
    pending: np.ndarray


class LQGWeights(Parametrization):
    """A regulator on the state one dead time ahead, and a Kalman filter that also follows loads in these directions.

    Under those loads, it brings the `held` signals back to their targets.
    """

    def __init__(self, task: Task, models: list[LinearModel], loads: np.ndarray, held: Sequence[str]) -> None:
        self._task = task
        self.complexity = loads.shape[1]
        (n, m) = task.scaling.model.B.shape
        sensed = sensed_signals(task)
        lags = sensor_lags(task)
        delays = [age for age in range(len(models[0].B_delayed)) if any(model.B_delayed[age].any() for model in models)]
        self._designs = [_design(task, model, loads, delays, held) for model in models]
        self._uncertainty = _uncertainty(task)

        scales = task.scales
        lagged = [name for name, (sections, _) in lags.items() for _ in range(sections)]
        self._y = np.array([scales[name] for name in sensed])
        self._z = np.r_[task.scaling.x, [scales[name] for name in lagged], np.ones(self.complexity)]
        places = tuple(list(task.sensed).index(name) for name in lagged)
        self._template = LQG(**task.frame, gain=np.zeros((m, n)), estimator=self._estimator(places, delays))

        targets = self._template.targets if task.scenarios else ()
        self._target_scales = np.array([scales[name] for name in targets])
        self._point = Layout(
            _Point,
            q=n + len(task.outputs),
            r=m - 1,
            input_noise=1,
            state_noise=1,
            load_noise=self.complexity if self.complexity <= _MOST_SEPARATE else 1,
            sensor_noise=len(sensed) - 1 if len(sensed) <= _MOST_SEPARATE else 0,
            robustness=2 if self._uncertainty[0].any() else 0,
            shaping_time=len(targets),
            shaping_rate=len(targets),
        )
        sizes = {"regulator": len(models) * m * n, "estimator": len(models) * len(self._z) * len(sensed)}
        self._gains = Layout(_Gains, **sizes, shaping_time=len(targets), shaping_rate=len(targets))
        self.n_parameters = self._gains.size

    def guesses(self) -> np.ndarray:
        """Equal weights, at several speeds of the regulator and of the estimator."""
        middle = self._point.split(np.full(self._point.size, 0.5))
        rows = []
        unshaped = middle._replace(
            robustness=0 * middle.robustness,
            shaping_time=0.4 * middle.shaping_time,
            shaping_rate=2 * middle.shaping_rate,
        )
        for weight in _GUESSED_WEIGHTS:
            for noise in _GUESSED_NOISES:
                noises = {name: getattr(middle, name) + noise for name in ("input_noise", "load_noise")}
                rows.append(
                    self._point.join(
                        unshaped._replace(q=middle.q + weight, state_noise=middle.state_noise + noise - 0.2, **noises)
                    )
                )
        return np.array(rows)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        task = self._task
        count = len(points)
        point = self._point.split(points)
        regulators = np.stack([self._regulators(design, point) for design in self._designs], axis=1)
        estimators = np.stack([self._estimators(design, point) for design in self._designs], axis=1)
        dt = task.plant.dt
        run = task.tuning_steps * task.plant.dt
        gains = _Gains(
            regulator=task.scaling.physical(regulators).reshape(count, -1),
            estimator=(self._z[:, None] * estimators / self._y).reshape(count, -1),
            shaping_time=between(point.shaping_time, (_SHORTEST_SHAPING * dt, _LONGEST_SHAPING * run)),
            shaping_rate=self._target_scales * between(point.shaping_rate, (_RATES[0] / run, _RATES[1] / dt)),
        )
        return self._gains.join(gains)

    def controller(self, parameters: Vector) -> LQG:
        gains = self._gains.split(parameters)
        template = self._template
        regulator = gains.regulator.reshape(len(self._designs), *template.gain.shape)
        estimator = template.estimator.model_copy(
            update={"gain": gains.estimator.reshape(template.estimator.gain.shape)}
        )
        shaping = None
        if len(gains.shaping_time):
            shaping = ReferenceFilter.model_construct(
                time=tuple(gains.shaping_time), rate=tuple(gains.shaping_rate), at_take_over=True
            )
        gain = regulator if len(regulator) > 1 else regulator[0]
        return template.model_copy(update={"gain": gain, "estimator": estimator, "shaping": shaping})

    def details(self, point: np.ndarray) -> JsonObject:
        return {"integrators": self.complexity}

    def _regulators(self, design: _Design, point: _Point) -> np.ndarray:
        q = design.levels.T @ (weights_at(point.q)[:, :, None] * design.levels)
        if point.robustness.size:
            q = q + weights_at(point.robustness[:, 0, None, None]) * self._uncertainty[0]
        r = np.column_stack([np.ones(len(q)), weights_at(point.r)])
        return riccati_gains(design.plant, design.lumped, q, r[:, None] * np.eye(r.shape[1]))

    def _estimators(self, design: _Design, point: _Point) -> np.ndarray:
        """Noise is scaled by what a unit input does in a sample, so that the ranges suit any sampling rate."""
        count = len(point.q)
        n = len(design.plant)
        size = len(design.a)
        by_input = design.b[:n].reshape(n, -1, design.lumped.shape[1]).sum(axis=1)
        unit = np.abs(by_input).max() ** 2

        def variance(fractions: np.ndarray) -> np.ndarray:
            return weights_at(fractions, _NOISE_DECADES)

        process = np.zeros((count, size, size))
        process[:, :n, :n] = variance(point.input_noise[..., None]) * (by_input @ by_input.T)
        process[:, :n, :n] += variance(point.state_noise[..., None]) * unit * np.eye(n)
        if point.robustness.size:
            process[:, :n, :n] += variance(point.robustness[:, 1, None, None]) * unit * self._uncertainty[1]
        loads = np.arange(size - self.complexity, size)
        process[:, loads, loads] = variance(point.load_noise) * unit / self._task.tuning_steps
        sensors = np.ones((count, len(design.c)))
        sensors[:, 1 : 1 + point.sensor_noise.shape[1]] = weights_at(point.sensor_noise)
        return kalman_gains(design.a, design.c, process, sensors[:, None] * np.eye(len(design.c)))

    def _estimator(self, lagged: tuple[int, ...], delays: list[int]) -> KalmanFilter:
        """In the plant's own units."""
        x = self._task.scaling.x
        u = self._task.scaling.u
        y = self._y
        z = self._z

        def table(name: str, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return np.array([rows[:, None] * getattr(design, name) / columns for design in self._designs])

        return KalmanFilter(
            lagged=lagged,
            delays=tuple(delays),
            largest_moves=self._task.plant.largest_moves,
            a=table("a", z, z),
            b=table("b", z, np.tile(u, len(delays))),
            c=table("c", y, z),
            gain=np.zeros((len(self._designs), len(z), len(y))),
            start=table("start", z, y),
            take_over=table("take_over", z, np.r_[y, u]),
            holding=table("holding", np.r_[x, u], np.ones(self.complexity)),
            ahead=table("ahead", x, x),
            pending=table("pending", x, np.tile(u, max(delays))),
        )


def _design(task: Task, model: LinearModel, loads: np.ndarray, delays: list[int], held: Sequence[str]) -> _Design:
    extended = _extended(task, model, loads, delays)
    steady = _steady_maps(task, model, loads, extended.at_rest, held)
    prediction = _prediction(model, delays)
    return _Design(
        model.A,
        prediction.lumped,
        model.rows([*model.states, *model.outputs]),
        extended.a,
        extended.b,
        extended.c,
        *steady,
        prediction.ahead,
        prediction.pending,
    )


class _Extended(NamedTuple):
    """The plant with the lags of its slower sensors, and with its loads as states."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    at_rest: np.ndarray  # from a steady plant's states to those and the lags


def _extended(task: Task, model: LinearModel, loads: np.ndarray, delays: list[int]) -> _Extended:
    (n, n_loads) = loads.shape
    m = model.B_delayed.shape[2]
    lags = sensor_lags(task)
    known = n + sum(sections for sections, _ in lags.values())
    a = np.eye(known + n_loads)
    c = []
    at_rest = [np.eye(n)]
    a[:n, :n], a[:n, known:], place = model.A, loads, n
    for name in sensed_signals(task):
        (level,) = model.rows([name])
        source = np.r_[level, np.zeros(len(a) - n)]
        (sections, fraction) = lags.get(name, (0, 0.0))
        for _ in range(sections):
            a[place] = (1 - fraction) * a[place] + fraction * source
            source = np.eye(len(a))[place]
            place = place + 1
            at_rest.append(level[None])
        c.append(source)
    b = np.vstack([np.hstack(list(model.B_delayed[delays])), np.zeros((len(a) - n, len(delays) * m))])
    return _Extended(a, b, np.array(c), np.vstack(at_rest))


def _steady_maps(
    task: Task, model: LinearModel, loads: np.ndarray, with_lags: np.ndarray, held_signals: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`start`, `take_over` and `holding`. A steady plant has (I - a) x = b u + loads d."""
    (n, n_loads) = loads.shape
    m = model.B_delayed.shape[2]
    total = model.B
    sensed = model.rows(sensed_signals(task))
    held = model.rows(held_signals)
    # Each row is balanced, since a short sample makes all of them small.
    sizes = np.abs(np.hstack([np.eye(n) - model.A, total])).max(axis=1, keepdims=True) + _INDEPENDENT
    change, by_input, by_load = (part / sizes for part in (np.eye(n) - model.A, total, loads))
    on_target = np.block([[change, -by_input], [held, np.zeros((len(held), m))]])
    holding = np.linalg.pinv(on_target, _INDEPENDENT)[:, :n] @ by_load

    start = np.vstack([with_lags @ np.linalg.pinv(sensed), np.zeros((n_loads, len(sensed)))])
    if not n_loads:
        return start, np.hstack([start, np.zeros((len(start), m))]), holding
    as_measured = np.block([[change, -by_load], [sensed, np.zeros((len(sensed), n_loads))]])
    solved = np.linalg.pinv(as_measured, _INDEPENDENT)
    steady = np.hstack([solved[:, n:], solved[:, :n] @ by_input])
    return start, np.vstack([with_lags @ steady[:n], steady[n:]]), holding


class _Prediction(NamedTuple):
    lumped: np.ndarray
    ahead: np.ndarray
    pending: np.ndarray


def _prediction(model: LinearModel, delays: list[int]) -> _Prediction:
    """Ahead by the longest delay D, an input of age j has had its effect b[k] for D - 1 - (k - j) samples."""
    longest = max(delays)
    powers = [np.eye(len(model.A))]
    for _ in range(longest):
        powers.append(model.A @ powers[-1])
    pending = [
        sum(powers[longest - 1 - k + age] @ model.B_delayed[k] for k in delays if k >= age)
        for age in range(1, longest + 1)
    ]
    lumped = np.sum([powers[longest - k] @ model.B_delayed[k] for k in delays], axis=0)
    return _Prediction(lumped, powers[-1], np.hstack([np.zeros((len(model.A), 0)), *pending]))


def _uncertainty(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The directions in which the state feels the parameters that are not measured, and those in which it is moved."""
    n = task.plant.n_states
    points = task.corner_points.rows(thinned(np.arange(len(task.corner_points)), _MOST_CORNERS))
    params = np.where([name in task.measured_parameters for name in task.varied], points.params[0], points.params)
    models = task.scaling.scaled(linearize(task.plant, replace(points, params=params), task.outputs, dead_time=False))
    changes = np.nan_to_num(models.A - models.A[0])
    if np.abs(changes).max() < _INDEPENDENT:
        return np.zeros((n, n)), np.zeros((n, n))
    felt = (changes.mT @ changes).sum(axis=0)
    moved = (changes @ changes.mT).sum(axis=0)
    return felt / np.trace(felt), moved / np.trace(moved)
