"""A spec as data: what a controller is asked to do, and all that follows from it without solving anything."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.sensors import Sensor
from gym_lyapunov.loop.signals import RandomProcess
from gym_lyapunov.objectives import Objective
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Number, Range, Seconds, Span, Strict, stored_unless
from gym_lyapunov.tasks.baselines import Given
from gym_lyapunov.tasks.chip import Chip
from gym_lyapunov.tasks.learner import Learner
from gym_lyapunov.tasks.margins import AskedMargins, Margins
from gym_lyapunov.tasks.units import NO_UNIT, TIME_UNITS, TimeUnitName, Unit, typed_time_unit, unit_for_a_time

MAX_STEPS = 20_000
MAX_OBJECTIVES = 16
MAX_SCENARIOS = 12
MAX_SENSORS = 32
_TUNING_DEADLINES = 3  # long enough to see a signal leave its band again
_LEAST_TUNING_STEPS = 30
_MAX_UNCERTAIN = 12
_MAX_BASELINES = 12
_MAX_SHOWN = 4


def _by_name(given: object) -> object:
    """Read a name or a list of names as a mapping, and an entry that is left empty as one with the defaults."""
    if isinstance(given, str | list | tuple):
        names = [given] if isinstance(given, str) else given
        if not all(isinstance(name, str) for name in names):
            raise InputError("write a list of names, or a mapping such as {angle: {noise: 0.01}}")
        given = dict.fromkeys(names)
    if not isinstance(given, Mapping):
        return given
    return {name: {} if entry is None else entry for name, entry in given.items()}


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _as_a_form(given: object) -> object:
    return given.upper() if given in ("pi", "pid") else given


class Spec(Strict):
    """The keys of a spec file. `Task` documents them, checks them against each other, and solves the rest."""

    plant: Plant
    horizon: Seconds
    objectives: Annotated[dict[str, Objective], Field(min_length=1, max_length=MAX_OBJECTIVES)]
    sensors: Annotated[dict[str, Sensor], Field(max_length=MAX_SENSORS), BeforeValidator(_by_name)] | None = None
    start: dict[str, Span] = Field(default_factory=dict)
    target: dict[str, Number] = Field(default_factory=dict)
    guess: dict[str, Number] = Field(default_factory=dict)
    wrap: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = stored_unless(())
    schedule: str | None = stored_unless(None)
    pid: Annotated[Literal["full", "PI", "PID"], BeforeValidator(_as_a_form)] = stored_unless("full")
    scenarios: Annotated[dict[str, Scenario], Field(max_length=MAX_SCENARIOS), BeforeValidator(_by_name)] = Field(
        default_factory=dict
    )
    uncertain: Annotated[dict[str, Range], Field(max_length=_MAX_UNCERTAIN)] = Field(default_factory=dict)
    margins: AskedMargins = Margins()
    chip: Chip | None = stored_unless(None)
    learner: Learner = Learner()
    baselines: Annotated[dict[str, Given], Field(max_length=_MAX_BASELINES)] = Field(default_factory=dict)
    shown: Annotated[list[dict[str, Number]], Field(max_length=_MAX_SHOWN)] = Field(default_factory=list)
    units: dict[str, Unit] = Field(default_factory=dict)
    show_times_in: TimeUnitName | None = Field(None, exclude=True)  # a digest must not depend on how a time was typed
    name: str = "task"
    note: str = ""

    @model_validator(mode="before")
    @classmethod
    def _with_the_typed_time_unit(cls, data: object) -> object:
        if isinstance(data, Mapping) and data.get("show_times_in") is None:
            return {**data, "show_times_in": typed_time_unit(data.get("horizon"))}
        return data

    @property
    def time_unit(self) -> Unit:
        """The unit in which times are shown: the spec's own, or else one that suits the horizon."""
        return TIME_UNITS[self.show_times_in] if self.show_times_in else unit_for_a_time(self.horizon)

    @property
    def instruction_budget(self) -> float:
        """The instructions that a controller's step may take. Without a chip there is no limit."""
        return math.inf if self.chip is None else self.chip.budget(self.plant.dt)

    @property
    def asked_margins(self) -> Margins | None:
        """The margins that a controller must have, or None if the spec says `none`."""
        return self.margins if isinstance(self.margins, Margins) else None

    @property
    def steps(self) -> int:
        """The number of steps in the horizon."""
        return round(self.horizon / self.plant.dt)

    @property
    def bands(self) -> dict[str, float]:
        """The largest error, either way, that keeps each signal in all its settle bands.

        A band that is a percentage or has an `about` does not count, since it differs between runs.
        """
        bands: dict[str, float] = {}
        for item in self.objectives.values():
            if item.settles and item.band is not None and item.about is None and not item.relative:
                bands[item.signal] = min(item.band - abs(item.centre), bands.get(item.signal, item.band))
        return bands

    @property
    def latest_event(self) -> float:
        """The latest time at which any scenario's event can come, in seconds."""
        return max((scenario.at[1] for scenario in self.scenarios.values()), default=0.0)

    @property
    def scored_steps(self) -> int:
        """The fewest steps of a scored run, which lasts to the horizon and to the last settling deadline."""
        deadline = self.latest_event + (_last_deadline(self.objectives.values()) or 0.0)
        return max(self.steps, min(round(deadline / self.plant.dt), MAX_STEPS))

    def run_duration(self, deadlines: float, least_steps: int, objectives: Iterable[Objective] | None = None) -> float:
        """Choose the length of a run, for a job that need not simulate the whole horizon.

        Args:
            deadlines: The length as a multiple of the last settling deadline, which is that objective's `bad`.
            least_steps: The fewest steps that the run should have.
            objectives: The objectives that count, by default all.

        Returns:
            The length in seconds, at most that of a scored run. With a profile or an `offset` it is that of a scored
            run, and without any settling deadline it is the horizon.
        """
        objectives = list(self.objectives.values() if objectives is None else objectives)
        deadline = _last_deadline(objectives)
        whole = max(self.horizon, self.scored_steps * self.plant.dt)
        if deadline is None:
            return self.horizon
        if self.has_profiles or any(objective.definition.needs_the_horizon for objective in objectives):
            return whole
        return min(whole, self.latest_event + max(deadlines * deadline, least_steps * self.plant.dt))

    @property
    def tuning_steps(self) -> int:
        """The number of steps of each run that tuning simulates."""
        return round(self.run_duration(_TUNING_DEADLINES, _LEAST_TUNING_STEPS) / self.plant.dt)

    @property
    def has_profiles(self) -> bool:
        """Whether any set-point or parameter goes on changing after its scenario's event."""
        return not all(scenario.only_steps for scenario in self.scenarios.values())

    @property
    def has_percentages(self) -> bool:
        """Whether any objective is stated as a percentage of the step."""
        return any(objective.relative for objective in self.objectives.values())

    @cached_property
    def sensed(self) -> dict[str, Sensor]:
        """The sensors by name. The default is a perfect one on each state, or each output of a transfer function."""
        if self.sensors is None:
            return dict.fromkeys(self.plant.measurable, Sensor())
        sensors = {}
        for name, sensor in self.sensors.items():
            with located(f"sensors.{name}.delay"):
                sensors[name] = sensor.with_nominal_delay(self.plant.params)
        return sensors

    @property
    def delay_parameters(self) -> list[str]:
        """The names of the parameters that give a dead time."""
        of_sensors = filter(None, (sensor.delay_parameter for sensor in self.sensed.values()))
        return list(dict.fromkeys([*self.plant.delay_parameters, *of_sensors]))

    @property
    def is_quantised(self) -> bool:
        """Whether any sensor or input has a resolution, so that a loop may hunt between two steps for ever."""
        return self.plant.resolution is not None or any(sensor.resolution for sensor in self.sensed.values())

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names of the plant's outputs that a set-point, a sensor, an objective or a limit uses."""
        moved = [name for scenario in self.scenarios.values() for name in scenario.target_levels]
        sensed = [name for name in self.sensed if name not in self.plant.params]
        return tuple(
            self.plant.outputs_among([*self.target, *moved, *sensed, *self.objective_signals, *self.plant.limits])
        )

    @property
    def signals(self) -> list[str]:
        """The names of the states, the `outputs` and the inputs."""
        return [*self.plant.states, *self.outputs, *self.plant.inputs]

    @property
    def limited_places(self) -> list[int]:
        """The index among the `signals` of each of the plant's `limited_signals`."""
        return [self.signals.index(name) for name in self.plant.limited_signals]

    def unit(self, name: str) -> Unit:
        """Look up the unit in which a signal or a parameter is shown.

        Args:
            name: The name of the signal or parameter.

        Returns:
            Its unit, or one without a name if the spec gives none.
        """
        return self.units.get(name, NO_UNIT)

    @property
    def measured_parameters(self) -> list[str]:
        """The names of the parameters that have a sensor."""
        return [name for name in self.sensed if name not in self.signals]

    @property
    def ideal(self) -> bool:
        """Whether the controller reads the exact state, acts at once, and holds one target."""
        exact = list(self.sensed.items()) == [(name, Sensor()) for name in self.plant.states]
        return exact and self.plant.acts_at_once and not (self.scenarios or self.outputs)

    @property
    def objective_signals(self) -> list[str]:
        """The name of the signal that each objective measures."""
        return [objective.signal for objective in self.objectives.values()]

    @property
    def noisy(self) -> bool:
        """Whether any sensor has noise."""
        return any(sensor.noise for sensor in self.sensed.values())

    @property
    def is_random(self) -> bool:
        """Whether a case needs a seed, for a sensor's noise or for a random signal."""
        signals = (signal for scenario in self.scenarios.values() for signal in scenario.signals.values())
        return self.noisy or any(isinstance(signal, RandomProcess) for signal in signals)

    @property
    def quiet_sensors(self) -> dict[str, Sensor]:
        """The sensors without their noise."""
        return {name: sensor.model_copy(update={"noise": 0.0}) for name, sensor in self.sensed.items()}

    @property
    def watched_state(self) -> str:
        """The state to show where only one fits. It is the first that an objective measures, if any does."""
        return next(name for name in (*self.objective_signals, *self.plant.states) if name in self.plant.states)

    @property
    def watched_signal(self) -> str:
        """The `watched_state` or, if that is only an internal state of a transfer function, an output."""
        if self.watched_state in self.plant.measurable:
            return self.watched_state
        return next(
            (name for name in (*self.objective_signals, *self.outputs) if name in self.outputs), self.watched_state
        )

    def span_of_parameter(self, name: str) -> tuple[float, float]:
        """Find the range of a parameter over all cases.

        Args:
            name: The parameter's name.

        Returns:
            Its lowest and its highest value, the nominal one included.
        """
        values = [float(self.plant.params[name]), *self.uncertain.get(name, ()), *self.values_in_scenarios(name)]
        return min(values), max(values)

    def values_in_scenarios(self, name: str) -> list[float]:
        """Collect the extreme values that the scenarios give a parameter or a set-point.

        Args:
            name: Its name.

        Returns:
            The ends of the extent of each signal on it, and of each range under `from`.
        """
        scenarios = self.scenarios.values()
        ranges = [each.signals[name].extent for each in scenarios if name in each.signals]
        ranges += [each.origin[name] for each in scenarios if name in each.origin]
        return [end for ends in ranges for end in ends]


def _last_deadline(objectives: Iterable[Objective]) -> float | None:
    return max((objective.bad for objective in objectives if objective.settles), default=None)
