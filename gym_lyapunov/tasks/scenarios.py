"""A spec's scenarios: the checks on them, and the form in which they are run."""

from collections.abc import Mapping

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.signals import Ends, RandomProcess, Signal, Sine, Table
from gym_lyapunov.plants.adapters.signature import require_parameters
from gym_lyapunov.symbolic.angles import TURN, nearest_angle
from gym_lyapunov.tasks import checks
from gym_lyapunov.tasks.case_set import START
from gym_lyapunov.tasks.spec import Spec

_LEAST_SAMPLES_PER_PERIOD = 4  # of a sine; with fewer, its samples miss its peaks by more than 30%


def check_scenarios(spec: Spec) -> None:
    """Check the names, times, parameters and set-points of the scenarios.

    Args:
        spec: The spec.

    Raises:
        InputError: If nothing happens in a scenario, it changes what the spec does not have, or a signal passes the
            horizon or a state limit, or is too fast for the sampling time.
    """
    if spec.start and START in spec.scenarios:
        raise InputError(f"scenarios.{START}: this is the name of the spec's own start. Choose another.")
    for name, scenario in spec.scenarios.items():
        if scenario.start is None and not (scenario.signals or spec.uncertain or spec.noisy):
            raise InputError(f"scenarios.{name}: nothing happens in it. Give it a start, a target or params.")
        if scenario.at[1] >= spec.horizon:
            raise InputError(f"scenarios.{name}.at: {scenario.at[1]:g} s does not lie before the end of the horizon")
        with located(f"scenarios.{name}.start"):
            _check_start(spec, scenario)
        with located(f"scenarios.{name}.params"):
            _check_parameters(spec, scenario)
        with located(f"scenarios.{name}.from"):
            _require_set_points(spec, list(scenario.origin))
        with located(f"scenarios.{name}.target"):
            _require_set_points(spec, list(scenario.target))
            for key, signal in scenario.target.items():
                with located(key):
                    _check_timing(spec, scenario, signal)
                    _check_path(spec, key, _cut(spec, scenario, key))


def as_run(spec: Spec, set_points: Mapping[str, float]) -> dict[str, Scenario]:
    """Cut each log to the horizon and begin at its first value, and move each angle's set-point to the nearest turn.

    Args:
        spec: The spec, whose scenarios have been checked.
        set_points: Its nominal set-points.

    Returns:
        The scenarios by name.
    """
    scenarios = {}
    for name, scenario in spec.scenarios.items():
        params = {key: _cut(spec, scenario, key) for key in scenario.params}
        target = {key: _cut(spec, scenario, key) for key in scenario.target}
        logs = {key: each.first for key, each in target.items() if isinstance(each, Table) and each.column is not None}
        origin = {**(logs if scenario.start is None else {}), **scenario.origin}
        for key in set(spec.wrap) & set(scenario.target_levels):
            before = set_points[key]
            if key in origin:
                turns = _turns(origin[key], before)
                origin[key] = origin[key][0] + turns, origin[key][1] + turns
                before = float(np.mean(origin[key]))
            if key in target:
                signal = target[key]
                target[key] = signal.plus(_turns(signal.first if isinstance(signal, Table) else signal.level, before))
        scenarios[name] = scenario.model_copy(update={"params": params, "target": target, "origin": origin})
    return scenarios


def _cut(spec: Spec, scenario: Scenario, name: str) -> Signal:
    """One of a scenario's signals. A log ends with the run, and an angle jumps the short way round."""
    signal = scenario.signals[name]
    if not isinstance(signal, Table):
        return signal
    if name in spec.wrap:
        moves = np.diff(signal.values.mean(axis=1))
        jumps = (np.diff(signal.times) == 0) | (signal.column is not None)  # a logged angle wraps between any two rows
        turns = np.r_[0.0, np.cumsum(np.where(jumps, -TURN * np.round(moves / TURN), 0.0))]
        signal = signal.model_copy(update={"values": signal.values + turns[:, None]})
    return signal if signal.column is None else signal.until(spec.horizon - scenario.at[1], spec.plant.dt)


def _turns(ends: Ends, reference: float) -> float:
    """The whole turns, in radians, that bring the middle of a range nearest to another angle."""
    middle = float(np.mean(ends))
    return float(nearest_angle(middle, reference)) - middle


def _check_start(spec: Spec, scenario: Scenario) -> None:
    plant = spec.plant
    require_known("state", scenario.start or {}, plant.states)
    for state, name in scenario.start_parameters.items():
        with located(state):
            require_known("parameter", [name], checks.single_numbers(plant))
            nominal = float(plant.params[name])
            values = [nominal, *spec.uncertain.get(name, ()), *scenario.parameter_levels.get(name, ())]
            low, high = plant.states[state]
            if outside := [value for value in values if not low <= value <= high]:
                unit = spec.unit(state)
                raise InputError(
                    f"{name} can be {unit.text(outside[0], 'g')}, outside the limits {unit.span(low, high)}"
                )


def _check_parameters(spec: Spec, scenario: Scenario) -> None:
    plant = spec.plant
    require_parameters(plant.dynamics, scenario.params, checks.single_numbers(plant))
    for name, signal in scenario.params.items():
        with located(name):
            if name in spec.delay_parameters:
                raise InputError(
                    "it gives a dead time, which cannot change during a run. Give its range under uncertain."
                )
            _check_timing(spec, scenario, signal)
            _cut(spec, scenario, name)
    checks.require_same_order(plant, {name: signal.extent for name, signal in scenario.params.items()})
    checks.require_effects(spec, list(scenario.params), "its change would test nothing", "the scenario")


def _check_timing(spec: Spec, scenario: Scenario, signal: Signal) -> None:
    dt = spec.plant.dt
    is_cut = isinstance(signal, Table) and signal.column is not None and not signal.smooth
    if not is_cut and scenario.at[1] + signal.duration > spec.horizon:
        after = f" after an event at {scenario.at[1]:g} s" if scenario.is_timed else ""
        raise InputError(f"its last time, {signal.duration:g} s{after}, lies beyond the horizon")
    if isinstance(signal, Sine) and signal.frequency[1] * dt * _LEAST_SAMPLES_PER_PERIOD > 1:
        raise InputError(
            f"frequency: a period needs {_LEAST_SAMPLES_PER_PERIOD} samples, so the limit is "
            f"{1 / (_LEAST_SAMPLES_PER_PERIOD * dt):g} Hz, not {signal.frequency[1]:g}. Shorten dt."
        )
    if isinstance(signal, RandomProcess) and signal.time[0] < dt:
        raise InputError(f"time: the correlation time must be at least one sample, {dt:g} s, not {signal.time[0]:g} s")


def _require_set_points(spec: Spec, names: list[str]) -> None:
    for name in names:
        if spec.target and name not in spec.target and name in spec.signals:
            raise InputError(f"{name} has no set-point to move. Give it one under the spec's own target.")
        require_known("target", [name], spec.target or [*spec.plant.states, *spec.plant.readout.names])
    checks.require_no_feedthrough(spec, names, "have a set-point")


def _check_path(spec: Spec, name: str, signal: Signal) -> None:
    """Refuse a set-point that leaves its limits on the way. Where it ends is checked with its equilibrium."""
    if signal.is_step:
        return
    low, high = {**spec.plant.states, **spec.plant.limits}.get(name, (-np.inf, np.inf))
    values = signal.values[:-1].ravel() if isinstance(signal, Table) else np.array(signal.extent)
    if len(outside := values[(values < low) | (values > high)]):
        unit = spec.unit(name)
        raise InputError(f"it passes {unit.text(outside[0], 'g')}, outside the limits {unit.span(low, high)}")
