"""The optional parts of a spec: fixed controllers to compare, and the choice of learner."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, ValidationInfo, field_validator, model_validator

from gym_lyapunov.controllers import LQR, PID, Controller, Fuzzy, Loop, Supervisory, frame, load_controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.rewards.lyapunov import TOLERANCE
from gym_lyapunov.schema import Number, Numbers, Positive, Seconds, Strict


class Weights(Strict):
    Q: Numbers
    R: Numbers


class Diagonal(Strict):
    reach: dict[str, Positive]
    output: Numbers


class Blend(Strict):
    of: Annotated[list["Fixed"], Field(min_length=1)]
    weights: list[Number]


class Fixed(Strict):
    """A controller that is given, not tuned. Exactly one key is set."""

    file: Path | None = None
    pid: list[Loop] | None = None
    lqr: Weights | None = None
    fuzzy: Diagonal | None = None
    blend: Blend | None = None

    @field_validator("file")
    @classmethod
    def _beside_the_spec(cls, path: Path, info: ValidationInfo) -> Path:
        return Path((info.context or {}).get("folder", "."), path)

    @model_validator(mode="after")
    def _one(self) -> Self:
        self.one_of(*Fixed.model_fields)
        return self

    def build(self, plant: Plant, rest: Rest) -> Controller:
        if self.pid is not None:
            return PID(**frame(plant, rest), loops=tuple(self.pid))
        if self.lqr is not None:
            return LQR.design(plant, self.lqr.Q, self.lqr.R, rest)
        if self.fuzzy is not None:
            return Fuzzy.pd(plant, self.fuzzy.reach, self.fuzzy.output, rest)
        if self.blend is not None:
            return Supervisory.over([part.build(plant, rest) for part in self.blend.of], self.blend.weights)
        return load_controller(str(self.file))


Given = Annotated[Any, BeforeValidator(lambda value, info: _given(value, info))]
"""A `Fixed` recipe or, from Python, a controller."""


def _given(value: object, info: ValidationInfo) -> Fixed | Controller:
    return value if isinstance(value, Controller) else Fixed.model_validate(value, context=info.context)


def build(given: Fixed | Controller, plant: Plant, rest: Rest) -> Controller:
    controller = given if isinstance(given, Controller) else given.build(plant, rest)
    controller.require_fit(plant)
    return controller


class Learner(Strict):
    """How the learned controller is trained. The defaults need no tuning."""

    algorithm: Literal["maxmin_ppo", "aplr_ppo", "maxmin_fuzzy"] = "maxmin_ppo"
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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.algorithm != "aplr_ppo" and self.reward != "objectives":
            raise InputError(f"{self.algorithm} learns from the objectives. For reward {self.reward}, use aplr_ppo.")
        if len(self.subcontrollers) != (2 if self.algorithm == "maxmin_fuzzy" else 0):
            raise InputError("maxmin_fuzzy needs two subcontrollers, and no other algorithm takes any")
        return self
