"""What a model stores of its env, so that its policy can become a controller."""

from typing import NotRequired, TypedDict, cast

from gym_lyapunov.controllers import ActionMap, ControllerInterface, Features
from gym_lyapunov.files import JsonObject


class Wiring(TypedDict):
    """The stored fields of the `Network` that runs a policy, except for its layers. Stored models keep it.

    Attributes:
        states: The names of the plant's states.
        inputs: The names of its inputs.
        dt: The sampling time in seconds.
        input_limits: The lower and the upper limits of the inputs.
        rest_state: The state at the nominal equilibrium.
        rest_input: The input at the nominal equilibrium.
        sensors: The names of the measured signals, if those are not the states.
        feedforward: The stored feedforward, if the controller has one.
        first_targets: The set-points after a reset, if those are not the nominal ones.
        safe_input: What each input is given on a reading that is not finite, if the controller stores that.
        resolution: The step between each input's levels, if any has levels.
        wrap: The names of the measurements and set-points that are angles, if there are any.
        observer: The stored `Features`.
        drive: The stored `ActionMap`.
        hold: The number of plant steps for which one action is held.
    """

    states: list[str]
    inputs: list[str]
    dt: float
    input_limits: list[list[float]]
    rest_state: list[float]
    rest_input: list[float]
    sensors: NotRequired[list[str]]
    feedforward: NotRequired[JsonObject]
    first_targets: NotRequired[list[float]]
    safe_input: NotRequired[list[float | None]]
    resolution: NotRequired[list[float]]
    wrap: NotRequired[list[str]]
    observer: JsonObject
    drive: JsonObject
    hold: int


def wiring_for(interface: ControllerInterface, features: Features, action_map: ActionMap, hold: int) -> Wiring:
    """Collect what a policy needs to become a controller.

    Args:
        interface: The signals, limits and equilibrium of that controller.
        features: How a reading becomes an observation.
        action_map: How an action becomes the plant's inputs.
        hold: The number of plant steps for which one action is held.

    Returns:
        The wiring, as data for JSON.
    """
    parts = (interface, features, action_map)
    fields, observer, drive = (part.model_dump(mode="json", exclude_none=True) for part in parts)
    return cast(Wiring, {**fields, "observer": observer, "drive": drive, "hold": hold})
