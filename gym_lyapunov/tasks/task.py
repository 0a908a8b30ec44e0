"""What a controller is asked to do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from gym_lyapunov.controllers import Controller, frame
from gym_lyapunov.controllers.feedforward import Feedforward, ScheduleAxis
from gym_lyapunov.controllers.importing import read_controller
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.loop import LoopSetup
from gym_lyapunov.loop.cases import CaseLayout, EquilibriumMap
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.sensors import Sensor
from gym_lyapunov.objectives import Objective, Scorecard
from gym_lyapunov.plants import OperatingPoint, Plant
from gym_lyapunov.schema import Number, Range, Seconds, Span, Strict
from gym_lyapunov.tasks import checks, steady
from gym_lyapunov.tasks.baselines import Given, build, within_limits
from gym_lyapunov.tasks.case_groups import CaseGroup, box_of, case_groups
from gym_lyapunov.tasks.learner import Learner
from gym_lyapunov.tasks.margins import AskedMargins, Margins
from gym_lyapunov.tasks.proof_scope import sampled_plant, spread_of_cases
from gym_lyapunov.tasks.scaling import Scaling
from gym_lyapunov.tasks.units import NO_UNIT, Unit, with_typed_degrees
from gym_lyapunov.trim.equilibrium_map import Signals, equilibrium_map

MAX_STEPS = 20_000
MAX_OBJECTIVES, MAX_SCENARIOS, MAX_SENSORS = 16, 12, 32
TUNED = ("pid", "lqr", "learned")
_WORKING_DEADLINES, _LEAST_WORKING_STEPS = 3, 30  # long enough to see a signal leave its band again
_NEARBY = (0.9, 1.1)  # factors on a further parameter, with which to see whether it moves the equilibrium
_SOLVED = (
    "equilibria",
    "scaling",
    "fixed",
    "held",
    "feedforward",
    "_equilibrium_maps",
)  # what a copy need not work out again


def _by_name(given: object) -> object:
    """Entries may be left empty, and sensors may be a list of names, or one."""
    if isinstance(given, str | list | tuple):
        names = [given] if isinstance(given, str) else given
        if not all(isinstance(name, str) for name in names):
            raise InputError("write a list of names, or a mapping such as {angle: {noise: 0.01}}")
        given = dict.fromkeys(names)
    return (
        {name: {} if entry is None else entry for name, entry in given.items()} if isinstance(given, Mapping) else given
    )


class Task(Strict):
    """A plant, what happens to it, and the objectives that it must meet within `horizon` seconds.

    The keywords are those of a spec file. A *case* is one run's start, parameters and targets as a row, which the
    `case_layout` lays out. A box of cases is the rows (low, high).
    """

    plant: Plant
    horizon: Seconds
    objectives: Annotated[dict[str, Objective], Field(min_length=1, max_length=MAX_OBJECTIVES)]
    sensors: Annotated[dict[str, Sensor], Field(max_length=MAX_SENSORS), BeforeValidator(_by_name)] | None = None
    start: dict[str, Span] = Field(default_factory=dict)
    target: dict[str, Number] = Field(default_factory=dict)
    guess: dict[str, Number] = Field(default_factory=dict)
    scenarios: Annotated[dict[str, Scenario], Field(max_length=MAX_SCENARIOS), BeforeValidator(_by_name)] = Field(
        default_factory=dict
    )
    uncertain: Annotated[dict[str, Range], Field(max_length=12)] = Field(default_factory=dict)
    margins: AskedMargins = Margins()
    learner: Learner = Learner()
    baselines: Annotated[dict[str, Given], Field(max_length=12)] = Field(default_factory=dict)
    shown: Annotated[list[dict[str, Number]], Field(max_length=4)] = Field(default_factory=list)
    units: dict[str, Unit] = Field(default_factory=dict)
    name: str = "task"
    note: str = ""

    def __init__(self, plant: Plant | None = None, **fields: object) -> None:
        with located(""):
            super().__init__(**{"plant": plant, **fields, "units": with_typed_degrees(fields)})

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # so model_validate keeps its context

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= self.horizon / self.plant.dt * (1 + 1e-9) < MAX_STEPS + 1:
            raise InputError(f"horizon: horizon / dt must be between 1 and the limit of {MAX_STEPS:,} samples")
        with located("guess"):
            require_known("state or input", self.guess, self.plant.signals)
        with located("target"):
            _ = self.operating_point
        with located(""):
            _ = self.scorecard
        with located("sensors"):
            checks.check_sensors(self)
        with located("uncertain"):
            checks.check_uncertain(self)
        checks.check_scenarios(self)
        checks.check_something_to_do(self)
        with located("plant"):
            checks.check_inputs(self)
            object.__setattr__(self, "plant", sampled_plant(self))
            checks.check_sizes(self)
        with located("sensors"):
            checks.check_detectable(self)
        checks.check_holdable(self)
        if self.learner.algorithm == "maxmin_fuzzy" and not self.ideal:
            raise InputError("learner: maxmin_fuzzy reads the exact state and holds one target. Use maxmin_apg.")
        for name in self.baselines:
            if name.casefold() in TUNED:
                raise InputError(f"baselines.{name}: this name is taken by a tuned controller. Choose another.")
        _ = self.fixed, self.shown_starts
        with located("units"):
            checks.check_units(self)
        return self

    @cached_property
    def visited(self) -> np.ndarray:
        """The equilibria on which scenarios begin and end, as rows of (x, the varied parameters)."""
        return steady.visited(self)

    @cached_property
    def spread_of_cases(self) -> np.ndarray:
        return spread_of_cases(self)

    def with_plant(self, plant: Plant, objectives: Mapping[str, Objective] | None = None) -> "Task":
        """A copy for a variant of its own plant, such as one with a finer integrator. Nothing is solved anew."""
        return self._copy(plant=plant, objectives=objectives or self.objectives)

    def with_margins(self, margins: AskedMargins) -> "Task":
        return self._copy(margins=margins)

    def without_units(self) -> "Task":
        return self._copy(units={})

    def _copy(self, **changes: object) -> "Task":
        copy = Task.model_construct(None, **{**{name: getattr(self, name) for name in Task.model_fields}, **changes})
        for solved in _SOLVED:
            object.__setattr__(copy, solved, getattr(self, solved))
        return copy

    @property
    def quiet_sensors(self) -> dict[str, Sensor]:
        """The sensors without their noise."""
        return {name: sensor.model_copy(update={"noise": 0.0}) for name, sensor in self.sensed.items()}

    def changed(self, **fields: object) -> "Task":
        """The same task with some fields replaced."""
        return Task(**{**{name: getattr(self, name) for name in Task.model_fields}, **fields})

    # What is asked, and for how long.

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

    def run_duration(self, deadlines: float, least_steps: int, objectives: Iterable[Objective] | None = None) -> float:
        """How long a run must last, in seconds, for a job that need not simulate the whole horizon.

        That is `deadlines` times the last settle deadline, at least `least_steps`, and at most a scored run. A profile
        or an offset needs the horizon.
        """
        objectives = list(self.objectives.values() if objectives is None else objectives)
        deadline, whole = _last_deadline(objectives), max(self.horizon, self.scored_steps * self.plant.dt)
        if deadline is None:
            return self.horizon
        if self.case_layout.n_knots > 1 or any(objective.offset for objective in objectives):
            return whole
        return min(whole, max(deadlines * deadline, least_steps * self.plant.dt))

    @property
    def tuning_steps(self) -> int:
        """The part of a run that tuning simulates."""
        return round(self.run_duration(_WORKING_DEADLINES, _LEAST_WORKING_STEPS) / self.plant.dt)

    @cached_property
    def scorecard(self) -> Scorecard:
        input_rate = any(item.rate in self.plant.inputs for item in self.objectives.values())
        return Scorecard(
            objectives=self.objectives,
            states=(*self.plant.states, *self.outputs),
            inputs=tuple(self.plant.inputs),
            rest=self.nominal_signals,
            dt=self.plant.dt,
            steps=self.steps,
            first_move=input_rate or None,
        )

    # The signals, and what a controller reads.

    @cached_property
    def sensed(self) -> dict[str, Sensor]:
        """The sensors, or their default."""
        return dict.fromkeys(self.plant.measurable, Sensor()) if self.sensors is None else self.sensors

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """Those of the plant's that the spec names."""
        moved = [name for scenario in self.scenarios.values() for name in scenario.target]
        sensed = [name for name in self.sensed if name not in self.plant.params]
        return tuple(self.plant.outputs_among([*self.target, *moved, *sensed, *self._measured_signals]))

    @property
    def signals(self) -> list[str]:
        return [*self.plant.states, *self.outputs, *self.plant.inputs]

    def unit(self, name: str) -> Unit:
        """In which a signal or a parameter is shown."""
        return self.units.get(name, NO_UNIT)

    @property
    def measured_parameters(self) -> list[str]:
        return [name for name in self.sensed if name not in self.signals]

    @property
    def ideal(self) -> bool:
        """Whether the controller reads the exact state, acts at once, and holds one target."""
        exact = list(self.sensed.items()) == [(name, Sensor()) for name in self.plant.states]
        return exact and self.plant.acts_at_once and not (self.scenarios or self.outputs)

    @property
    def _measured_signals(self) -> list[str]:
        return [objective.signal for objective in self.objectives.values()]

    @property
    def named_states(self) -> list[str]:
        """Those that the target or an objective names."""
        return [name for name in self.plant.states if name in (*self.set_points, *self._measured_signals)]

    @property
    def watched_state(self) -> str:
        """The one that stands for all in a plot or a table: the first objective's, or else the first."""
        return next(name for name in (*self._measured_signals, *self.plant.states) if name in self.plant.states)

    @property
    def watched_signal(self) -> str:
        """That state or, if it is only a transfer function's inner one, an output."""
        if self.watched_state in self.plant.measurable:
            return self.watched_state
        return next(
            (name for name in (*self._measured_signals, *self.outputs) if name in self.outputs), self.watched_state
        )

    @cached_property
    def scaling(self) -> Scaling:
        ends = self.visited[:, None, : self.plant.n_states].repeat(2, axis=1)
        return Scaling.of(
            self.plant, self.operating_point, np.concatenate([self.starts, ends]), self.scorecard, self.outputs
        )

    @property
    def scales(self) -> dict[str, float]:
        """Of each signal."""
        return dict(zip(self.signals, self.scaling.signals, strict=True))

    @property
    def frame(self) -> dict[str, Any]:
        """The fields that tie a controller to this task's plant, sensors and targets."""
        sensors = None if list(self.sensed) == list(self.plant.states) else tuple(self.sensed)
        return {**frame(self.plant, self.operating_point), "sensors": sensors, "feedforward": self.feedforward}

    def read_controller(self, path: PathLike) -> Controller:
        """From its JSON file, or from an ONNX network that maps the measurements to the inputs."""
        return read_controller(path, self._given_frame)

    @property
    def _given_frame(self) -> dict[str, Any]:
        """A controller that is not tuned here has sensors and targets only if the loop needs them."""
        return frame(self.plant, self.operating_point) if self.ideal else self.frame

    def require_readings(self, controller: Controller) -> None:
        """Refuse a controller that reads what no sensor gives."""
        needed = self.plant.signals_for(controller.measured)
        if missing := [name for name in needed if name not in self.sensed]:
            raise InputError(f"the controller reads {', '.join(missing)}, but the sensors are {', '.join(self.sensed)}")

    def require_fit(self, controller: Controller) -> None:
        """Refuse a controller that cannot be judged on this task as it would be exported."""
        controller.require_one_law(self.plant)
        self.require_readings(controller)
        if fixed := [name for name in self.case_layout.moved if name in self.held and name not in controller.targets]:
            raise InputError(f"a scenario moves the target of {fixed[0]}, but this controller has no such set-point")

    def adapted(self, controller: Controller) -> Controller:
        """The controller as it is judged here, and so as it must ship: with this task's targets and safe inputs."""
        changes: dict[str, object] = {}
        if self.other_targets(controller):
            own = controller.nominal_targets
            changes["first_targets"] = tuple(self.set_points.get(name, value) for name, value in own.items())
        if self.plant.safe_input is not None:
            changes["safe_input"] = self.plant.safe_input
        return controller.model_copy(update=changes) if changes else controller

    def other_targets(self, controller: Controller) -> dict[str, float]:
        """Those of the controller's set-points after a reset that are not this task's."""
        own = controller.nominal_targets
        return {name: value for name, value in own.items() if self.set_points.get(name, value) != value}

    # The equilibria.

    @cached_property
    def equilibria(self) -> list[OperatingPoint]:
        """The nominal plant's equilibria at the target, the easiest to hold first."""
        return self.plant.rests(self.target, self.guess)

    @property
    def operating_point(self) -> OperatingPoint:
        """The one that controllers hold."""
        return self.equilibria[0]

    @cached_property
    def nominal_signals(self) -> np.ndarray:
        """The states, outputs and inputs there."""
        values = self.plant.readout(self.outputs, self.operating_point.x, self.plant.params)
        outputs = [self.target.get(name, value) for name, value in zip(self.outputs, values, strict=True)]
        return np.concatenate([self.operating_point.x, outputs, self.operating_point.u])

    @cached_property
    def set_points(self) -> dict[str, float]:
        """The target or, in a spec that has none, the rest values of the signals that its scenarios move."""
        moved = {name for scenario in self.scenarios.values() for name in scenario.target}
        equilibria = zip(self.signals, self.nominal_signals.tolist(), strict=True)
        return self.target or {name: value for name, value in equilibria if name in moved}

    @cached_property
    def held(self) -> list[str]:
        return steady.held_signals(self)

    @cached_property
    def feedforward(self) -> Feedforward | None:
        return steady.feedforward_of(self)

    @property
    def schedule(self) -> Sequence[ScheduleAxis]:
        """The measured parameters on which gains are scheduled."""
        return () if self.feedforward is None else self.feedforward.schedule

    # The cases.

    @cached_property
    def case_layout(self) -> CaseLayout:
        """The format of its cases. The `loop_setup`'s agenda also knows where each of them rests."""
        noisy = any(sensor.noise for sensor in self.sensed.values())
        return CaseLayout(self.plant, tuple(self.uncertain), tuple(self.scenarios.values()), self.set_points, noisy)

    @property
    def varied(self) -> list[str]:
        """The parameters that differ between cases."""
        return self.case_layout.varied

    def span_of_target(self, name: str, otherwise: float) -> tuple[float, float]:
        """The lowest and the highest set-point of a signal in any case. `otherwise` is for one that has none."""
        profiles = [scenario.target[name] for scenario in self.scenarios.values() if name in scenario.target]
        values = np.concatenate([[self.set_points.get(name, otherwise)], *(np.ravel(each.values) for each in profiles)])
        return float(values.min()), float(values.max())

    def span_of_parameter(self, name: str) -> tuple[float, float]:
        """Its lowest and its highest value in any case."""
        ranges = [self.uncertain, *(scenario.params for scenario in self.scenarios.values())]
        values = [float(self.plant.params[name]), *(end for each in ranges for end in each.get(name, ()))]
        return min(values), max(values)

    @cached_property
    def loop_setup(self) -> LoopSetup:
        return self.loop_setup_with(())

    def loop_setup_with(self, further: Sequence[str]) -> LoopSetup:
        """For cases that have these parameters too, after the uncertain ones."""
        case_layout = replace(self.case_layout, uncertain=(*self.uncertain, *further))
        if tuple(further) not in self._equilibrium_maps:
            self._equilibrium_maps[tuple(further)] = self._equilibrium_map(case_layout, further)
        shifts = bool(self.scenarios) or not set(self._measured_signals) <= set(self.target or self.plant.states)
        return LoopSetup(
            replace(case_layout, equilibria=self._equilibrium_maps[tuple(further)], shifts=shifts),
            self.sensed,
            self.outputs,
        )

    @cached_property
    def _equilibrium_maps(self) -> dict[tuple[str, ...], EquilibriumMap | None]:
        return {}

    def _equilibrium_map(self, case_layout: CaseLayout, further: Sequence[str]) -> EquilibriumMap | None:
        nearby = np.outer(np.linspace(*_NEARBY, len(self.spread_of_cases)), case_layout.nominal(further))
        before, after = np.split(self.spread_of_cases, [self.plant.n_states + len(self.uncertain)], axis=1)
        settings = case_layout.resolve_all(np.hstack([before, nearby, after]))
        samples = np.hstack([settings.after, case_layout.last_values(settings.values)])
        targeted = [name for name in self.signals if name in (self.target or self.plant.states)]
        measured = [name for name in targeted if name in self._measured_signals]
        required = list(self.set_points) if self.scenarios and self.set_points else measured
        signals = Signals(self.signals, self.outputs, self.nominal_signals, self.scaling.signals, self.guess)
        return equilibrium_map(case_layout, signals, samples, required, list(dict.fromkeys([*measured, *targeted])))

    @cached_property
    def groups(self) -> list[CaseGroup]:
        return case_groups(self)

    @cached_property
    def boxes(self) -> np.ndarray:
        """The distinct boxes of cases, of shape (boxes, 2, the size of a case)."""
        return np.array([group.box for group in self.groups])

    @cached_property
    def judged(self) -> np.ndarray:
        """Whether each objective is judged on each box, of shape (boxes, objectives)."""
        return np.array([[name in group.objectives for name in self.objectives] for group in self.groups])

    def judged_in(self, case: np.ndarray) -> list[str]:
        """The objectives that count for a case. For one that only has to keep the limits, all."""
        groups = [group for group in self.groups if ((group.box[0] <= case) & (case <= group.box[1])).all()]
        names = [name for name in self.objectives if any(name in group.objectives for group in groups)]
        return names or list(self.objectives)

    def judged_with(self, name: str) -> list[str]:
        """The objectives that have the same starts as this one, itself included."""
        return next(group.objectives for group in self.groups if name in group.objectives)

    @cached_property
    def starts(self) -> np.ndarray:
        """The distinct boxes of start states, of shape (boxes, 2, n_states)."""
        return np.unique(self.boxes[..., : self.plant.n_states], axis=0)

    def nominal_cases(self, starts: np.ndarray) -> np.ndarray:
        """A case for each row of `starts`, in which the parameters and the target are nominal."""
        nominal = self.case_layout.box(
            np.zeros((2, 0)), np.tile(self.case_layout.nominal(list(self.uncertain)), (2, 1))
        )[0]
        return np.hstack([starts, np.tile(nominal, (len(starts), 1))])

    def typical_case(self, scenario: str) -> np.ndarray:
        """In the middle of a scenario's ranges, with the uncertain parameters nominal."""
        boxes = {group.name: group.box for group in reversed(self.groups)}
        require_known("scenario", [scenario], boxes)
        case: np.ndarray = boxes[scenario].mean(axis=0)
        self.case_layout.split(case).uncertain[:] = self.case_layout.nominal(list(self.uncertain))
        return case

    @cached_property
    def shown_starts(self) -> list[np.ndarray]:
        """The starts that the spec asks the report to plot."""
        with located("shown"):
            boxes = [box_of(self, {name: (value, value) for name, value in start.items()}) for start in self.shown]
        return [box[0, : self.plant.n_states] for box in boxes]

    @cached_property
    def fixed(self) -> dict[str, Controller]:
        """The baselines, built."""
        controllers = {}
        for name, given in self.baselines.items():
            with located(f"baselines.{name}"):
                controllers[name] = self.adapted(within_limits(self.built(given), self.plant))
                self.require_fit(controllers[name])
        return controllers

    def built(self, given: Given) -> Controller:
        """A recipe's controller."""
        return build(given, self.plant, self._given_frame)


def _last_deadline(objectives: Iterable[Objective]) -> float | None:
    return max((objective.bad for objective in objectives if objective.settles), default=None)
