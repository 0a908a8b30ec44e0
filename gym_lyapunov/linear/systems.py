"""Linearised sampled systems, in batches. Frequencies are in radians per sample.

A dead time is a long shift register. Its states are folded into powers of 1/z, so it costs no more than its length.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.linear.schur_complement import Eliminated, eliminated, inverted
from gym_lyapunov.linear.stability import UNDEFINED_DERIVATIVE
from gym_lyapunov.symbolic import Traced

# A phase change of more than this fraction of pi counts as an unstable pole, since a pole at z = 1 gives only pi / 2.
_LEAST_TURN = 0.25


class StateSpace(NamedTuple):
    """The matrices of `x[k+1] = a x[k] + b u[k]` and `y[k] = c x[k] + d u[k]`, with any batch axes first.

    Attributes:
        a: Of shape (..., states, states).
        b: Of shape (..., states, inputs).
        c: Of shape (..., outputs, states).
        d: Of shape (..., outputs, inputs).
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray


class JacobianStructure:
    """The sparsity pattern of a sampled system's Jacobian, with its delay states found.

    Args:
        step: The traced function `(state, input, anything fixed) -> (next state, output)`.
        n_states: The length of the state.
        n_inputs: The length of the input.

    Attributes:
        n_outputs: The length of the output.
        core: The indices of the states that are not just a delayed copy of another.
        rows: The row of each entry of the Jacobian by the state and the input that can be nonzero.
        columns: The column of each such entry.
        terms: For each cell of the Jacobian without the delay states, two rows: the entries that add up to it, and
            their lags in samples.
    """

    def __init__(self, step: Traced, n_states: int, n_inputs: int) -> None:
        self.n_states = n_states
        self.n_inputs = n_inputs
        self.n_outputs = step.n_out - n_states
        point = ca.SX.sym("point", step.n_in)
        result = step.differentiable(point)
        entries = ca.jacobian(result, point[: n_states + n_inputs])
        self.rows, self.columns = (np.array(part, dtype=int) for part in entries.sparsity().get_triplet())
        self._entries = Traced.of(point, ca.vertcat(ca.SX(0, 1), *entries.nonzeros()))

        origins = _origins(ca.vertsplit(point)[:n_states], ca.vertsplit(result)[:n_states])
        self.core = [state for state in range(n_states) if origins[state] == (state, 0)]
        beyond = range(n_states, n_states + max(n_inputs, self.n_outputs))  # the inputs, or the outputs
        places = {old: new for new, old in enumerate([*self.core, *beyond])}
        terms = defaultdict(list)
        for entry, (row, column) in enumerate(zip(self.rows.tolist(), self.columns.tolist(), strict=True)):
            if row in places:
                source, lag = origins.get(column, (column, 0))
                terms[places[row], places[source]].append((entry, lag))
        self.terms = {cell: np.transpose(pairs) for cell, pairs in terms.items()}

    def at(self, *points: np.ndarray) -> "Systems":
        """Linearise the step at some points.

        Args:
            *points: The step's arguments, with a row for each point.

        Returns:
            One system for each row. `UNDEFINED_DERIVATIVE` stands for any derivative that is not finite.
        """
        entries = np.nan_to_num(
            self._entries(*points), nan=UNDEFINED_DERIVATIVE, posinf=UNDEFINED_DERIVATIVE, neginf=-UNDEFINED_DERIVATIVE
        )
        return Systems(self, entries)


def _origins(states: list[ca.SX], following: list[ca.SX]) -> dict[int, tuple[int, int]]:
    """For each state, the state whose past it holds and by how many samples it lags; or itself and 0.

    With a' = f(a), b' = a and c' = b, that is {a: (a, 0), b: (a, 1), c: (a, 2)}.
    """
    numbers = {state.element_hash(): number for number, state in enumerate(states)}
    copied = [numbers.get(value.element_hash()) for value in following]
    origins: dict[int, tuple[int, int]] = {}
    for first in range(len(states)):
        chain = []
        state = first
        while state not in origins:
            origins[state] = state, 0  # which also ends a ring of copies
            if (source := copied[state]) is not None and source != state and source not in chain:
                chain.append(state)
                state = source
        head, lag = origins[state]
        origins.update({link: (head, lag + distance) for distance, link in enumerate(reversed(chain), 1)})
    return origins


class Systems:
    """A batch of linear sampled systems with one sparsity pattern. Indexing selects along the batch axes.

    Args:
        structure: The pattern that they have in common.
        entries: The Jacobian's entries in the order of `structure.rows`, of shape (..., entries).
    """

    def __init__(self, structure: JacobianStructure, entries: np.ndarray) -> None:
        self.structure = structure
        self.entries = entries
        self._last_response: tuple[np.ndarray, Eliminated] | None = None

    def __getitem__(self, index: int | slice | np.ndarray | tuple[slice, np.ndarray]) -> "Systems":
        return Systems(self.structure, self.entries[index])

    @classmethod
    def stacked(cls, batches: Sequence["Systems"]) -> "Systems":
        """Join several batches along their first axis.

        Args:
            batches: At least one, all of the same structure.

        Returns:
            The joined batch.
        """
        return cls(batches[0].structure, np.concatenate([batch.entries for batch in batches]))

    def state_space(self) -> StateSpace:
        """Build the dense matrices, with the delay states included."""
        structure = self.structure
        n = self.structure.n_states
        whole = np.zeros((*self.entries.shape[:-1], n + structure.n_outputs, n + structure.n_inputs))
        whole[..., structure.rows, structure.columns] = self.entries
        return StateSpace(whole[..., :n, :n], whole[..., :n, n:], whole[..., n:, :n], whole[..., n:, n:])

    def response(self, frequencies: np.ndarray) -> np.ndarray:
        """Compute the frequency response.

        Args:
            frequencies: In radians per sample. The last result is reused if the very same array is passed again, as a
                tuner does many times.

        Returns:
            The complex response, of shape (..., frequencies, outputs, inputs).
        """
        return self._eliminated(frequencies).complement

    def characteristic(self, frequencies: np.ndarray) -> np.ndarray:
        """Evaluate `det(I - A / z)` on the unit circle. The zeros of this function are the poles.

        Args:
            frequencies: In radians per sample.

        Returns:
            Its complex values, of shape (..., frequencies).
        """
        return np.asarray(
            self._eliminated(frequencies).determinant * np.exp(-1j * len(self.structure.core) * frequencies)
        )

    def _eliminated(self, frequencies: np.ndarray) -> Eliminated:
        """Of [[z I - A, -B], [C, D]], with the delay states replaced by powers of 1/z."""
        if self._last_response is not None and self._last_response[0] is frequencies:
            return self._last_response[1]
        structure = self.structure
        n = len(structure.core)
        cells = {}
        for (row, column), (indices, lags) in structure.terms.items():
            entries = self.entries[..., indices] * (-1 if row < n else 1)
            if entries.any():
                cells[row, column] = entries @ np.exp(-1j * np.outer(lags, frequencies)) if lags.any() else entries
        z = np.exp(1j * frequencies)
        cells |= {(k, k): z + cells.get((k, k), 0) for k in range(n)}
        batch = (*self.entries.shape[:-1], len(frequencies))
        found = eliminated(cells, n, batch, (structure.n_outputs, structure.n_inputs))
        self._last_response = frequencies, found
        return found


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply a great many small matrices, for which `@` is several times as slow."""
    return np.asarray(np.einsum("...ij,...jk->...ik", left, right))


def at_each_input(sensitivity: np.ndarray) -> np.ndarray:
    """Take the sensitivity at each input of the plant, with the other loops closed.

    Args:
        sensitivity: The input sensitivity matrix, of shape (..., frequencies, inputs, inputs).

    Returns:
        Its diagonal, of shape (..., inputs, frequencies).
    """
    return np.diagonal(sensitivity, axis1=-2, axis2=-1).swapaxes(-1, -2)


class Feedback(NamedTuple):
    """A batch of closed loops. The batch axes of the plants and the controllers broadcast.

    Attributes:
        plant: The plants, without direct feedthrough.
        controller: The controllers, from the plant's outputs to its inputs. They hold the minus sign of the feedback.
    """

    plant: Systems
    controller: Systems

    @property
    def n_states(self) -> int:
        """The number of states of the plant and the controller together."""
        return self.plant.structure.n_states + self.controller.structure.n_states

    @property
    def n_delays(self) -> int:
        """The number of states that are only a delayed copy of another."""
        return self.n_states - len(self.plant.structure.core) - len(self.controller.structure.core)

    def row(self, index: int) -> "Feedback":
        """Select one loop of the batch.

        Args:
            index: Its place along the first axis of both the plants and the controllers.

        Returns:
            That loop.
        """
        return Feedback(self.plant[index], self.controller[index])

    def poles(self) -> np.ndarray:
        """Compute the closed-loop poles, of shape (..., n_states)."""
        plant = self.plant.state_space()
        controller = self.controller.state_space()
        top_left = plant.a + plant.b @ controller.d @ plant.c
        top_right = plant.b @ controller.c
        bottom_left = controller.b @ plant.c
        bottom_right = np.broadcast_to(controller.a, (*top_left.shape[:-2], *controller.a.shape[-2:]))
        return np.linalg.eigvals(np.block([[top_left, top_right], [bottom_left, bottom_right]]))

    def input_sensitivity(self, frequencies: np.ndarray) -> np.ndarray:
        """Compute the input sensitivity matrix, which is the inverse of I + L at the plant's inputs.

        Args:
            frequencies: In radians per sample.

        Returns:
            The complex matrices, of shape (..., frequencies, inputs, inputs).
        """
        return inverted(self._return_difference(frequencies)).complement

    def sensitivities(self, frequencies: np.ndarray) -> np.ndarray:
        """Compute the sensitivity at each input of the plant, with the other loops closed.

        Args:
            frequencies: In radians per sample.

        Returns:
            The complex S, of shape (..., inputs, frequencies).
        """
        return at_each_input(self.input_sensitivity(frequencies))

    def unstable_poles(self, frequencies: np.ndarray) -> np.ndarray:
        """Count the unstable closed-loop poles, by Nyquist's criterion.

        Args:
            frequencies: Rising from near 0 to pi, in radians per sample, and close enough to unwrap the phase.

        Returns:
            The count for each loop, of shape (...). It is 1 where the response is not defined.
        """
        open_loop = self.plant.characteristic(frequencies) * self.controller.characteristic(frequencies)
        phase = np.unwrap(np.angle(open_loop * inverted(self._return_difference(frequencies)).determinant))
        half_turns = np.abs(phase[..., -1] - phase[..., 0]) / np.pi
        return np.asarray(np.floor(np.nan_to_num(half_turns, nan=1.0) + 1 - _LEAST_TURN))

    def _return_difference(self, frequencies: np.ndarray) -> np.ndarray:
        """I + L at the plant's inputs. The minus sign of the feedback is the controller's own."""
        controller = self.controller.response(frequencies)
        plant = self.plant.response(frequencies)
        loop = product(controller, plant)
        return np.asarray(np.eye(loop.shape[-1]) - loop)
