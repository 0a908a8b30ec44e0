"""The optional parts of a spec: fixed controllers to compare, and the choice of learner."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, ValidationInfo, field_validator, model_validator

from gym_lyapunov.controllers import LQR, PID, Controller, Fuzzy, FuzzySystem, Loop, Supervisory
from gym_lyapunov.controllers.fuzzy import diagonal_rules
from gym_lyapunov.controllers.fuzzy_system import Port
from gym_lyapunov.controllers.importing import read_controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.rewards.lyapunov import TOLERANCE
from gym_lyapunov.schema import Number, Numbers, Positive, Seconds, Strict
from gym_lyapunov.tasks.references import find

Frame = Mapping[str, Any]
"""The fields that tie a controller to its plant."""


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
    """A controller that is given, not tuned. Exactly one key is set."""

    file: Path | None = None
    pid: list[Loop] | None = None
    lqr: Weights | None = None
    fuzzy: Diagonal | None = None
    skfuzzy: Declared | None = None
    blend: Blend | None = None

    @field_validator("file")
    @classmethod
    def _beside_the_spec(cls, path: Path, info: ValidationInfo) -> Path:
        return Path((info.context or {}).get("folder", "."), path)

    @model_validator(mode="after")
    def _one(self) -> Self:
        self.one_of(*Fixed.model_fields)
        return self

    def build(self, plant: Plant, frame: Frame) -> Controller:
        if self.pid is not None:
            return PID(**frame, loops=tuple(self.pid))
        if self.lqr is not None:
            rest = Rest(frame["rest_state"], frame["rest_input"])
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


def build(given: Fixed | Controller, plant: Plant, frame: Frame) -> Controller:
    controller = given if isinstance(given, Controller) else given.build(plant, frame)
    controller.require_fit(plant)
    return controller


class Learner(Strict):
    """How the learned controller is trained. The defaults need no tuning."""

    algorithm: Literal["maxmin_apg", "maxmin_ppo", "aplr_ppo", "maxmin_fuzzy"] = "maxmin_apg"
    reward: Literal["objectives", "lyapunov", "lyapunov_fuzzy"] = "objectives"
    P: Numbers | None = None
    tolerance: Positive = TOLERANCE
    subcontrollers: list[Given] = Field(default_factory=list)
    correct: bool | None = None
    refine: bool | None = None
    steps: PositiveInt | None = None
    envs: Annotated[int, Field(ge=1, le=4096)] | None = None
    episode: Seconds | None = None
    settings: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _settings_are_ppos(cls, data: object) -> object:
        """Unless the spec names another algorithm."""
        if isinstance(data, Mapping) and not data.get("algorithm") and (data.get("settings") or data.get("envs")):
            return {**data, "algorithm": "maxmin_ppo"}
        return data

    @property
    def max_min(self) -> bool:
        """Whether it is one of our own, which by default correct a tuned controller and keep its margins."""
        return self.algorithm in ("maxmin_apg", "maxmin_ppo")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.algorithm == "maxmin_apg" and self.envs is not None:
            raise InputError("maxmin_apg steps no envs. Write settings: {n_runs: ...} for the runs of each update.")
        if self.algorithm != "aplr_ppo" and self.reward != "objectives":
            raise InputError(f"{self.algorithm} learns from the objectives. For reward {self.reward}, use aplr_ppo.")
        if len(self.subcontrollers) != (2 if self.algorithm == "maxmin_fuzzy" else 0):
            raise InputError("maxmin_fuzzy needs two subcontrollers, and no other algorithm takes any")
        return self
