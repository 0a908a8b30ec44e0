"""What a controller is asked to do."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from gym_lyapunov.controllers import Controller, Supervisory
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.objectives import Objective, Scorecard
from gym_lyapunov.plants import Duty, Plant, Rest
from gym_lyapunov.plants.fidelity import require_same_values
from gym_lyapunov.plants.signature import require_parameters
from gym_lyapunov.schema import Number, Range, Seconds, Span, Strict
from gym_lyapunov.symbolic import Traced
from gym_lyapunov.tasks.margins import AskedMargins, Margins
from gym_lyapunov.tasks.moving_rest import rest_shift
from gym_lyapunov.tasks.options import Given, Learner, build
from gym_lyapunov.tasks.scaling import Scaling

MAX_STEPS = 20_000
MAX_OBJECTIVES = 16
TUNED = ("pid", "lqr", "learned")
_WORKING_DEADLINES, _LEAST_WORKING_STEPS = 3, 30  # long enough to see a signal leave its band again
_SPREAD = 45  # cases that stand for all, in choosing the integrator


class Task(Strict):
    """A plant, where it starts, and the objectives that it must meet within `horizon` seconds.

    The keywords are those of a spec file. A *case* is one start state followed by one value for each uncertain
    parameter, and a box of cases is the rows (low, high).
    """

    plant: Plant
    horizon: Seconds
    objectives: Annotated[dict[str, Objective], Field(min_length=1, max_length=MAX_OBJECTIVES)]
    start: dict[str, Span] = Field(default_factory=dict)
    target: dict[str, Number] = Field(default_factory=dict)
    uncertain: Annotated[dict[str, Range], Field(max_length=12)] = Field(default_factory=dict)
    margins: AskedMargins = Margins()
    learner: Learner = Learner()
    baselines: Annotated[dict[str, Given], Field(max_length=12)] = Field(default_factory=dict)
    shown: Annotated[list[dict[str, Number]], Field(max_length=4)] = Field(default_factory=list)
    name: str = "task"
    note: str = ""

    def __init__(self, plant: Plant | None = None, **fields: object) -> None:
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
            self._check_uncertain()
        if all((box[:, : self.plant.n_states] == self.rest.x).all() for box in self.boxes) and not self.uncertain:
            raise InputError("start: every state starts at its rest value, so there is nothing to do. Give a start.")
        with located("plant"):
            self._check_inputs()
            object.__setattr__(self, "plant", self._sampled_plant())
        for name in self.baselines:
            if name.casefold() in TUNED:
                raise InputError(f"baselines.{name}: this name is taken by a tuned controller. Choose another.")
        _ = self.fixed, self.shown_starts
        with located("plant"):
            _ = self.scaling
        return self

    def _check_uncertain(self) -> None:
        plant = self.plant
        require_parameters(plant.dynamics, self.uncertain, list(plant.params))
        for name, (low, high) in self.uncertain.items():
            nominal = plant.params[name]
            if not isinstance(nominal, numbers.Real):
                raise InputError(f"{name}: only a parameter that is a single number can be uncertain")
            if not low <= float(nominal) <= high:
                raise InputError(
                    f"{name}: its nominal value {nominal:g} under params lies outside [{low:g}, {high:g}]. "
                    "Correct one of them, so that tuning, scores and proofs concern the same plant."
                )
        tape = plant.physics.traced(list(self.uncertain)).tape
        for place, name in enumerate(self.uncertain, plant.n_states + plant.n_inputs):
            if not tape.uses(place):
                raise InputError(
                    f"{name}: it has no effect on the dynamics ({plant.physics.place}), so its range would test "
                    "nothing. Use it there, or leave it out of uncertain."
                )

    def _check_inputs(self) -> None:
        plant = self.plant
        tape = plant.physics.traced(list(self.uncertain)).tape
        for place, name in enumerate(plant.inputs, plant.n_states):
            if not tape.uses(place):
                raise InputError(
                    f"inputs.{name}: it has no effect on the dynamics ({plant.physics.place}). "
                    "Use it there, or leave it out of inputs."
                )

    def _sampled_plant(self) -> Plant:
        """The plant with an integrator that is accurate for this task, and with what the task asks of it."""
        plant, names, n = self.plant, list(self.uncertain), self.plant.n_states
        cases = self.spread_of_cases
        require_same_values(plant.physics, np.insert(cases, [n] * plant.n_inputs, self.rest.u, axis=1), names)
        duty = Duty(self.starts, self.rest.x, self.bands)
        return replace(plant.sampled_for(cases, names, self.rest.u, self.scored_steps), duty=duty)

    @cached_property
    def spread_of_cases(self) -> np.ndarray:
        """The rest point, corners of the boxes, and points on the way from those to rest, in a shuffled order."""
        rng, n = np.random.default_rng(0), self.plant.n_states
        low, high = self.boxes[np.arange(_SPREAD) % len(self.boxes)].swapaxes(0, 1)
        cases = np.asarray(np.where(rng.random(low.shape) < 0.5, high, low))
        on_the_way = np.arange(_SPREAD) >= _SPREAD * 2 // 3
        cases[on_the_way, :n] += (self.rest.x - cases[on_the_way, :n]) * rng.random((on_the_way.sum(), 1))
        return np.vstack([np.r_[self.rest.x, self.nominal], *self.boxes, rng.permutation(cases)])

    def with_plant(self, plant: Plant, objectives: Mapping[str, Objective] | None = None) -> "Task":
        """A copy for a variant of its own plant, such as one with a finer integrator. Nothing is solved anew."""
        return self._copy(plant=plant, objectives=objectives or self.objectives)

    def with_margins(self, margins: AskedMargins) -> "Task":
        return self._copy(margins=margins)

    def _copy(self, **changes: object) -> "Task":
        copy = Task.model_construct(None, **{**{name: getattr(self, name) for name in Task.model_fields}, **changes})
        for solved in ("rests", "scaling", "fixed", "_shifts"):
            object.__setattr__(copy, solved, getattr(self, solved))
        return copy

    def changed(self, **fields: object) -> "Task":
        """The same task with some fields replaced."""
        return Task(**{**{name: getattr(self, name) for name in Task.model_fields}, **fields})

    @property
    def asked_margins(self) -> Margins | None:
        return self.margins if isinstance(self.margins, Margins) else None

    @property
    def steps(self) -> int:
        return round(self.horizon / self.plant.dt)

    @property
    def bands(self) -> dict[str, float]:
        """The narrowest settle band of each signal that has one."""
        bands: dict[str, float] = {}
        for item in self.objectives.values():
            if item.band is not None:
                bands[item.signal] = min(item.band, bands.get(item.signal, item.band))
        return bands

    @property
    def scored_steps(self) -> int:
        """The least that a scored run lasts: the horizon, or the last settle deadline if that is later."""
        deadline = _last_deadline(self.objectives.values()) or 0.0
        return max(self.steps, min(round(deadline / self.plant.dt), MAX_STEPS))

    def time_to_see(self, deadlines: float, least_steps: int, objectives: Iterable[Objective] | None = None) -> float:
        """How long a run must last, in seconds, for a job that need not simulate the whole horizon.

        That is `deadlines` times the last settle deadline, at least `least_steps`, and at most a scored run.
        """
        deadline = _last_deadline(self.objectives.values() if objectives is None else objectives)
        if deadline is None:
            return self.horizon
        whole = max(self.horizon, self.scored_steps * self.plant.dt)
        return min(whole, max(deadlines * deadline, least_steps * self.plant.dt))

    @property
    def working_steps(self) -> int:
        """The part of a run that tuning simulates."""
        return round(self.time_to_see(_WORKING_DEADLINES, _LEAST_WORKING_STEPS) / self.plant.dt)

    @property
    def named_states(self) -> list[str]:
        """Those that the target or an objective names."""
        named = {*self.target, *(objective.signal for objective in self.objectives.values())}
        return [name for name in self.plant.states if name in named]

    @property
    def watched_state(self) -> str:
        """The one that stands for all in a plot or a table: the first objective's, or else the first."""
        signals = [objective.signal for objective in self.objectives.values()]
        return next(name for name in (*signals, *self.plant.states) if name in self.plant.states)

    @cached_property
    def starts(self) -> np.ndarray:
        """The distinct boxes of start states, of shape (boxes, 2, n_states)."""
        return np.unique(self.boxes[..., : self.plant.n_states], axis=0)

    def nominal_cases(self, starts: np.ndarray) -> np.ndarray:
        """Each row of `starts`, followed by the nominal values of the uncertain parameters."""
        return np.hstack([starts, np.tile(self.nominal, (len(starts), 1))])

    @cached_property
    def rests(self) -> list[Rest]:
        """The nominal plant's rest points at the target, the easiest to hold first."""
        return self.plant.rests(self.target)

    @property
    def rest(self) -> Rest:
        """The one that controllers hold."""
        return self.rests[0]

    def rest_shift(self, names: Sequence[str]) -> Traced | None:
        """`the named parameters -> how far each signal rests from its nominal value`, if an objective's does."""
        measured = {item.signal for item in self.objectives.values()}
        return self.moving_rest(names) if measured - set(self.target or self.plant.states) else None

    def moving_rest(self, names: Sequence[str]) -> Traced | None:
        """The same, if any signal's does."""
        if tuple(names) not in self._shifts:
            values = dict(zip(self.uncertain, self.spread_of_cases[:, self.plant.n_states :].T, strict=True))
            nearby = np.linspace(0.9, 1.1, len(self.spread_of_cases))
            samples = np.transpose([values.get(name, self.plant.params[name] * nearby) for name in names])
            scale = np.r_[self.scaling.x, self.scaling.u]
            targeted, measured = self.target or self.plant.states, {item.signal for item in self.objectives.values()}
            self._shifts[tuple(names)] = rest_shift(self.plant, self.rest, scale, names, samples, targeted, measured)
        return self._shifts[tuple(names)]

    @cached_property
    def _shifts(self) -> dict[tuple[str, ...], Traced | None]:
        return {}

    def rest_of(self, case: np.ndarray) -> np.ndarray:
        """The states and inputs about which this case's signals are measured."""
        shift = self.rest_shift(list(self.uncertain))
        return np.asarray(np.concatenate(self.rest) + (0 if shift is None else shift(case[self.plant.n_states :])))

    @cached_property
    def nominal(self) -> np.ndarray:
        """The nominal values of the uncertain parameters."""
        return np.array([self.plant.params[name] for name in self.uncertain], dtype=np.float64)

    @cached_property
    def scorecard(self) -> Scorecard:
        input_rate = any(item.rate in self.plant.inputs for item in self.objectives.values())
        return Scorecard(
            objectives=self.objectives,
            states=tuple(self.plant.states),
            inputs=tuple(self.plant.inputs),
            rest=np.concatenate(self.rest),
            dt=self.plant.dt,
            steps=self.steps,
            first_move=input_rate or None,
        )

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
                    f"{name}: [{low:g}, {high:g}] exceeds the limits [{limits[0]:g}, {limits[1]:g}]. "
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
                controllers[name] = _within_limits(build(given, self.plant, self.rest), self.plant)
        return controllers

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.of(self.plant, self.rest, self.boxes[..., : self.plant.n_states], self.scorecard)


def _last_deadline(objectives: Iterable[Objective]) -> float | None:
    return max((objective.bad for objective in objectives if objective.settles), default=None)


def _within_limits(baseline: Controller, plant: Plant) -> Controller:
    """The baseline with the plant's input limits built in, so that what is scored is also what is exported."""
    if baseline.keeps_limits_of(plant):
        return baseline
    return Supervisory(**{**dict(Supervisory.over([baseline], [1.0])), "input_limits": plant.input_limits})
