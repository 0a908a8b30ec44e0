"""Kahan's compensated summation, for the states of a traced step that change by little in each sample."""

import casadi as ca
import numpy as np

from gym_lyapunov.symbolic.scalars import Vector, array, from_sx, to_sx
from gym_lyapunov.symbolic.tracing import Traced

_SLOW = 0.01  # a state that keeps all but this fraction of itself in a step is a running sum
_LARGEST = float(np.finfo(np.float32).max)
_ONE = ca.SX(1)

_Form = dict[int, float]
"""A linear combination: the coefficient of each expression, by its hash."""


class CompensatedSums:
    """The states of a step that add a small increment to themselves, as integrals and slow estimates do.

    In float32 such an increment is lost once it is below half a unit in the state's last place, and the state stalls.

    Args:
        step: The traced function that updates the states.
        inputs: The indices of the states among the step's arguments.
        outputs: The indices of the same states among its results.

    Attributes:
        places: The indices, among the states, of those that are running sums.
    """

    def __init__(self, step: Traced, inputs: range, outputs: range) -> None:
        self._step = step
        self._inputs = inputs
        self._outputs = outputs
        point = ca.SX.sym("point", step.n_in)
        results = ca.vertsplit(step.function(point))
        forms, terms = _linear_forms(point, [results[place] for place in outputs])
        self.places = list[int]()
        increments = list[ca.SX]()
        for place, form in enumerate(forms):
            own_key = point[inputs[place]].element_hash()
            if abs(form.get(own_key, 0.0) - 1) < _SLOW and len(form) > 1:
                self.places.append(place)
                # The increment is the new value minus the old, so the state's own coefficient loses 1.
                increments.append(sum((weight - (key == own_key)) * terms[key] for key, weight in form.items()))
        self._increments = Traced.of(point, ca.vertcat(ca.SX(0, 1), *increments))

    def compensated(self, arguments: Vector, lost: Vector) -> tuple[Vector, Vector]:
        """Trace one step in which each running sum gets back what rounding took from it.

        Args:
            arguments: The step's arguments, as one vector of symbols.
            lost: The rounding error of each sum so far, of shape (len(places),).

        Returns:
            The step's results, and the new rounding errors.
        """
        results = array(self._step(arguments))
        lost = lost.copy()
        for number, (place, increment) in enumerate(zip(self.places, self._increments(arguments), strict=True)):
            before = arguments[self._inputs[place]]
            wanted = increment + lost[number]
            # Without the maximum, CasADi would see that what is lost is zero in exact arithmetic.
            (total,) = from_sx(ca.fmax(to_sx(before + wanted), -_LARGEST))
            results[self._outputs[place]] = total
            lost[number] = wanted - (total - before)
        return results, lost


def _linear_forms(point: ca.SX, values: list[ca.SX]) -> tuple[list[_Form], dict[int, ca.SX]]:
    """Write each value as a linear combination of terms: 1, the arguments, and results of nonlinear operations.

    Returns:
        The combinations, and the terms by their hashes.
    """
    terms = {_ONE.element_hash(): _ONE}
    forms = dict[int, _Form]()

    def form_of(value: ca.SX) -> _Form:
        if value.is_constant():
            return {_ONE.element_hash(): float(value)}
        if (key := value.element_hash()) not in forms:
            terms[key] = value
            forms[key] = {key: 1.0}
        return forms[key]

    function = ca.Function("values", [point], [ca.vertcat(ca.SX(0, 1), *values)])
    for node in ca.vertsplit(function.instructions_sx()):  # operands come before their uses
        if parts := _linear_parts(node):
            combined: _Form = {}
            for factor, operand in parts:
                for key, weight in form_of(operand).items():
                    combined[key] = combined.get(key, 0.0) + factor * weight
            forms[node.element_hash()] = combined
    return [form_of(value) for value in values], terms


def _linear_parts(node: ca.SX) -> list[tuple[float, ca.SX]]:
    """The operands with their factors, or none if the operation is not linear."""
    operands = [node.dep(place) for place in range(node.n_dep())]
    factors = {ca.OP_ADD: (1.0, 1.0), ca.OP_SUB: (1.0, -1.0), ca.OP_NEG: (-1.0,), ca.OP_TWICE: (2.0,)}
    if node.op() in factors:
        return list(zip(factors[node.op()], operands, strict=True))
    if node.op() == ca.OP_MUL and operands[0].is_constant():
        return [(float(operands[0]), operands[1])]
    if node.op() in (ca.OP_MUL, ca.OP_DIV) and operands[1].is_constant():
        return [(float(operands[1]) ** (1 if node.op() == ca.OP_MUL else -1), operands[0])]
    return []
