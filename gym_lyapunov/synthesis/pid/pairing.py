"""Loop pairing: which signals get a PID loop, on which input, and where a cascade fits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.linear import linearize
from gym_lyapunov.symbolic import TINY
from gym_lyapunov.synthesis.design_model import sensed_signals
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

# The frequencies of the relative gain array, in radians per run. A run lasts about three settling times.
_STEADY_STATE = 0.1
_BANDWIDTH = 10.0

_NEGLIGIBLE_GAIN = 1e-6  # a relative gain
_WRONG_SIGN_COST = 10.0  # on the scale of the logarithm of a relative gain
_MOST_POINTS = 64  # operating points at which the relative gains are computed
_SET_POINT_FRACTIONS = np.linspace(0.15, 0.85, 6)  # of the way between a state's limits
_PULSE_DIVISOR = 20  # a pulse response is summed over the first twentieth of a run
_DIVERGED = 1e6  # in scaled units
_NEAR_ITS_LIMIT = 0.3  # of the distance to a limit: a state whose scale is less than this needs no clamp
_GENERIC_OFFSET = 1 / 7  # of the scales: this far from the equilibrium, no derivative vanishes by chance


class Pair(NamedTuple):
    """The two ends of one PID loop.

    Attributes:
        state: The name of the measured state or output that the loop controls.
        input: The name of the input that it drives or, for the outer loop of a cascade, of the inner signal.
    """

    state: str
    input: str


def measured_rates(task: Task) -> dict[str, str]:
    """Find the states whose time derivative is another state with a sensor.

    Args:
        task: The task.

    Returns:
        The name of that derivative, by the name of the state.
    """
    return {name: rate for name, rate in task.plant.rates.items() if rate in task.sensed}


def pid_pairs(task: Task) -> list[Pair]:
    """Pair each measured signal that the spec names with an input.

    While inputs are free, each loop gets its own, by the relative gain array. Each further loop shares the input that
    moves its signal most, and gets no integrator. If the spec names no measured signal, all of them count.

    Args:
        task: The task.

    Returns:
        The loops: those on set-points first, and then those on signals that must settle.
    """
    plant = task.plant
    sensed = sensed_signals(task)
    inputs = list(plant.inputs)
    settled = [objective.signal for objective in task.objectives.values() if objective.settles]
    signals = [*task.set_points, *settled, *(objective.signal for objective in task.objectives.values())]
    named = [name for name in dict.fromkeys(signals) if name in sensed] or sensed
    rates = {plant.rates.get(name) for name in named}  # these serve as derivatives, and get no loop
    controlled = [name for name in named if name not in rates] or named[:1]
    _, own_inputs = scipy.optimize.linear_sum_assignment(_pairing_costs(task, controlled[: plant.n_inputs]))
    shared_inputs = _pulse_effect(task, controlled)[plant.n_inputs :].argmax(axis=1)
    columns = [*own_inputs, *shared_inputs]
    return [Pair(state, inputs[column]) for state, column in zip(controlled, columns, strict=True)]


def cascaded(task: Task, pairs: list[Pair], for_its_lag: bool = False) -> list[Pair] | None:
    """Turn loops into cascades, where a measured state lies between a loop's input and its signal.

    The loop must have its input to itself. The inner state is the one that comes nearest to its limits, which a clamp
    on its set-point can then keep. Where the outer signal acts back on the inner one, as a motor's speed does on its
    current, a further loop on the input decouples the two.

    Args:
        task: The task.
        pairs: The loops without cascades, from `pid_pairs`.
        for_its_lag: Whether a state that is far from its limits serves too, since an inner loop shortens its lag.
            The rate of the outer signal then does not.

    Returns:
        The outer loops in their old places, and then each inner loop, followed by its decoupling loop if it has one.
        None if no loop has such a state.
    """
    plant = task.plant
    n = plant.n_states
    equilibrium = task.operating_point
    scaling = task.scaling
    generic_point = np.r_[equilibrium.x + scaling.x * _GENERIC_OFFSET, equilibrium.u + scaling.u * _GENERIC_OFFSET]
    depends_on = np.nan_to_num(plant.physics.traced().jacobian(generic_point), nan=1.0) != 0  # of shape (n, n + m)
    distance_to_limit = np.abs(plant.state_limits - equilibrium.x).min(axis=0)
    outer = list(pairs)
    inner = list[Pair]()
    for number, pair in enumerate(pairs):
        driven = depends_on[:, plant.signals.index(pair.input)]
        in_the_signal = scaling.model.rows([pair.state])[0] != 0
        upstream = in_the_signal
        for _ in range(n):
            upstream = upstream | depends_on[upstream, :n].any(axis=0)
        taken = [other.state for other in (*pairs, *inner)]
        free = np.array([name in task.sensed and name not in taken for name in plant.states])
        eligible = driven & upstream & free
        nearness = np.where(eligible, scaling.x / np.maximum(distance_to_limit, TINY), 0.0)
        if for_its_lag:
            is_the_rate = np.array([name == plant.rates.get(pair.state) for name in plant.states])
            nearness = np.where(eligible & ~is_the_rate, nearness + 1, 0.0)  # so that each passes the threshold
        has_own_input = [other.input for other in pairs].count(pair.input) == 1
        if has_own_input and nearness.max() > _NEAR_ITS_LIMIT:
            place = nearness.argmax()
            name = list(plant.states)[place]
            outer[number] = Pair(pair.state, name)
            inner.append(Pair(name, pair.input))
            acts_back = depends_on[place, :n][in_the_signal].any()
            if acts_back:
                inner.append(pair)
    return outer + inner if inner else None


@np.errstate(all="ignore")
def _pairing_costs(task: Task, names: list[str]) -> np.ndarray:
    """The cost of pairing each of these signals with each input, by Bristol's relative gain array.

    The relative gain should be near 1 at the bandwidth, and must not be negative in the steady state, since an
    integrator would then run away once the other loop closes or saturates (Skogestad and Postlethwaite, 2005).
    Nor may the loop's own gain change its sign anywhere that a set-point could be moved to.
    """
    corners = task.corner_points.thinned(_MOST_POINTS)
    gains = _frequency_responses(task, names, corners, _BANDWIDTH)
    distance_from_one = np.abs(np.log(np.abs(_relative_gain_array(gains)) + _NEGLIGIBLE_GAIN)).max(axis=0)
    steady_gains = _frequency_responses(task, names, corners, _STEADY_STATE)
    is_negative = _relative_gain_array(steady_gains).real < -_NEGLIGIBLE_GAIN
    gains_elsewhere = _frequency_responses(task, names, _at_other_set_points(task, names, corners), _BANDWIDTH)
    is_reversed = (gains_elsewhere * gains[0].conj()).real < 0
    return np.asarray(distance_from_one + _WRONG_SIGN_COST * (is_negative.mean(axis=0) + is_reversed.mean(axis=0)))


def _at_other_set_points(task: Task, names: list[str], corners: OperatingPoints) -> OperatingPoints:
    """The nominal point, and that with one of these states at a time moved between its limits, without trimming."""
    nominal = corners.x[0]
    rows = [nominal]
    for place, (name, (low, high)) in enumerate(task.plant.states.items()):
        if name in names and np.isfinite(high - low):
            is_moved = np.arange(len(nominal)) == place
            rows += [np.where(is_moved, low + fraction * (high - low), nominal) for fraction in _SET_POINT_FRACTIONS]
    return replace(corners.rows(np.zeros(len(rows), dtype=int)), x=np.array(rows))


def _frequency_responses(task: Task, names: list[str], points: OperatingPoints, radians_per_run: float) -> np.ndarray:
    """The response from the inputs to these signals, in scaled units, of shape (points, signals, n_inputs)."""
    models = task.scaling.scaled(linearize(task.plant, points, task.outputs, dead_time=False))
    z = np.exp(1j * min(radians_per_run / task.tuning_steps, np.pi / 2))
    to_the_states = np.linalg.solve(z * np.eye(task.plant.n_states) - np.nan_to_num(models.A), np.nan_to_num(models.B))
    return np.asarray(task.scaling.model.rows(names) @ to_the_states)


def _relative_gain_array(gains: np.ndarray) -> np.ndarray:
    return np.asarray(gains * np.linalg.pinv(gains).mT)


def _pulse_effect(task: Task, names: list[str]) -> np.ndarray:
    """How far a pulse of each input moves each of these signals early in a run, in scaled units."""
    model = task.scaling.model
    rows = model.rows(names)
    response = model.B
    effect = np.zeros((len(names), task.plant.n_inputs))
    for _ in range(max(task.plant.n_states, task.tuning_steps // _PULSE_DIVISOR)):
        effect = effect + np.abs(rows @ response)
        response = model.A @ response
        if np.abs(response).max() > _DIVERGED:
            break
    return effect
