"""Which signals get a PID loop, on which input, and where a cascade fits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.arrays import thinned
from gym_lyapunov.linear import linearize
from gym_lyapunov.symbolic import TINY
from gym_lyapunov.synthesis.design_model import sensed_signals
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

_STEADY, _BANDWIDTH = 0.1, 10.0  # radians in a run, which lasts about three settling times
_NO_GAIN, _WRONG_SIGN = 1e-6, 10.0  # a relative gain; and what a negative one costs, in logarithms of a gain
_MOST_POINTS = 64
_ACROSS = np.linspace(0.15, 0.85, 6)  # of the way between a state's limits
_PAIRING_SHARE = 20  # a pulse's effect looks at the first twentieth of a run
_DIVERGED = 1e6
_NEAR_ITS_LIMIT = 0.3  # of the room to a limit: a state whose scale is less than this needs no clamp

_ASIDE = 1 / 7  # of the scales: a point off rest, at which no slope vanishes by chance


class Pair(NamedTuple):
    state: str  # or output
    input: str  # or the inner signal of a cascade


def measured_rates(task: Task) -> dict[str, str]:
    """For each state whose time derivative is another state with a sensor, that one."""
    return {name: rate for name, rate in task.plant.rates.items() if rate in task.sensed}


def pid_pairs(task: Task) -> list[Pair]:
    """The measured signals that the spec names, each with an input.

    While inputs are free, each loop gets its own, by the relative gains. Further loops share the input that moves
    them most, and get no integrator.
    """
    plant = task.plant
    sensed = sensed_signals(task)
    inputs = list(task.plant.inputs)
    settled = [objective.signal for objective in task.objectives.values() if objective.settles]
    signals = [*task.set_points, *settled, *(objective.signal for objective in task.objectives.values())]
    named = [name for name in dict.fromkeys(signals) if name in sensed] or sensed
    rates = {plant.rates.get(name) for name in named}  # these serve as derivatives, and get no loop
    controlled = [name for name in named if name not in rates] or named[:1]
    _, own = scipy.optimize.linear_sum_assignment(_pairing_costs(task, controlled[: plant.n_inputs]))
    shared = _pulse_effect(task, controlled)[plant.n_inputs :].argmax(axis=1)
    return [Pair(state, inputs[column]) for state, column in zip(controlled, [*own, *shared], strict=True)]


def cascaded(task: Task, pairs: list[Pair], for_its_lag: bool = False) -> list[Pair] | None:
    """The same loops, where one that has its input to itself drives a measured, limited state on the way to its signal.

    The outer loops keep their places, and the inner ones follow. Where the outer signal acts back on the inner one, as
    a motor's speed does on its current, a further loop on the input takes that out. None if there is no such state.
    `for_its_lag`, a state that is far from its limits serves too, unless it is just the signal's rate.
    """
    plant = task.plant
    n = task.plant.n_states
    aside = np.r_[task.operating_point.x + task.scaling.x * _ASIDE, task.operating_point.u + task.scaling.u * _ASIDE]
    drives = np.nan_to_num(plant.physics.traced().jacobian(aside), nan=1.0) != 0
    room = np.abs(plant.state_limits - task.operating_point.x).min(axis=0)
    outer = list(pairs)
    inner = list[Pair]()
    for number, pair in enumerate(pairs):
        driven = drives[:, plant.signals.index(pair.input)]
        own = task.scaling.model.rows([pair.state])[0] != 0
        leading = own
        for _ in range(n):
            leading = leading | drives[leading, :n].any(axis=0)
        taken = [other.state for other in (*pairs, *inner)]
        free = np.array([name in task.sensed and name not in taken for name in plant.states])
        nearness = np.where(driven & leading & free, task.scaling.x / np.maximum(room, TINY), 0.0)
        if for_its_lag:
            is_the_rate = np.array([name == plant.rates.get(pair.state) for name in plant.states])
            nearness = np.where(driven & leading & free & ~is_the_rate, nearness + 1, 0.0)
        alone = [other.input for other in pairs].count(pair.input) == 1
        if alone and nearness.max() > _NEAR_ITS_LIMIT:
            name = list(plant.states)[nearness.argmax()]
            outer[number] = Pair(pair.state, name)
            inner.append(Pair(name, pair.input))
            if drives[nearness.argmax(), :n][own].any():
                inner.append(pair)
    return outer + inner if inner else None


@np.errstate(all="ignore")
def _pairing_costs(task: Task, names: list[str]) -> np.ndarray:
    """For each of these signals and each input, by Bristol's relative gain array over the operating points.

    The relative gain should be near 1 at the bandwidth, and must not be negative in the steady state, since an
    integrator would then run away once the other loop closes or saturates (Skogestad and Postlethwaite, 2005).
    Nor may the loop's own gain change its sign anywhere that a set-point could be moved to.
    """
    specified = task.corner_points.rows(thinned(np.arange(len(task.corner_points)), _MOST_POINTS))
    gains = _responses(task, names, specified, _BANDWIDTH)
    distance = np.abs(np.log(np.abs(_relative(gains)) + _NO_GAIN)).max(axis=0)
    negative = _relative(_responses(task, names, specified, _STEADY)).real < -_NO_GAIN
    elsewhere = _responses(task, names, _at_other_set_points(task, names, specified), _BANDWIDTH)
    reversed_ = (elsewhere * gains[0].conj()).real < 0
    return np.asarray(distance + _WRONG_SIGN * (negative.mean(axis=0) + reversed_.mean(axis=0)))


def _at_other_set_points(task: Task, names: list[str], specified: OperatingPoints) -> OperatingPoints:
    """The nominal point, and that with one of these states at a time moved across its limits. Those are not trimmed."""
    nominal = specified.x[0]
    rows = [nominal]
    for place, (name, (low, high)) in enumerate(task.plant.states.items()):
        if name in names and np.isfinite(high - low):
            rows += [np.where(np.arange(len(nominal)) == place, low + each * (high - low), nominal) for each in _ACROSS]
    return replace(specified.rows(np.zeros(len(rows), dtype=int)), x=np.array(rows))


def _responses(task: Task, names: list[str], points: OperatingPoints, radians_per_run: float) -> np.ndarray:
    """The frequency response from the inputs to these signals, in scaled units, at each of the points."""
    models = task.scaling.scaled(linearize(task.plant, points, task.outputs, dead_time=False))
    z = np.exp(1j * min(radians_per_run / task.tuning_steps, np.pi / 2))
    to_the_states = np.linalg.solve(z * np.eye(task.plant.n_states) - np.nan_to_num(models.A), np.nan_to_num(models.B))
    return np.asarray(task.scaling.model.rows(names) @ to_the_states)


def _relative(gains: np.ndarray) -> np.ndarray:
    return np.asarray(gains * np.linalg.pinv(gains).mT)


def _pulse_effect(task: Task, names: list[str]) -> np.ndarray:
    """How far a pulse of each input moves each of these signals early in a run, in scaled units."""
    rows = task.scaling.model.rows(names)
    pulse = task.scaling.model.B
    effect = np.zeros((len(names), task.plant.n_inputs))
    for _ in range(max(task.plant.n_states, task.tuning_steps // _PAIRING_SHARE)):
        effect = effect + np.abs(rows @ pulse)
        pulse = task.scaling.model.A @ pulse
        if np.abs(pulse).max() > _DIVERGED:
            break
    return effect
