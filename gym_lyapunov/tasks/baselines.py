"""Controllers that a spec gives, to be compared as they are."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from gym_lyapunov.controllers import LQR, PID, Controller, ControllerInterface, Fuzzy, FuzzySystem, Loop, Supervisory
from gym_lyapunov.controllers.fuzzy import diagonal_rules
from gym_lyapunov.controllers.fuzzy_system import Port
from gym_lyapunov.controllers.importing import read_controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Number, Numbers, Positive, Strict
from gym_lyapunov.tasks.references import find
from gym_lyapunov.trim import OperatingPoint


class Weights(Strict):
    """The weights of a baseline LQR.

    Attributes:
        Q: The weight on the states, as a matrix or its diagonal.
        R: The weight on the inputs, as a matrix or its diagonal.
    """

    Q: Numbers
    R: Numbers


class Diagonal(Strict):
    """The settings of a baseline fuzzy PD controller with a diagonal rule table.

    Attributes:
        reach: For each of 1 to 4 measured signals, the size of the error at its outermost sets.
        output: What is added to each input for the largest positive errors.
    """

    reach: dict[str, Positive]
    output: Numbers


class Declared(Strict):
    """A baseline that is written in scikit-fuzzy.

    Attributes:
        system: A `ControlSystem`, a function that returns one, or a reference to either, such as `rules.py:system`.
        ports: The signal that each fuzzy variable stands for. By default it is the one of the variable's own name.
    """

    system: object
    ports: dict[str, Port] = Field(default_factory=dict)

    @field_validator("system")
    @classmethod
    def _found(cls, system: object, info: ValidationInfo) -> object:
        if isinstance(system, str):
            system = find(system, Path((info.context or {}).get("folder", ".")), any_object=True)
        return system() if callable(system) else system


class Blend(Strict):
    """A baseline that is a fixed weighted mean of other controllers.

    Attributes:
        of: The recipes of those controllers.
        weights: A weight for each.
    """

    of: Annotated[list["Fixed"], Field(min_length=1)]
    weights: list[Number]


class Fixed(Strict):
    """The recipe of a controller that is given, not tuned. Exactly one key is set, besides `feedforward` for a PID.

    Attributes:
        file: A controller's JSON file or an ONNX network, relative to the spec.
        pid: The loops of a PID controller.
        lqr: The weights of an LQR.
        fuzzy: The settings of a diagonal fuzzy table.
        skfuzzy: A scikit-fuzzy system.
        blend: A fixed blend of other recipes.
        feedforward: Whether a `pid` has the feedforward of the tuned controllers. By default it is the textbook one.
    """

    file: Path | None = None
    pid: list[Loop] | None = None
    lqr: Weights | None = None
    fuzzy: Diagonal | None = None
    skfuzzy: Declared | None = None
    blend: Blend | None = None
    feedforward: bool = False

    @field_validator("file")
    @classmethod
    def _beside_the_spec(cls, path: Path, info: ValidationInfo) -> Path:
        return Path((info.context or {}).get("folder", "."), path)

    @model_validator(mode="after")
    def _one(self) -> Self:
        kind = self.one_of(*(name for name in Fixed.model_fields if name != "feedforward"))
        if self.feedforward and kind != "pid":
            raise InputError("feedforward: only a pid has this choice")
        return self

    def build(self, plant: Plant, frame: ControllerInterface) -> Controller:
        """Build the controller.

        Args:
            plant: The plant, for which an LQR is designed.
            frame: The controller's interface. A JSON file has its own.

        Returns:
            The controller.
        """
        if self.pid is not None:
            pid = PID(**frame, loops=tuple(self.pid))
            return pid if self.feedforward else pid.without_feedforward()
        if self.lqr is not None:
            point = OperatingPoint(frame.rest_state, frame.rest_input)
            return LQR(**frame, gain=LQR.design(plant, self.lqr.Q, self.lqr.R, point).gain)
        if self.fuzzy is not None:
            return Fuzzy(**frame, rules=diagonal_rules(self.fuzzy.reach, self.fuzzy.output))
        if self.skfuzzy is not None:
            return FuzzySystem.of(self.skfuzzy.system, frame, self.skfuzzy.ports)
        if self.blend is not None:
            return Supervisory.over([part.build(plant, frame) for part in self.blend.of], self.blend.weights)
        return read_controller(str(self.file), frame)


Given = Annotated[Any, BeforeValidator(lambda value, info: _given(value, info))]
"""A `Fixed` recipe or, from Python, a controller or a scikit-fuzzy `ControlSystem`."""


def _given(value: object, info: ValidationInfo) -> Fixed | Controller:
    if hasattr(getattr(value, "ctrl", value), "rules") and not isinstance(value, Controller):
        value = {"skfuzzy": {"system": value}}
    return value if isinstance(value, Controller) else Fixed.model_validate(value, context=info.context)


def build(given: Fixed | Controller, plant: Plant, frame: ControllerInterface) -> Controller:
    """Build a baseline, and check that it fits its plant.

    Args:
        given: A recipe, or a controller, which is taken as it is.
        plant: The plant.
        frame: The interface for a recipe's controller.

    Returns:
        The controller.
    """
    controller = given if isinstance(given, Controller) else given.build(plant, frame)
    controller.require_fit(plant)
    return controller


def within_limits(baseline: Controller, plant: Plant) -> Controller:
    """Build the plant's input limits into a baseline, so that what is scored is also what is exported.

    Args:
        baseline: The controller.
        plant: The plant, whose limits may be narrower.

    Returns:
        The baseline itself if it keeps those limits, or else a `Supervisory` around it that has them.
    """
    if baseline.keeps_limits_of(plant):
        return baseline
    return Supervisory(**{**dict(Supervisory.over([baseline], [1.0])), "input_limits": plant.input_limits})
