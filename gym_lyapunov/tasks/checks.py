"""Checks for the mistakes in a spec that show before anything is solved. Each error gives its remedy."""

import numbers
from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import require_dead_time
from gym_lyapunov.plants.adapters.signature import require_parameters
from gym_lyapunov.plants.adapters.transfer import Transfer
from gym_lyapunov.plants.mismatch import dead_times
from gym_lyapunov.symbolic.angles import TURN
from gym_lyapunov.tasks.spec import Spec

_ROUNDING = 1e-2  # relative: limits of [-3.15, 3.15] are meant as one turn


def check_uncertain(spec: Spec) -> None:
    """Check the ranges of the uncertain parameters.

    Args:
        spec: The spec.

    Raises:
        InputError: If a parameter is unknown, is no single number or has no effect, or if its range misses its nominal
            value, changes a transfer function's order or gives a dead time that cannot be simulated.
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
        if name in spec.delay_parameters:
            with located(name):
                _check_dead_times(spec, name, low, high)
    require_same_order(plant, spec.uncertain)
    others = [name for name in spec.uncertain if name not in spec.delay_parameters]
    require_effects(spec, others, "its range would test nothing", "uncertain")


def _check_dead_times(spec: Spec, name: str, low: float, high: float) -> None:
    plant = spec.plant
    if low < 0:
        raise InputError(f"it gives a dead time, so it cannot be {low:g}")
    for each in dead_times(plant, spec.sensed):
        if each.parameter == name:
            require_dead_time((each.samples + float(each.error(plant, high))) * plant.dt, plant.dt, discrete=False)


def check_wrap(spec: Spec) -> None:
    """Check the names and the limits of the angles that wrap.

    Args:
        spec: The spec.

    Raises:
        InputError: If one is no state or output, or has limits that would stop it from going the short way round.
    """
    plant = spec.plant
    for name in spec.wrap:
        require_known("state or output", [name], [*plant.states, *plant.readout.names])
        low, high = {**plant.states, **plant.limits}.get(name, (-np.inf, np.inf))
        if high - low <= TURN * (1 + _ROUNDING):
            raise InputError(
                f"{name}: within its limits {spec.unit(name).span(low, high)} it cannot always go the short way round. "
                "If it turns freely, give it the limits [-.inf, .inf]. If it has end stops, leave it out of wrap."
            )


def check_schedule(spec: Spec) -> None:
    """Check the name under `schedule`.

    Args:
        spec: The spec.

    Raises:
        InputError: If it has neither a set-point nor a sensor.
    """
    if spec.schedule is not None:
        require_known("target or sensor", [spec.schedule], [*spec.target, *spec.sensed])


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
                "state, output or parameter", [name], [*plant.states, *plant.readout.names, *single_numbers(plant)]
            )
        with located(f"{name}.delay"):
            require_dead_time(sensor.delay, plant.dt, plant.method == "discrete")
    require_no_feedthrough(spec, list(spec.sensed), "have a sensor")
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


def require_no_feedthrough(spec: Spec, names: Sequence[str], use: str) -> None:
    """Refuse an output that depends on the input where feedback would need it, since that is an algebraic loop.

    Args:
        spec: The spec.
        names: The names of some signals or parameters.
        use: What such an output cannot do, such as "have a sensor".
    """
    if direct := [name for name in names if name in spec.outputs and name in spec.plant.readout.direct]:
        raise InputError(f"{direct[0]} depends on the input, so it cannot {use}. Add its sensor's lag as a state.")


def single_numbers(plant: Plant) -> list[str]:
    """List the parameters that can vary.

    Args:
        plant: The plant.

    Returns:
        The names of those that are single numbers.
    """
    return [name for name, value in plant.params.items() if isinstance(value, numbers.Real)]


def require_same_order(plant: Plant, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Refuse ranges over which a transfer function would lose a pole.

    Args:
        plant: The plant.
        ranges: The (low, high) of some parameters.
    """
    if isinstance(plant.dynamics, Transfer):
        for name, ends in ranges.items():
            plant.dynamics.require_same_order(plant.params, name, ends)


def require_effects(spec: Spec, names: list[str], consequence: str, place: str) -> None:
    """Refuse a parameter that appears in neither the dynamics nor the outputs.

    Args:
        spec: The spec.
        names: The names of the parameters.
        consequence: What follows from that, for the message.
        place: Where the spec names them.
    """
    tape = spec.plant.equilibrium_equations(names, spec.outputs).tape if names else None
    for index, name in enumerate(names, len(spec.signals)):
        if tape is not None and not tape.uses(index):
            raise InputError(
                f"{name}: it has no effect on the dynamics ({spec.plant.physics.place}), so {consequence}. "
                f"Use it there, or leave it out of {place}."
            )
