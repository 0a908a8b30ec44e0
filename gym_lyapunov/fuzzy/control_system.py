"""Stored Mamdani inferences, written back as a scikit-fuzzy system."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.fuzzy.inference import Condition, Inference

if TYPE_CHECKING:
    from skfuzzy.control import ControlSystem
    from skfuzzy.control.term import TermPrimitive


def control_system(inferences: Sequence[Inference]) -> "ControlSystem":
    """Declare inferences in scikit-fuzzy.

    Args:
        inferences: Each has its own output. Inputs of the same label are the same variable.

    Returns:
        One system with all their rules.
    """
    from skfuzzy import control  # it is slow to load

    variables = {}
    for inference in inferences:
        for each in (*inference.inputs, inference.output):
            kind = control.Consequent if each is inference.output else control.Antecedent
            variables[each.label] = kind(np.array(each.universe), each.label)
            for name, curve in each.sets.items():
                variables[each.label][name] = np.array(curve)

    def term(condition: Condition) -> "TermPrimitive":
        if condition.join is None or not condition.of:
            return variables[str(condition.variable)][condition.set]
        parts = [term(part) for part in condition.of]
        if condition.join == "not":
            return ~parts[0]
        return reduce(operator.and_ if condition.join == "and" else operator.or_, parts)

    rules = [
        control.Rule(
            term(rule.condition),
            [variables[inference.output.label][name] % weight for name, weight in rule.then.items()],
            and_func=np.fmin if rule.conjunction == "min" else np.multiply,
        )
        for inference in inferences
        for rule in inference.rules
    ]
    return control.ControlSystem(rules)
