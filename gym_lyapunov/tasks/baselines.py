"""Controllers that a spec gives, to be compared as they are or after tuning."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from gym_lyapunov.arrays import between
from gym_lyapunov.controllers import LQR, PID, Controller, ControllerInterface, Fuzzy, FuzzySystem, Loop, Supervisory
from gym_lyapunov.controllers.fuzzy import diagonal_rules
from gym_lyapunov.controllers.fuzzy_system import Port
from gym_lyapunov.controllers.importing import read_controller
from gym_lyapunov.controllers.user_law import MAX_MEMORY, UserLaw
from gym_lyapunov.errors import InputError
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Number, Numbers, Positive, Span, Strict
from gym_lyapunov.tasks.references import find
from gym_lyapunov.trim import OperatingPoint

_MAX_GAINS = 32
_ONLY_FOR = {"feedforward": ["pid"], "memory": ["law"], "gains": ["law"], "tune": ["law", "pid", "skfuzzy"]}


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

    @model_validator(mode="after")
    def _as_given(self) -> Self:
        if any(part.tune for part in self.of):
            raise InputError("of: the parts of a blend are not tuned. Tune each as a baseline, and blend their files.")
        return self


class Fixed(Strict):
    """The recipe of a controller that is given. Exactly one of the first seven keys is set.

    Attributes:
        file: A controller's JSON file or an ONNX network, relative to the spec.
        pid: The loops of a PID controller.
        lqr: The weights of an LQR.
        fuzzy: The settings of a diagonal fuzzy table.
        skfuzzy: A scikit-fuzzy system.
        blend: A fixed blend of other recipes.
        law: A function `law(y, r, memory, **gains)`, or a reference to one, such as `laws.py:foc`.
        memory: The length of a `law`'s memory.
        gains: Each of a `law`'s gains, as a value or as a range to search.
        feedforward: Whether a `pid` has the feedforward of the tuned controllers. By default it is the textbook one.
        tune: Whether `design` tunes a `law`, a `pid` or a `skfuzzy` to the spec.
    """

    file: Path | None = None
    pid: list[Loop] | None = None
    lqr: Weights | None = None
    fuzzy: Diagonal | None = None
    skfuzzy: Declared | None = None
    blend: Blend | None = None
    law: Callable[..., object] | None = None
    memory: Annotated[int, Field(ge=0, le=MAX_MEMORY)] = 0
    gains: Annotated[dict[str, Span], Field(max_length=_MAX_GAINS)] = Field(default_factory=dict)
    feedforward: bool = False
    tune: bool = False

    @field_validator("law", mode="before")
    @classmethod
    def _found(cls, law: object, info: ValidationInfo) -> object:
        return find(law, Path((info.context or {}).get("folder", "."))) if isinstance(law, str) else law

    @field_validator("gains", mode="before")
    @classmethod
    def _single_numbers(cls, gains: object) -> object:
        for name, value in gains.items() if isinstance(gains, Mapping) else ():
            if isinstance(value, list | tuple) and len(value) != 2:
                raise InputError(f"{name}: a gain is one number, or a range [low, high]. Name each entry of a vector.")
        return gains

    @field_validator("file")
    @classmethod
    def _beside_the_spec(cls, path: Path, info: ValidationInfo) -> Path:
        return Path((info.context or {}).get("folder", "."), path)

    @model_validator(mode="after")
    def _one(self) -> Self:
        kind = self.one_of("file", "pid", "lqr", "fuzzy", "skfuzzy", "blend", "law")
        for key, kinds in _ONLY_FOR.items():
            if getattr(self, key) and kind not in kinds:
                raise InputError(f"{key}: only a {' or a '.join(kinds)} has this choice")
        if self.tune and kind == "law" and not self.gains:
            raise InputError("tune: the law has no gains to tune. List them under gains.")
        if self.tune and self.pid is not None and not any(loop.kp or loop.ki or loop.kd for loop in self.pid):
            raise InputError("tune: a gain of 0 stays 0, and all are. Give a first guess of those to tune.")
        for name, (low, high) in self.gains.items():
            if low < high and not self.tune:
                raise InputError(f"gains.{name}: a range is for tuning. Add tune: true, or give one value.")
            if low == high == 0 and self.tune:
                raise InputError(f"gains.{name}: a first guess of 0 has no size or sign. Give a range, as in [0, 1].")
        return self

    @property
    def has_a_law(self) -> bool:
        """Whether it is a `law`, or a blend with one."""
        return self.law is not None or (self.blend is not None and any(part.has_a_law for part in self.blend.of))

    def build(self, plant: Plant, frame: ControllerInterface, set_points: Mapping[str, float]) -> Controller:
        """Build the controller, without tuning it.

        Args:
            plant: The plant, for which an LQR is designed.
            frame: The controller's interface. A JSON file has its own.
            set_points: The spec's, which a `law` gets in that order.

        Returns:
            The controller. A gain that is a range is in the middle of that or, if that is zero, of its upper half.
        """
        if self.law is not None:
            # A gain of zero would hide a part of the law from the search for its bumpless transfer.
            gains = {name: float(between(0.5, span) or span[1] / 2) for name, span in self.gains.items()}
            return UserLaw.of(self.law, frame, self.memory, gains, set_points)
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
            return Supervisory.over(
                [part.build(plant, frame, set_points) for part in self.blend.of], self.blend.weights
            )
        return read_controller(str(self.file), frame)


Given = Annotated[Any, BeforeValidator(lambda value, info: _given(value, info))]
"""A `Fixed` recipe or, from Python, a controller or a scikit-fuzzy `ControlSystem`."""


def _given(value: object, info: ValidationInfo) -> Fixed | Controller:
    if hasattr(getattr(value, "ctrl", value), "rules") and not isinstance(value, Controller):
        value = {"skfuzzy": {"system": value}}
    return value if isinstance(value, Controller) else Fixed.model_validate(value, context=info.context)


def build(
    given: Fixed | Controller, plant: Plant, frame: ControllerInterface, set_points: Mapping[str, float]
) -> Controller:
    """Build a baseline, and check that it fits its plant.

    Args:
        given: A recipe, or a controller, which is taken as it is.
        plant: The plant.
        frame: The interface for a recipe's controller.
        set_points: The spec's.

    Returns:
        The controller.
    """
    controller = given if isinstance(given, Controller) else given.build(plant, frame, set_points)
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
