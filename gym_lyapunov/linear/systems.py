"""Linearised sampled systems, in batches. Frequencies are in radians per sample.

A dead time is a long shift register. Its states are folded into powers of 1/z, so it costs no more than its length.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.linear.stability import UNDEFINED_DERIVATIVE
from gym_lyapunov.symbolic import Traced

_LEAST_TURN = 0.25  # of a half turn: more counts as a pole, since one at exactly 1 gives only half of one


class StateSpace(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray


class JacobianStructure:
    """For a step `(state, input, anything fixed) -> (next state, output)`.

    Attributes:
        core: The states that are more than the last value of another.
        rows, columns: Where the Jacobian by the state and the input has entries.
        terms: For each cell of the Jacobian among the core, the entries that add up to it, and their lags.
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
        """One system for each row of the step's arguments."""
        return Systems(
            self,
            np.nan_to_num(
                self._entries(*points),
                nan=UNDEFINED_DERIVATIVE,
                posinf=UNDEFINED_DERIVATIVE,
                neginf=-UNDEFINED_DERIVATIVE,
            ),
        )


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


def _solved(matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NaN for a singular matrix, as a wild candidate of a search may have. NumPy would refuse the whole batch."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(matrices).sign == 0)[..., None, None]
        return np.where(
            singular, np.nan, np.linalg.solve(np.where(singular, np.eye(matrices.shape[-1]), matrices), right)
        )


class Systems:
    """Systems of one structure. The last axis of `entries` holds the Jacobian's entries."""

    def __init__(self, structure: JacobianStructure, entries: np.ndarray) -> None:
        self.structure = structure
        self.entries = entries
        self._last_response: tuple[np.ndarray, np.ndarray] | None = None

    def __getitem__(self, index: int | slice | np.ndarray | tuple[slice, np.ndarray]) -> "Systems":
        return Systems(self.structure, self.entries[index])

    @classmethod
    def stacked(cls, batches: Sequence["Systems"]) -> "Systems":
        return cls(batches[0].structure, np.concatenate([batch.entries for batch in batches]))

    def state_space(self) -> StateSpace:
        form = self.structure
        n = self.structure.n_states
        whole = np.zeros((*self.entries.shape[:-1], n + form.n_outputs, n + form.n_inputs))
        whole[..., form.rows, form.columns] = self.entries
        return StateSpace(whole[..., :n, :n], whole[..., :n, n:], whole[..., n:, :n], whole[..., n:, n:])

    def response(self, frequencies: np.ndarray) -> np.ndarray:
        """Of shape (..., frequencies, outputs, inputs). A search asks for the same one many times."""
        if self._last_response is None or self._last_response[0] is not frequencies:
            a, b, c, d = self._folded(frequencies)
            resolvent = np.exp(1j * frequencies)[:, None, None] * np.eye(a.shape[-1]) - a
            self._last_response = frequencies, d + c @ _solved(resolvent, b) if a.size else d
        return self._last_response[1]

    def characteristic(self, frequencies: np.ndarray) -> np.ndarray:
        """det(I - A / z), whose zeros are the poles."""
        a = self._folded(frequencies).a
        return np.asarray(np.linalg.det(np.eye(a.shape[-1]) - np.exp(-1j * frequencies)[:, None, None] * a))

    def _folded(self, frequencies: np.ndarray) -> StateSpace:
        form = self.structure
        n = len(self.structure.core)
        whole = np.zeros((*self.entries.shape[:-1], len(frequencies), n + form.n_outputs, n + form.n_inputs), complex)
        for (row, column), (indices, lags) in form.terms.items():
            if lags.any():
                whole[..., row, column] = self.entries[..., indices] @ np.exp(-1j * np.outer(lags, frequencies))
            else:
                whole[..., row, column] = self.entries[..., indices]
        return StateSpace(whole[..., :n, :n], whole[..., :n, n:], whole[..., n:, :n], whole[..., n:, n:])


def at_each_input(sensitivity: np.ndarray) -> np.ndarray:
    """S at each input of the plant, with the other loops closed. Its shape is (..., inputs, frequencies)."""
    return np.diagonal(sensitivity, axis1=-2, axis2=-1).swapaxes(-1, -2)


class Feedback(NamedTuple):
    """Plants under controllers, whose batch axes broadcast. A plant's output does not depend on its present input."""

    plant: Systems
    controller: Systems

    @property
    def n_states(self) -> int:
        return self.plant.structure.n_states + self.controller.structure.n_states

    @property
    def n_delays(self) -> int:
        """How many of the states only hold another's past."""
        return self.n_states - len(self.plant.structure.core) - len(self.controller.structure.core)

    def row(self, index: int) -> "Feedback":
        return Feedback(self.plant[index], self.controller[index])

    def poles(self) -> np.ndarray:
        plant = self.plant.state_space()
        controller = self.controller.state_space()
        top = plant.a + plant.b @ controller.d @ plant.c, plant.b @ controller.c
        bottom = controller.b @ plant.c, np.broadcast_to(controller.a, (*top[0].shape[:-2], *controller.a.shape[-2:]))
        return np.linalg.eigvals(np.block([list(top), list(bottom)]))

    def input_sensitivity(self, frequencies: np.ndarray) -> np.ndarray:
        """The inverse of I + L at the plant's inputs, of shape (..., frequencies, inputs, inputs)."""
        difference = self._return_difference(frequencies)
        return 1 / difference if difference.shape[-1] == 1 else _solved(difference, np.eye(difference.shape[-1]))

    def sensitivities(self, frequencies: np.ndarray) -> np.ndarray:
        return at_each_input(self.input_sensitivity(frequencies))

    def unstable_poles(self, frequencies: np.ndarray) -> np.ndarray:
        """Their number, by Nyquist's criterion. The frequencies run from near 0 to pi, closely enough to follow."""
        open_loop = self.plant.characteristic(frequencies) * self.controller.characteristic(frequencies)
        phase = np.unwrap(np.angle(open_loop * np.linalg.det(self._return_difference(frequencies))))
        half_turns = np.abs(phase[..., -1] - phase[..., 0]) / np.pi
        return np.asarray(np.floor(np.nan_to_num(half_turns, nan=1.0) + 1 - _LEAST_TURN))

    def _return_difference(self, frequencies: np.ndarray) -> np.ndarray:
        """I + L at the plant's inputs. The minus sign of the feedback is the controller's own."""
        controller = self.controller.response(frequencies)
        plant = self.plant.response(frequencies)
        single = plant.shape[-1] == 1  # for one input, einsum is several times as fast
        loop = np.einsum("...ij,...jk->...ik", controller, plant) if single else controller @ plant
        return np.asarray(np.eye(loop.shape[-1]) - loop)
