"""The running measures of several objectives over one run."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.objectives.kinds import Reading, Tally
from gym_lyapunov.objectives.objective import Objective
from gym_lyapunov.schema import Numbers, Ordered, Positive
from gym_lyapunov.symbolic import Value, Vector, array

_ROUNDING = 1e-9  # of an objective's `bad`: a target that moves by less stands still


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
        first_move: Whether an input's `rate` counts its move from the value before time 0. A stored network may have
            been trained without that.
    """

    ordered = "objectives"

    objectives: dict[str, Objective]
    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    rest: Numbers
    dt: Positive
    steps: PositiveInt
    first_move: bool | None = None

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

    def tallies(self, memory: Vector) -> list[Tally]:
        """Split the memory by objective.

        Args:
            memory: The scorecard's memory.

        Returns:
            Each objective's tally.
        """
        return [Tally(total, note) for total, note in zip(memory[0::2], memory[1::2], strict=True)]

    def errors(self, x: Iterable[Value], u: Iterable[Value] = ()) -> list[Value]:
        """Compute each objective's error.

        Args:
            x: The states and outputs.
            u: The inputs. Without them, their errors are 0.

        Returns:
            For each objective, its signal minus that signal's value in `rest`.
        """
        values = [*x, *u]
        return [values[row.place] - self.rest[row.place] if row.place < len(values) else 0.0 for row in self._rows]

    def open(self, x: Vector, u: Iterable[Value] = ()) -> Vector:
        """Compute the memory at time 0.

        Args:
            x: The states and outputs then.
            u: The inputs before then, from which their first move counts. By default they are at the equilibrium.

        Returns:
            The memory, with the first sample of each state and output counted.
        """
        memory: list[Value] = []
        for row, error in zip(self._rows, self.errors(x, u), strict=True):
            if row.on_a_state:
                memory += row.objective.track(Tally(), Reading(error, 0, True, self.steps + 1))
            else:
                memory += Tally(note=error if row.objective.definition.counts_the_first_move else 0.0)
        return array(memory)

    def update(
        self, memory: Vector, step: Value, u: Iterable[Value], following: Vector, drifts: Vector | None = None
    ) -> Vector:
        """Count one step.

        Args:
            memory: From the step before, or from `open`.
            step: The index of this step, counted from 0.
            u: The inputs during it.
            following: The states and outputs at its end.
            drifts: How far each signal's target has moved in it, if the set-points follow a profile.

        Returns:
            The next memory.
        """
        updated: list[Value] = []
        for row, tally, error in zip(self._rows, self.tallies(memory), self.errors(following, u), strict=True):
            has_predecessor = row.on_a_state or (self.first_move and row.objective.definition.counts_the_first_move)
            first = False if has_predecessor else step == 0
            extra = int(row.on_a_state)
            drift = None
            if drifts is not None:
                drift = np.where(np.abs(drifts[row.place]) > _ROUNDING * row.objective.bad, drifts[row.place], 0.0)
            reading = Reading(error, step + extra, first, self.steps + extra, not row.on_a_state, drift)
            updated += row.objective.track(tally, reading)
        return array(updated)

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
            steps: The number of steps that the run had.

        Returns:
            Each objective's measure. A settling time is infinite if the run ended outside its band.
        """
        measures = []
        for row, tally in zip(self._rows, self.tallies(memory), strict=True):
            extra = int(row.on_a_state)
            measures.append(row.objective.final(tally.total, self.steps + extra, self.dt, seen=steps + extra))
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
