"""What a controller is asked to do."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.rewards import Objective, Scorecard
from gym_lyapunov.schema import Number, Positive, Range, Span, Strict
from gym_lyapunov.symbolic import Traced
from gym_lyapunov.tasks.options import Given, Learner, build
from gym_lyapunov.tasks.scaling import Scaling

MAX_STEPS = 20_000
MAX_OBJECTIVES = 16
TUNED = ("pid", "lqr", "learned")


class Task(Strict):
    """A plant, where it starts, and the objectives that it must meet within `horizon` seconds.

    The keywords are those of a spec file. A *case* is one start state followed by one value for each uncertain
    parameter, and a box of cases is the rows (low, high).
    """

    plant: Plant
    horizon: Positive
    objectives: Annotated[dict[str, Objective], Field(min_length=1, max_length=MAX_OBJECTIVES)]
    start: dict[str, Span] = Field(default_factory=dict)
    target: dict[str, Number] = Field(default_factory=dict)
    uncertain: Annotated[dict[str, Range], Field(max_length=12)] = Field(default_factory=dict)
    learner: Learner = Learner()
    baselines: Annotated[dict[str, Given], Field(max_length=12)] = Field(default_factory=dict)
    shown: Annotated[list[dict[str, Number]], Field(max_length=4)] = Field(default_factory=list)
    name: str = "task"
    note: str = ""

    def __init__(self, plant: Plant | None = None, **fields: Any) -> None:
        with located(""):
            super().__init__(**{"plant": plant, **fields})

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # so model_validate keeps its context

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= self.horizon / self.plant.dt * (1 + 1e-9) < MAX_STEPS + 1:
            raise InputError(f"horizon: horizon / dt must be between 1 and the limit of {MAX_STEPS:,} samples")
        with located("target"):
            _ = self.rest
        with located(""):
            _ = self.scorecard
        with located("uncertain"):
            require_known("parameter", self.uncertain, self.plant.params)
            for name in self.uncertain:
                if not isinstance(self.plant.params[name], int | float):
                    raise InputError(f"{name}: only a parameter that is a single number can be uncertain")
            _ = self.step
        if all((box[:, : self.plant.n_states] == self.rest.x).all() for box in self.boxes) and not self.uncertain:
            raise InputError("start: every state starts at its rest value, so there is nothing to do. Give a start.")
        for name in self.baselines:
            if name.casefold() in TUNED:
                raise InputError(f"baselines.{name}: this name is taken by a tuned controller. Choose another.")
        _ = self.fixed, self.shown_starts
        with located("plant"):
            _ = self.scaling
        return self

    def changed(self, **fields: Any) -> "Task":
        """The same task with some fields replaced."""
        return Task(**{**{name: getattr(self, name) for name in Task.model_fields}, **fields})

    @property
    def steps(self) -> int:
        return round(self.horizon / self.plant.dt)

    @property
    def working_steps(self) -> int:
        """The part of the horizon that tuning and training simulate: enough to see every settle objective through."""
        deadlines = [objective.bad for objective in self.objectives.values() if objective.kind == "settle"]
        return min(self.steps, max(30, round(3 * max(deadlines) / self.plant.dt))) if deadlines else self.steps

    @cached_property
    def rest(self) -> Rest:
        """The nominal plant's rest point at the target."""
        return self.plant.rest(self.target)

    @cached_property
    def step(self) -> Traced:
        """`(x, u, uncertain parameters) -> next state`."""
        return self.plant.varying(list(self.uncertain))

    @cached_property
    def nominal(self) -> np.ndarray:
        """The nominal values of the uncertain parameters."""
        return np.array([self.plant.params[name] for name in self.uncertain], dtype=np.float64)

    @cached_property
    def scorecard(self) -> Scorecard:
        names = {"states": tuple(self.plant.states), "inputs": tuple(self.plant.inputs)}
        rest = np.concatenate(self.rest)
        return Scorecard(objectives=self.objectives, **names, rest=rest, dt=self.plant.dt, steps=self.steps)

    @cached_property
    def boxes(self) -> np.ndarray:
        """The distinct boxes of cases, of shape (boxes, 2, n_states + n_uncertain)."""
        return np.array(list(self._groups))

    @cached_property
    def judged(self) -> np.ndarray:
        """Whether each objective is judged on each box, of shape (boxes, objectives)."""
        return np.array([[name in names for name in self.objectives] for names in self._groups.values()])

    def judged_with(self, name: str) -> list[str]:
        """The objectives that have the same starts as this one, itself included."""
        return next(names for names in self._groups.values() if name in names)

    @cached_property
    def _groups(self) -> dict[tuple[tuple[float, ...], ...], list[str]]:
        with located("start"):
            shared = self._box(self.start)
        groups: dict[tuple[tuple[float, ...], ...], list[str]] = {shared: []} if self.start else {}
        for name, objective in self.objectives.items():
            with located(f"objectives.{name}.start"):
                groups.setdefault(shared if objective.start is None else self._box(objective.start), []).append(name)
        return groups

    def _box(self, start: Mapping[str, tuple[float, float]]) -> tuple[tuple[float, ...], ...]:
        require_known("state", start, self.plant.states)
        for name, (low, high) in start.items():
            limits = self.plant.states[name]
            if low < limits[0] or high > limits[1]:
                raise InputError(
                    f"{name}: [{low:g}, {high:g}] passes the limits [{limits[0]:g}, {limits[1]:g}]. "
                    "Move the start or widen the limits."
                )
        spans = [start.get(name, (value, value)) for name, value in zip(self.plant.states, self.rest.x, strict=True)]
        return tuple(zip(*spans, *self.uncertain.values(), strict=True))

    @cached_property
    def shown_starts(self) -> list[np.ndarray]:
        """The starts that the spec asks the report to plot."""
        with located("shown"):
            boxes = [self._box({name: (value, value) for name, value in start.items()}) for start in self.shown]
        return [np.array(box[0][: self.plant.n_states]) for box in boxes]

    @cached_property
    def fixed(self) -> dict[str, Controller]:
        """The baselines, built."""
        controllers = {}
        for name, given in self.baselines.items():
            with located(f"baselines.{name}"):
                controllers[name] = build(given, self.plant, self.rest)
        return controllers

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.of(self.plant, self.rest, self.boxes[..., : self.plant.n_states], self.scorecard)
