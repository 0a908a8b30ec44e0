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
    Q: Numbers
    R: Numbers


class Diagonal(Strict):
    reach: dict[str, Positive]
    output: Numbers


class Declared(Strict):
    """A scikit-fuzzy `ControlSystem`, or where to find one or a function that returns it."""

    system: object
    ports: dict[str, Port] = Field(default_factory=dict)

    @field_validator("system")
    @classmethod
    def _found(cls, system: object, info: ValidationInfo) -> object:
        if isinstance(system, str):
            system = find(system, Path((info.context or {}).get("folder", ".")), any_object=True)
        return system() if callable(system) else system


class Blend(Strict):
    of: Annotated[list["Fixed"], Field(min_length=1)]
    weights: list[Number]


class Fixed(Strict):
    """A controller that is given, not tuned. Exactly one key is set, besides `feedforward` for a PID."""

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
        if self.pid is not None:
            pid = PID(**frame, loops=tuple(self.pid))
            return pid if self.feedforward else pid.without_feedforward()
        if self.lqr is not None:
            rest = OperatingPoint(frame.rest_state, frame.rest_input)
            return LQR(**frame, gain=LQR.design(plant, self.lqr.Q, self.lqr.R, rest).gain)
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
    controller = given if isinstance(given, Controller) else given.build(plant, frame)
    controller.require_fit(plant)
    return controller


def within_limits(baseline: Controller, plant: Plant) -> Controller:
    """The baseline with the plant's input limits built in, so that what is scored is also what is exported."""
    if baseline.keeps_limits_of(plant):
        return baseline
    return Supervisory(**{**dict(Supervisory.over([baseline], [1.0])), "input_limits": plant.input_limits})
