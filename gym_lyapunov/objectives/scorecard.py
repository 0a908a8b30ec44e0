"""The running measures of several objectives over one run."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.objectives.kind import Reading, Sizes, Tally
from gym_lyapunov.objectives.objective import Objective
from gym_lyapunov.schema import Numbers, Ordered, Positive, stored_unless
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.angles import TURN

NO_STEP = 1e-7
"""The size, in a signal's scale, below which its step is only rounding."""
_ROUNDING = 1e-9  # of an objective's `bad`: a target that moves by less stands still


class RunContext(NamedTuple):
    """What a scorecard must know of a run besides its signals. Each vector has an entry for each of those.

    Attributes:
        shift: What has been subtracted from the signals, to put the run's equilibrium on the nominal one.
        drifts: How far that shift has moved in the last step, if it can move.
        first: The signals at time 0, shifted by the run's last shift. Their errors are the sizes of its steps.
        event: The number of the sample at which the scenario's event comes, if that can be after time 0.
    """

    shift: Vector | Sequence[Value] | None = None
    drifts: Vector | None = None
    first: Vector | None = None
    event: Value | None = None


NO_CONTEXT = RunContext()
"""That of a run about the nominal equilibrium, in which nothing happens after time 0."""


class _Row(NamedTuple):
    objective: Objective
    place: int  # of its signal in (x, u)
    on_a_state: bool  # a state has one more sample than an input: that at the start


class Scorecard(Ordered):
    """The running measures of several objectives, as pure functions that can be traced.

    Its memory is each objective's `Tally` in turn, along the first axis.

    Attributes:
        objectives: The objectives, by name.
        states: The names of the states, and then of any outputs.
        inputs: The names of the inputs.
        rest: The equilibrium about which errors are taken: a value for each of `states`, and then of `inputs`.
        dt: The sampling time in seconds.
        steps: The number of steps in the horizon.
        first_move: Whether an input's `rate` or `travel` counts its move from the value before time 0. A stored network
            may have been trained without that.
        scales: The natural size of each signal, if any objective is `relative`.
        angles: The names of the signals that are angles which wrap.
    """

    ordered = "objectives"

    objectives: dict[str, Objective]
    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    rest: Numbers
    dt: Positive
    steps: PositiveInt
    first_move: bool | None = None
    scales: tuple[Positive, ...] = stored_unless(())
    angles: tuple[str, ...] = stored_unless(())

    @model_validator(mode="after")
    def _signals_exist(self) -> Self:
        for name, objective in self.objectives.items():
            with located(f"objectives.{name}.{objective.kind}"):
                require_known("state or input", [objective.signal], self.signals)
        if self.rest.shape != (len(self.signals),):
            raise InputError("rest needs one value for each state and input")
        return self

    @property
    def signals(self) -> tuple[str, ...]:
        """The names of the states, outputs and inputs, in the order of `rest`."""
        return self.states + self.inputs

    @property
    def n_memory(self) -> int:
        """The number of entries in the memory."""
        return len(Tally._fields) * len(self.objectives)

    @property
    def settles(self) -> np.ndarray:
        """Whether each objective is a settling time."""
        return np.array([objective.settles for objective in self.objectives.values()])

    @property
    def least(self) -> np.ndarray:
        """The lowest that each objective's measure can be."""
        return np.array([objective.least for objective in self.objectives.values()])

    def tallies(self, memory: Vector) -> list[Tally]:
        """Split the memory by objective.

        Args:
            memory: The scorecard's memory.

        Returns:
            Each objective's tally.
        """
        return [Tally(total, note) for total, note in zip(memory[0::2], memory[1::2], strict=True)]

    def errors(self, x: Iterable[Value], u: Iterable[Value] = (), context: RunContext = NO_CONTEXT) -> list[Value]:
        """Compute each objective's error.

        Args:
            x: The states and outputs.
            u: The inputs. Without them, they are at the equilibrium.
            context: What else is known of the run.

        Returns:
            For each objective, its signal minus that signal's value in `rest`, or minus its `about`. That is divided by
            the step if the objective is `relative`, and counted from the centre of any band.
        """
        values = [*x, *u]
        values += list(self.rest[len(values) :])
        errors = []
        for objective, place, _ in self._rows:
            if (reference := objective.fixed_reference) is None:
                error = values[place] - self.rest[place]
            else:
                error = values[place] + (0.0 if context.shift is None else context.shift[place]) - reference
            if objective.relative:
                error = error / self._step_size(place, context)
            errors.append(error - objective.centre if objective.centre else error)
        return errors

    def _step_size(self, place: int, context: RunContext) -> Value:
        """The size of a signal's step. In a run without one, where the objective does not count, it is its scale."""
        assert context.first is not None
        size = np.abs(context.first[place] - self.rest[place])
        return np.where(size > NO_STEP * self.scales[place], size, self.scales[place])[()]

    def open(self, x: Vector, u: Iterable[Value] = (), context: RunContext = NO_CONTEXT) -> Vector:
        """Compute the memory at time 0.

        Args:
            x: The states and outputs then.
            u: The inputs before then, from which their first move counts. By default they are at the equilibrium.
            context: What else is known of the run.

        Returns:
            The memory, with the first sample of each state and output counted.
        """
        memory: list[Value] = []
        for row, error in zip(self._rows, self.errors(x, u, context), strict=True):
            if row.on_a_state:
                memory += row.objective.track(Tally(), Reading(error, 0, True, self.steps + 1, event=context.event))
            else:
                memory += Tally(note=error if row.objective.definition.counts_the_first_move else 0.0)
        return array(memory)

    def update(
        self, memory: Vector, step: Value, u: Iterable[Value], following: Vector, context: RunContext = NO_CONTEXT
    ) -> Vector:
        """Count one step.

        Args:
            memory: From the step before, or from `open`.
            step: The index of this step, counted from 0.
            u: The inputs during it.
            following: The states and outputs at its end.
            context: What else is known of the run at that end.

        Returns:
            The next memory.
        """
        updated: list[Value] = []
        readings = self._readings(step, u, following, context)
        for row, tally, reading in zip(self._rows, self.tallies(memory), readings, strict=True):
            updated += row.objective.track(tally, reading)
        return array(updated)

    def in_tolerances(
        self,
        memory: Vector,
        step: Value,
        u: Iterable[Value],
        following: Vector,
        context: RunContext,
        scales: np.ndarray,
    ) -> Vector:
        """Say how large each objective's error is in one step, as `Kind.in_tolerances` does.

        Args:
            memory: From the step before, or from `open`.
            step: The index of this step, counted from 0.
            u: The inputs during it.
            following: The states and outputs at its end.
            context: What else is known of the run at that end.
            scales: The natural size of each of the `signals`.

        Returns:
            A number from 0 up for each objective.
        """
        errors = []
        readings = self._readings(step, u, following, context)
        for (objective, place, _), tally, reading in zip(self._rows, self.tallies(memory), readings, strict=True):
            sizes = Sizes(objective.good, objective.bad, objective.band, self.dt, float(scales[place]))
            errors.append(objective.definition.in_tolerances(tally, reading, sizes))
        return array(errors)

    def _readings(self, step: Value, u: Iterable[Value], following: Vector, context: RunContext) -> Iterator[Reading]:
        for row, error in zip(self._rows, self.errors(following, u, context), strict=True):
            has_predecessor = row.on_a_state or (self.first_move and row.objective.definition.counts_the_first_move)
            first = False if has_predecessor else step == 0
            extra = int(row.on_a_state)
            drift = None
            if context.drifts is not None and row.objective.fixed_reference is None:
                moved = context.drifts[row.place]
                drift = np.where(np.abs(moved) > _ROUNDING * row.objective.bad, moved, 0.0)
            turn = None
            if row.objective.signal in self.angles:
                turn = TURN / self._step_size(row.place, context) if row.objective.relative else TURN
            samples = self.steps + extra
            yield Reading(error, step + extra, first, samples, not row.on_a_state, drift, context.event, turn)

    def so_far(self, memory: Vector) -> list[Value]:
        """Compute the measures of a run that is still going on.

        Args:
            memory: The scorecard's memory.

        Returns:
            Each objective's measure if nothing goes wrong from here on.
        """
        measures = []
        for row, tally in zip(self._rows, self.tallies(memory), strict=True):
            measures.append(row.objective.so_far(tally.total, self.steps + row.on_a_state, self.dt))
        return measures

    def reachable(self, memory: Vector) -> Vector:
        """Compute the best satisfactions that a run can still reach. They never rise as it goes on.

        Args:
            memory: The scorecard's memory.

        Returns:
            A satisfaction for each objective, along the first axis.
        """
        return self.satisfaction(self.so_far(memory))

    def measures(self, memory: Vector, steps: Value) -> Vector:
        """Compute the measures of a run that has ended.

        Args:
            memory: The scorecard's last memory.
            steps: The number of steps that the run had, from its event on.

        Returns:
            Each objective's measure. A settling time is infinite if the run ended outside its band.
        """
        measures = []
        for row, tally in zip(self._rows, self.tallies(memory), strict=True):
            extra = int(row.on_a_state)
            measures.append(row.objective.final(tally, self.steps + extra, self.dt, seen=steps + extra))
        return array(measures)

    def satisfaction(self, measures: Sequence[Value] | Vector) -> Vector:
        """Rate measures by their objectives' thresholds.

        Args:
            measures: One for each objective, along the first axis.

        Returns:
            The satisfactions between 0 and 1, of the same shape.
        """
        pairs = zip(self.objectives.values(), measures, strict=True)
        return array([objective.satisfaction(measure) for objective, measure in pairs])

    @cached_property
    def _rows(self) -> list[_Row]:
        return [
            _Row(objective, self.signals.index(objective.signal), objective.signal in self.states)
            for objective in self.objectives.values()
        ]
