"""State-space models whose simulation and sensitivities run as machine code."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gym_lyapunov.identification.records import Record
from gym_lyapunov.symbolic import Traced, Value, Vector, array, trace
from gym_lyapunov.symbolic.lookup import LookupTable
from gym_lyapunov.symbolic.repetition import record as run
from gym_lyapunov.symbolic.tangent import Differentiated, Tangent


class Row:
    """The logged signals, as a traced step sees them from one row of a record.

    Args:
        tables: Each input, each output, and then whether each output was measured.
        n_inputs: The number of inputs.
        first: The place of the record's first row in the tables. The entry before it holds the earlier inputs.
        number: The number of the row.
        dt: The seconds between rows.
    """

    def __init__(self, tables: Sequence[LookupTable], n_inputs: int, first: Value, number: Value, dt: float) -> None:
        self._inputs = tables[:n_inputs]
        self._outputs, self._measured = np.split(np.array(tables[n_inputs:]), 2)
        self._first = first
        self._number = number
        self._dt = dt

    def input(self, source: int, delay: Value = 0.0) -> Value:
        """Give an input's mean over this sample, after a dead time in seconds."""
        whole = np.floor(delay / self._dt)
        fraction = delay / self._dt - whole
        table = self._inputs[source]
        late, early = (table(self._first + np.maximum(self._number - whole - age, -1.0)) for age in (0, 1))
        return late + fraction * (early - late)

    def errors(self, predicted: Vector) -> Vector:
        """Give each logged output minus its prediction, or 0 in a gap."""
        place = self._first + self._number
        triples = zip(self._measured, self._outputs, predicted, strict=True)
        return array([measured(place) * (logged(place) - own) for measured, logged, own in triples])


Step = Callable[[Vector, Vector, Row], tuple[Vector, Vector]]
"""From the state, the shared unknowns' coordinates and the row, to the next state and the outputs at that row."""


class Simulation:
    """A step that is traced once, with all records built in.

    Args:
        step: The step.
        n_states: The length of its state.
        n_shared: The number of shared unknowns.
        records: Every record that it may be asked to simulate.
    """

    def __init__(self, step: Step, n_states: int, n_shared: int, records: Sequence[Record]) -> None:
        self._step = step
        self._n_states = n_states
        self._n_shared = n_shared
        self._n_inputs = records[0].u.shape[1]
        self._n_outputs = records[0].y.shape[1]
        self._dt = records[0].dt
        blocks = []
        for record in records:
            rows = np.hstack([record.u, np.nan_to_num(record.y), ~np.isnan(record.y)])
            blocks.append(np.vstack([np.pad(record.input_before, (0, 2 * self._n_outputs)), rows]))
        ends = np.cumsum([len(block) for block in blocks])
        self._firsts = {record.number: end - len(record) for record, end in zip(records, ends, strict=True)}
        self._tables = [LookupTable(column) for column in np.vstack(blocks).T]

    def states_and_outputs(self, coordinates: np.ndarray, record: Record) -> list[np.ndarray]:
        """Simulate a record.

        Args:
            coordinates: Those of the shared unknowns, and then the first state.
            record: The record.

        Returns:
            The states and the outputs, with a row for each of the record's.
        """
        history = run(
            self._plain, self._point(coordinates, record)[None], len(record), self._n_states + self._n_outputs
        )
        return np.split(history[0], [self._n_states], axis=1)

    def differentiate(self, coordinates: np.ndarray, record: Record, places: np.ndarray) -> Differentiated:
        """Simulate a record's outputs, and differentiate them by the coordinates in some places."""
        entries = np.r_[self._n_states + np.arange(2, 2 + self._n_shared), np.arange(self._n_states)]
        return self._tangent(self._point(coordinates, record), len(record), entries[places])

    def _point(self, coordinates: np.ndarray, record: Record) -> np.ndarray:
        shared, state = np.split(coordinates, [self._n_shared])
        return np.concatenate([state, [0.0, self._firsts[record.number]], shared])

    def _traced(self, records_the_state: bool) -> Traced:
        def advance(x: Vector, number: Vector, first: Vector, shared: Vector) -> tuple[Vector, ...]:
            following, y = self._step(x, shared, Row(self._tables, self._n_inputs, first[0], number[0], self._dt))
            return following, number + 1, x if records_the_state else x[:0], y

        return trace(advance, self._n_states, 1, 1, self._n_shared)

    @cached_property
    def _plain(self) -> Traced:
        return self._traced(records_the_state=True)

    @cached_property
    def _tangent(self) -> Tangent:
        return Tangent(self._traced(records_the_state=False), self._n_outputs)
