"""A plant from typed transfer functions with dead time, or a matrix of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.plants.rational import parse, realisation
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.scalars import is_symbolic

Typed = str | Mapping[str, str | Mapping[str, str]]
"""{output: {input: text}}. With one input, {output: text} will do, or the text alone for an output called y."""


class _Element(NamedTuple):
    output: str
    input: int
    text: str
    places: slice  # of its states


class Transfer:
    """Dynamics in which each element of the matrix has its own states. All signals are deviations from rest.

    Attributes:
        states: An output with a single element is that element's first state. Otherwise it is their sum.
        lags: The dead time, in seconds, with which the input enters each state's equation.
    """

    def __init__(self, typed: Typed, inputs: Sequence[str], params: Mapping[str, Value]) -> None:
        rows = {"y": typed} if isinstance(typed, str) else typed
        self.measured, self._elements = list(rows), list[_Element]()
        self.states, self.lags = list[str](), list[float]()
        self._last: tuple[bytes, list[tuple[Vector, Vector]]] | None = None
        for output, row in rows.items():
            with located(output):
                if isinstance(row, str) and len(inputs) > 1:
                    raise InputError(f"give a transfer function for each input, as in {{{inputs[0]}: {row}}}")
                entries = {inputs[0]: row} if isinstance(row, str) else row
                require_known("input", entries, inputs)
                entries = {name: text for name, text in entries.items() if text.strip() != "0"}
                if not entries:
                    raise InputError("no input reaches it")
                for name, text in entries.items():
                    with located(f"{text!r}"):
                        first = output if len(entries) == 1 else f"{output} by {name}"
                        self._add(_Element(output, inputs.index(name), text, slice(0)), first, params)

    def __call__(self, x: Vector, u: Vector, **params: Value) -> Vector:
        pairs = zip(self._elements, self._matrices(params), strict=True)
        return np.concatenate([a @ x[element.places] + b * u[element.input] for element, (a, b) in pairs])

    def outputs(self, x: Vector) -> dict[str, Value]:
        """Those that are not states."""
        sums = (name for name in self.measured if name not in self.states)
        return {name: sum(x[each.places.start] for each in self._elements if each.output == name) for name in sums}

    @np.errstate(all="ignore")
    def _add(self, element: _Element, first_state: str, params: Mapping[str, Value]) -> None:
        found = parse(element.text, params)
        order = len(found.denominator) - 1
        if len(found.numerator) > order:
            raise InputError("the input would reach the output directly. Add the lag of the sensor or the actuator.")
        if not (
            found.denominator[-1] and np.isfinite(array([*found.numerator, *found.denominator, found.delay])).all()
        ):
            raise InputError("the highest power of s below the line needs a finite coefficient that is not zero")
        if found.delay < 0:
            raise InputError("the dead time is negative. Write exp(-3 s), above the line.")
        self._elements.append(element._replace(places=slice(len(self.states), len(self.states) + order)))
        self.states += [first_state + "'" * derivative for derivative in range(order)]
        self.lags += [found.delay] * order

    def _matrices(self, params: Mapping[str, Value]) -> list[tuple[Vector, Vector]]:
        """A solver calls with the same parameters many thousand times, so the last ones are kept."""
        values = array(list(params.values()))
        key = None if is_symbolic(values) else values.tobytes()
        if self._last is not None and self._last[0] == key:
            return self._last[1]
        matrices = [realisation(*parse(element.text, params)[:2]) for element in self._elements]
        if key is not None:
            self._last = key, matrices
        return matrices
