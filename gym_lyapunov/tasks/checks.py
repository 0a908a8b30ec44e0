"""What makes a task impossible or meaningless, each with its remedy."""

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import require_dead_time
from gym_lyapunov.plants.adapters.signature import require_parameters
from gym_lyapunov.plants.adapters.transfer import Transfer
from gym_lyapunov.symbolic import HUGE
from gym_lyapunov.tasks.case_groups import START
from gym_lyapunov.tasks.steady import ends_of, points_at
from gym_lyapunov.trim.equilibria import GUESS

if TYPE_CHECKING:
    from gym_lyapunov.tasks.task import Task

_LARGEST_STATE = 0.1 * HUGE
_UNSEEN = 1e-9  # in scaled units
_NOT_DECAYING = 1 - 1e-7  # a repeated pole at 1 is found only to the root of rounding
_PART_OF_A_MODE = 0.1


def check_uncertain(task: "Task") -> None:
    plant = task.plant
    require_parameters(plant.dynamics, task.uncertain, list(plant.params))
    for name, (low, high) in task.uncertain.items():
        nominal = plant.params[name]
        if not isinstance(nominal, numbers.Real):
            raise InputError(f"{name}: only a parameter that is a single number can be uncertain")
        if not low <= float(nominal) <= high:
            unit = task.unit(name)
            raise InputError(
                f"{name}: its nominal value {unit.text(float(nominal), 'g')} under params lies outside "
                f"{unit.span(low, high)}. Correct one of them, so that tuning, scores and proofs concern the same "
                "plant."
            )
    _require_same_order(plant, task.uncertain)
    _require_effects(task, list(task.uncertain), "its range would test nothing", "uncertain")


def check_scenarios(task: "Task") -> None:
    plant = task.plant
    if task.start and START in task.scenarios:
        raise InputError(f"scenarios.{START}: this is the name of the spec's own start. Choose another.")
    for name, scenario in task.scenarios.items():
        if scenario == Scenario() and not (task.uncertain or task.case_layout.noisy):
            raise InputError(f"scenarios.{name}: nothing happens in it. Give it a start, a target or params.")
        with located(f"scenarios.{name}.params"):
            require_parameters(plant.dynamics, scenario.params, _single_numbers(plant))
            _require_same_order(plant, scenario.params)
            _require_effects(task, list(scenario.params), "its change would test nothing", "the scenario")
        with located(f"scenarios.{name}.target"):
            for signal, profile in scenario.target.items():
                if task.target and signal not in task.target and signal in task.signals:
                    raise InputError(f"{signal} has no set-point to move. Give it one under the spec's own target.")
                require_known("target", [signal], task.target or [*plant.states, *plant.readout.names])
                if profile.times[-1] > task.horizon:
                    raise InputError(f"{signal}: its last time, {profile.times[-1]:g} s, lies beyond the horizon")
                low, high = plant.states.get(signal, (-np.inf, np.inf))
                if on_the_way := [value for value in np.ravel(profile.values[:-1]) if not low <= value <= high]:
                    passed, limits = task.unit(signal).text(on_the_way[0], "g"), task.unit(signal).span(low, high)
                    raise InputError(f"{signal}: it passes {passed}, outside the limits {limits}")


def check_something_to_do(task: "Task") -> None:
    if (task.starts == task.operating_point.x).all() and not (task.uncertain or task.scenarios):
        raise InputError(
            "start: every state starts at its rest value, so there is nothing to do. Give a start or a scenario."
        )


def check_units(task: "Task") -> None:
    known = [*task.signals, *task.plant.params]
    if others := [name for name in task.units if name not in known]:
        require_known("name", others, [*known, *task.plant.readout.names])


def check_sensors(task: "Task") -> None:
    plant = task.plant
    for name, sensor in task.sensed.items():
        if name not in (*plant.states, *task.outputs):
            require_known(
                "state, output or parameter", [name], [*plant.states, *plant.readout.names, *_single_numbers(plant)]
            )
        with located(f"{name}.delay"):
            require_dead_time(sensor.delay, plant.dt, plant.method == "discrete")
    if len(task.measured_parameters) == len(task.sensed):
        raise InputError("feedback needs a sensor on at least one state or output")


def check_inputs(task: "Task") -> None:
    plant = task.plant
    tape = plant.physics.traced(task.varied).tape
    for place, name in enumerate(plant.inputs, plant.n_states):
        if not tape.uses(place):
            raise InputError(
                f"inputs.{name}: it has no effect on the dynamics ({plant.physics.place}). "
                "Use it there, or leave it out of inputs."
            )


def check_sizes(task: "Task") -> None:
    sizes = np.abs(task.operating_point.x) + task.scaling.x
    if sizes.max() > _LARGEST_STATE:
        raise InputError(
            f"{list(task.plant.states)[sizes.argmax()]} reaches about {sizes.max():.1g}, which is too near the "
            f"{HUGE:g} at which a state counts as having run away. Measure it, or the time, in other units."
        )


def check_detectable(task: "Task") -> None:
    """Every mode that does not die away by itself must show in some sensor."""
    if set(task.plant.states) <= set(task.sensed):
        return
    a, seen = task.scaling.a, [name for name in task.sensed if name not in task.measured_parameters]
    change = a - np.eye(len(a))
    change /= max(np.abs(change).max(), _UNSEEN)
    hidden = scipy.linalg.null_space(task.scaling.rows(task.signals, seen), _UNSEEN)
    while hidden.size:  # keep the directions that stay hidden as the plant moves
        _, leaks, directions = np.linalg.svd(change @ hidden - hidden @ (hidden.T @ change @ hidden))
        if not (leaks > _UNSEEN).any():
            break
        hidden = hidden @ directions[leaks <= _UNSEEN].T
    poles, shapes = np.linalg.eig(hidden.T @ a @ hidden)
    if (np.abs(poles) > _NOT_DECAYING).any():
        worst = np.abs(poles).argmax()
        sizes, growth = np.abs(hidden @ shapes[:, worst]), np.log(np.abs(poles[worst])) / task.plant.dt
        states = [
            name for name, size in zip(task.plant.states, sizes, strict=True) if size > _PART_OF_A_MODE * sizes.max()
        ]
        how = (
            f"unstable, growing at {growth:.3g} /s,"
            if np.abs(poles[worst]) > 2 - _NOT_DECAYING
            else "undamped or drifting,"
        )
        raise InputError(
            f"a mode of {', '.join(states)} is {how} and cannot be seen from {', '.join(seen)}. "
            f"Add a sensor that it moves, such as {list(task.plant.states)[sizes.argmax()]}."
        )


def check_holdable(task: "Task") -> None:
    """Each scenario must begin and end at an equilibrium within the limits, at every corner."""
    plant, limits = task.plant, {**task.plant.states, **task.plant.inputs}
    scenarios: list[str | None] = [*task.scenarios]
    if any(scenario.start is None for scenario in task.scenarios.values()):
        scenarios.insert(0, None)  # for the steady operation in which they begin

    def listed(values: Mapping[str, float], style: str = "g") -> str:
        return ", ".join(f"{name} = {task.unit(name).text(value, style)}" for name, value in values.items())

    for scenario in scenarios:
        points = points_at(task, ends_of(task, scenario))
        values = np.hstack([points.x, points.u])
        low, high = np.transpose(list(limits.values()))
        outside = (values < low) | (values > high)
        if not (failing := ~points.at_rest | outside.any(axis=1)).any():
            continue
        row = int(failing.argmax())
        targets = {**task.set_points, **dict(zip(task.case_layout.moved, points.targets[row], strict=True))}
        asked = listed(targets) or "the origin"
        given = listed(dict(zip(task.varied, points.params[row], strict=True)))
        need, place = "The search found no equilibrium there", int(outside[row].argmax())
        if points.at_rest[row]:
            need = f"That needs {listed({plant.signals[place]: values[row, place]}, '.4g')}, outside its limits"
        raise InputError(
            f"{'target' if scenario is None else f'scenarios.{scenario}'}: the inputs cannot hold {asked}"
            f"{f' with {given}' if given else ''}. {need}. Choose a target that they can hold, or widen the limits."
            f"{'' if points.at_rest[row] else f' {GUESS}'}"
            f"{max((task.unit(name).reminder for name in targets), default='')}"
        )


def _single_numbers(plant: Plant) -> list[str]:
    return [name for name, value in plant.params.items() if isinstance(value, numbers.Real)]


def _require_same_order(plant: Plant, ranges: Mapping[str, tuple[float, float]]) -> None:
    if isinstance(plant.dynamics, Transfer):
        for name, ends in ranges.items():
            plant.dynamics.require_same_order(plant.params, name, ends)


def _require_effects(task: "Task", names: list[str], consequence: str, place: str) -> None:
    tape = task.plant.drift(names, task.outputs).tape if names else None
    for index, name in enumerate(names, len(task.signals)):
        if tape is not None and not tape.uses(index):
            raise InputError(
                f"{name}: it has no effect on the dynamics ({task.plant.physics.place}), so {consequence}. "
                f"Use it there, or leave it out of {place}."
            )
