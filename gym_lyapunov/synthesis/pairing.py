"""Which signals get a PID loop, on which input, and where a cascade fits."""

from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.symbolic import TINY
from gym_lyapunov.synthesis.model import sensed_signals
from gym_lyapunov.tasks import Task

_PAIRING_SHARE = 20  # pairing looks at the first twentieth of a run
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
    """The measured signals that the spec names, each with the input that moves it most.

    While inputs are free, each loop gets its own. Further loops share one, and get no integrator.
    """
    plant, sensed, inputs = task.plant, sensed_signals(task), list(task.plant.inputs)
    settled = [objective.signal for objective in task.objectives.values() if objective.settles]
    signals = [*task.set_points, *settled, *(objective.signal for objective in task.objectives.values())]
    named = [name for name in dict.fromkeys(signals) if name in sensed] or sensed
    rates = {plant.rates.get(name) for name in named}  # these serve as derivatives, and get no loop
    controlled = [name for name in named if name not in rates] or named[:1]
    effect = _pulse_effect(task, controlled)
    _, own = scipy.optimize.linear_sum_assignment(np.log(effect[: plant.n_inputs] + TINY), maximize=True)
    shared = effect[plant.n_inputs :].argmax(axis=1)
    return [Pair(state, inputs[column]) for state, column in zip(controlled, [*own, *shared], strict=True)]


def cascaded(task: Task, pairs: list[Pair], for_its_lag: bool = False) -> list[Pair] | None:
    """The same loops, where one that has its input to itself drives a measured, limited state on the way to its signal.

    The outer loops keep their places, and the inner ones follow. Where the outer signal acts back on the inner one, as
    a motor's speed does on its current, a further loop on the input takes that out. None if there is no such state.
    `for_its_lag`, a state that is far from its limits serves too, unless it is just the signal's rate.
    """
    plant, n = task.plant, task.plant.n_states
    aside = np.r_[task.rest.x + task.scaling.x * _ASIDE, task.rest.u + task.scaling.u * _ASIDE]
    drives = np.nan_to_num(plant.physics.traced().jacobian(aside), nan=1.0) != 0
    room = np.abs(plant.state_limits - task.rest.x).min(axis=0)
    outer, inner = list(pairs), list[Pair]()
    for number, pair in enumerate(pairs):
        driven = drives[:, plant.signals.index(pair.input)]
        own = task.scaling.rows(task.signals, [pair.state])[0] != 0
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
        if alone and not (driven & own).any() and nearness.max() > _NEAR_ITS_LIMIT:
            name = list(plant.states)[nearness.argmax()]
            outer[number] = Pair(pair.state, name)
            inner.append(Pair(name, pair.input))
            if drives[nearness.argmax(), :n][own].any():
                inner.append(pair)
    return outer + inner if inner else None


def _pulse_effect(task: Task, names: list[str]) -> np.ndarray:
    """How far a pulse of each input moves each of these signals early in a run, in scaled units."""
    rows, pulse = task.scaling.rows(task.signals, names), task.scaling.b
    effect = np.zeros((len(names), task.plant.n_inputs))
    for _ in range(max(task.plant.n_states, task.working_steps // _PAIRING_SHARE)):
        effect, pulse = effect + np.abs(rows @ pulse), task.scaling.a @ pulse
        if np.abs(pulse).max() > _DIVERGED:
            break
    return effect
