"""Several objectives over one run."""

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
    """Objectives over a run of `steps`. Its memory is each objective's `Tally` in turn, along the first axis."""

    ordered = "objectives"

    objectives: dict[str, Objective]
    states: tuple[str, ...]  # and any outputs
    inputs: tuple[str, ...] = ()
    rest: Numbers  # the states' rest values, then the inputs'
    dt: Positive
    steps: PositiveInt
    first_move: bool | None = None  # whether an input's rate counts its move from rest; a stored network may not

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
        return self.states + self.inputs

    @property
    def n_memory(self) -> int:
        return len(Tally._fields) * len(self.objectives)

    @property
    def settles(self) -> np.ndarray:
        """Whether each objective is a settling time."""
        return np.array([objective.settles for objective in self.objectives.values()])

    def tallies(self, memory: Vector) -> list[Tally]:
        return [Tally(total, note) for total, note in zip(memory[0::2], memory[1::2], strict=True)]

    def errors(self, x: Iterable[Value], u: Iterable[Value] = ()) -> list[Value]:
        """Each objective's error. Without u, the inputs count as at rest."""
        values = [*x, *u]
        return [values[row.place] - self.rest[row.place] if row.place < len(values) else 0.0 for row in self._rows]

    def open(self, x: Vector, u: Iterable[Value] = ()) -> Vector:
        """The memory at the start. An input's first move counts from u, by default from rest."""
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
        """The memory after the input u of step `step`, counted from 0, has led to the state `following`.

        `drifts` gives how far each signal's target has moved in this step, if the targets follow a profile.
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
        """Each objective's measure if nothing goes wrong from here on."""
        measures = []
        for row, tally in zip(self._rows, self.tallies(memory), strict=True):
            measures.append(row.objective.so_far(tally.total, self.steps + row.on_a_state, self.dt))
        return measures

    def reachable(self, memory: Vector) -> Vector:
        """Their satisfactions, which never rise."""
        return self.satisfaction(self.so_far(memory))

    def measures(self, memory: Vector, steps: Value) -> Vector:
        """Each objective's measure for a run that ends after `steps`."""
        measures = []
        for row, tally in zip(self._rows, self.tallies(memory), strict=True):
            extra = int(row.on_a_state)
            measures.append(row.objective.final(tally.total, self.steps + extra, self.dt, seen=steps + extra))
        return array(measures)

    def satisfaction(self, measures: Sequence[Value] | Vector) -> Vector:
        """The satisfaction of each measure, along the first axis."""
        pairs = zip(self.objectives.values(), measures, strict=True)
        return array([objective.satisfaction(measure) for objective, measure in pairs])

    @cached_property
    def _rows(self) -> list[_Row]:
        return [
            _Row(objective, self.signals.index(objective.signal), objective.signal in self.states)
            for objective in self.objectives.values()
        ]
