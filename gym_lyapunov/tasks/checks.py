"""Checks for the mistakes in a spec that show before anything is solved. Each error gives its remedy."""

import numbers
from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import require_dead_time
from gym_lyapunov.plants.adapters.signature import require_parameters
from gym_lyapunov.plants.adapters.transfer import Transfer
from gym_lyapunov.tasks.case_set import START
from gym_lyapunov.tasks.spec import Spec


def check_uncertain(spec: Spec) -> None:
    """Check the ranges of the uncertain parameters.

    Args:
        spec: The spec.

    Raises:
        InputError: If a parameter is unknown, is no single number or has no effect, or if its range misses its nominal
            value or changes a transfer function's order.
    """
    plant = spec.plant
    require_parameters(plant.dynamics, spec.uncertain, list(plant.params))
    for name, (low, high) in spec.uncertain.items():
        nominal = plant.params[name]
        if not isinstance(nominal, numbers.Real):
            raise InputError(f"{name}: only a parameter that is a single number can be uncertain")
        if not low <= float(nominal) <= high:
            unit = spec.unit(name)
            raise InputError(
                f"{name}: its nominal value {unit.text(float(nominal), 'g')} under params lies outside "
                f"{unit.span(low, high)}. Correct one of them, so that tuning, scores and proofs concern the same "
                "plant."
            )
    _require_same_order(plant, spec.uncertain)
    _require_effects(spec, list(spec.uncertain), "its range would test nothing", "uncertain")


def check_scenarios(spec: Spec) -> None:
    """Check the names, parameters and set-points of the scenarios.

    Args:
        spec: The spec.

    Raises:
        InputError: If nothing happens in a scenario, it changes what the spec does not have, or a profile passes the
            horizon or a state limit.
    """
    plant = spec.plant
    if spec.start and START in spec.scenarios:
        raise InputError(f"scenarios.{START}: this is the name of the spec's own start. Choose another.")
    for name, scenario in spec.scenarios.items():
        if scenario == Scenario() and not (spec.uncertain or spec.noisy):
            raise InputError(f"scenarios.{name}: nothing happens in it. Give it a start, a target or params.")
        with located(f"scenarios.{name}.params"):
            require_parameters(plant.dynamics, scenario.params, _single_numbers(plant))
            _require_same_order(plant, scenario.params)
            _require_effects(spec, list(scenario.params), "its change would test nothing", "the scenario")
        with located(f"scenarios.{name}.target"):
            for signal, profile in scenario.target.items():
                if spec.target and signal not in spec.target and signal in spec.signals:
                    raise InputError(f"{signal} has no set-point to move. Give it one under the spec's own target.")
                require_known("target", [signal], spec.target or [*plant.states, *plant.readout.names])
                if profile.times[-1] > spec.horizon:
                    raise InputError(f"{signal}: its last time, {profile.times[-1]:g} s, lies beyond the horizon")
                low, high = plant.states.get(signal, (-np.inf, np.inf))
                if on_the_way := [value for value in np.ravel(profile.values[:-1]) if not low <= value <= high]:
                    passed = spec.unit(signal).text(on_the_way[0], "g")
                    limits = spec.unit(signal).span(low, high)
                    raise InputError(f"{signal}: it passes {passed}, outside the limits {limits}")


def check_units(spec: Spec) -> None:
    """Check the names under `units`.

    Args:
        spec: The spec.

    Raises:
        InputError: If one is no signal or parameter of the plant.
    """
    known = [*spec.signals, *spec.plant.params]
    if others := [name for name in spec.units if name not in known]:
        require_known("name", others, [*known, *spec.plant.readout.names])


def check_sensors(spec: Spec) -> None:
    """Check the names and the delays of the sensors.

    Args:
        spec: The spec.

    Raises:
        InputError: If a name is unknown, a delay cannot be simulated, or only parameters are measured.
    """
    plant = spec.plant
    for name, sensor in spec.sensed.items():
        if name not in (*plant.states, *spec.outputs):
            require_known(
                "state, output or parameter", [name], [*plant.states, *plant.readout.names, *_single_numbers(plant)]
            )
        with located(f"{name}.delay"):
            require_dead_time(sensor.delay, plant.dt, plant.method == "discrete")
    if len(spec.measured_parameters) == len(spec.sensed):
        raise InputError("feedback needs a sensor on at least one state or output")


def check_inputs(spec: Spec, varied: Sequence[str]) -> None:
    """Check that every input appears in the dynamics.

    Args:
        spec: The spec.
        varied: The names of the parameters that differ between cases. The others have their nominal values.

    Raises:
        InputError: If an input has no effect.
    """
    plant = spec.plant
    tape = plant.physics.traced(varied).tape
    for place, name in enumerate(plant.inputs, plant.n_states):
        if not tape.uses(place):
            raise InputError(
                f"inputs.{name}: it has no effect on the dynamics ({plant.physics.place}). "
                "Use it there, or leave it out of inputs."
            )


def _single_numbers(plant: Plant) -> list[str]:
    return [name for name, value in plant.params.items() if isinstance(value, numbers.Real)]


def _require_same_order(plant: Plant, ranges: Mapping[str, tuple[float, float]]) -> None:
    if isinstance(plant.dynamics, Transfer):
        for name, ends in ranges.items():
            plant.dynamics.require_same_order(plant.params, name, ends)


def _require_effects(spec: Spec, names: list[str], consequence: str, place: str) -> None:
    tape = spec.plant.equilibrium_equations(names, spec.outputs).tape if names else None
    for index, name in enumerate(names, len(spec.signals)):
        if tape is not None and not tape.uses(index):
            raise InputError(
                f"{name}: it has no effect on the dynamics ({spec.plant.physics.place}), so {consequence}. "
                f"Use it there, or leave it out of {place}."
            )
