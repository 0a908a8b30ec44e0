"""Mamdani systems that users declare with scikit-fuzzy, evaluated here in batches."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.fuzzy.inference import Condition, Inference, Rule, Variable, moment_and_area

_CONJUNCTIONS: dict[object, Literal["min", "product"]] = {np.fmin: "min", np.minimum: "min", np.multiply: "product"}
_CHUNK = 2048  # rows that are evaluated at a time, which bounds the memory
_PROBE_CHUNK = 16 * _CHUNK  # the search for gaps computes no centroids, so it takes more
_MAX_GAP_PROBES = 2_000_000  # combinations of input regions in which to look for a gap


class Mamdani:
    """A scikit-fuzzy control system with one output and centroid defuzzification, evaluated in batches.

    Values outside a universe are clipped to it, as scikit-fuzzy does.

    Args:
        system: A `skfuzzy.control.ControlSystem`.
        inputs: The antecedents' labels in the order of x. By default, the order in which the rules first name them.
        output: The label of the consequent to compute, if the system has several.

    Raises:
        InputError: If there is not exactly one output, it is not defuzzified by its centroid, `inputs` does not name
            each antecedent once, or there are inputs at which no rule fires.

    Example:
        >>> import numpy as np
        >>> from skfuzzy import control
        >>> from gym_lyapunov import Mamdani
        >>> error = control.Antecedent(np.linspace(-1, 1, 21), "error")
        >>> force = control.Consequent(np.linspace(-3, 3, 61), "force")
        >>> error.automf(names=["low", "zero", "high"])
        >>> force.automf(names=["pull", "none", "push"])
        >>> pairs = [("low", "push"), ("zero", "none"), ("high", "pull")]
        >>> rules = [control.Rule(error[given], force[then]) for given, then in pairs]
        >>> Mamdani(control.ControlSystem(rules))([[-1.0], [1.0]]).round(3).tolist()
        [2.0, -2.0]
    """

    def __init__(self, system: Any, inputs: Sequence[str] | None = None, output: str | None = None) -> None:
        self._rules = [rule for rule in system.rules if _consequents(rule, output)]
        variables = {term.parent.label: term.parent for rule in self._rules for term in _terms(rule.antecedent)}
        outputs = {
            item.term.parent.label: item.term.parent for rule in self._rules for item in _consequents(rule, output)
        }
        if len(outputs) != 1 or outputs.keys() & variables.keys():
            raise InputError(f"the fuzzy system must have exactly one output, but has {sorted(outputs)}")
        (self._output,) = outputs.values()
        if self._output.defuzzify_method != "centroid":
            raise InputError(f"only centroid defuzzification is supported, not {self._output.defuzzify_method!r}")
        self.inputs = list(variables if inputs is None else inputs)
        require_known("fuzzy input", self.inputs, variables)
        if sorted(self.inputs) != sorted(variables):
            raise InputError(f"inputs must name each of {list(variables)} once")
        self._variables = [variables[label] for label in self.inputs]
        self._refuse_gaps()

    def __call__(self, x: Any) -> Any:
        """Evaluate the system.

        Args:
            x: The inputs in the order of `inputs`, of shape (..., n_inputs).

        Returns:
            The centroid, of shape (...).
        """
        x = np.asarray(x, dtype=np.float64)
        if x.shape[-1:] != (len(self.inputs),):
            raise InputError(f"the fuzzy system has the inputs {self.inputs}, but got shape {x.shape}")
        rows = x.reshape(-1, x.shape[-1])
        chunks = [self._centroid(self._cuts(rows[at : at + _CHUNK])) for at in range(0, len(rows), _CHUNK)]
        return np.concatenate([np.empty(0), *chunks]).reshape(x.shape[:-1])[()]

    def _cuts(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The level at which each output set is cut."""
        grades = {
            (variable.label, label): np.interp(column, variable.universe, term.mf)
            for variable, column in zip(self._variables, rows.T, strict=True)
            for label, term in variable.terms.items()
        }
        cuts: dict[str, np.ndarray] = {}
        accumulate = _on_arrays(self._output.accumulation_method)
        for rule in self._rules:
            joins = {"and": _on_arrays(rule.and_func), "or": _on_arrays(rule.or_func)}
            firing = _firing(rule.antecedent, grades, joins)
            for item in _consequents(rule, self._output.label):
                level = firing * item.weight
                label = item.term.label
                cuts[label] = accumulate(level, cuts[label]) if label in cuts else level
        return cuts

    def _centroid(self, cuts: dict[str, np.ndarray]) -> np.ndarray:
        """The centroid of the cut sets' union, on the universe plus the points where a set meets its cut."""
        universe = np.asarray(self._output.universe, dtype=np.float64)
        curves = {label: self._output.terms[label].mf for label in cuts}
        rows = len(next(iter(cuts.values())))
        crossings = [
            np.interp(cuts[label], heights, places)[:, None]
            for label, curve in curves.items()
            for heights, places in _monotone_pieces(curve, universe)
        ]
        points = np.sort(np.hstack([np.broadcast_to(universe, (rows, len(universe))), *crossings]))
        heights = np.zeros_like(points)
        for label, curve in curves.items():
            heights = np.maximum(heights, np.minimum(cuts[label][:, None], np.interp(points, universe, curve)))
        moment, area = moment_and_area(points, heights)
        return np.asarray(moment / area)

    def stored(self) -> Inference:
        """Convert the system to plain data, which a controller can store and trace.

        Returns:
            An inference with the same output.

        Raises:
            InputError: If a rule's AND is neither min nor the product, or its OR or the accumulation is not max.
        """
        rules = []
        for rule in self._rules:
            unions = (rule.or_func, self._output.accumulation_method)
            # There are many functions for the maximum, so they are recognised by a value.
            if rule.and_func not in _CONJUNCTIONS or not all(union(0.25, 0.5) == 0.5 for union in unions):
                raise InputError(
                    "a controller's rules must use min or the product for AND, and max for OR and to combine"
                )
            weights = {item.term.label: item.weight for item in _consequents(rule, self._output.label)}
            conjunction = _CONJUNCTIONS[rule.and_func]
            rules.append(Rule(condition=_condition(rule.antecedent), conjunction=conjunction, then=weights))
        *inputs, output = (
            Variable(label=each.label, universe=each.universe, sets={key: term.mf for key, term in each.terms.items()})
            for each in (*self._variables, self._output)
        )
        return Inference(inputs=tuple(inputs), output=output, rules=tuple(rules))

    def _refuse_gaps(self) -> None:
        """Raise an error if there are inputs at which no rule fires.

        Whether a rule fires depends only on which sets are at 0 or 1, so one probe for each pattern is enough.
        """
        probes = [_probes(variable) for variable in self._variables]
        if np.prod([float(len(values)) for values in probes]) > _MAX_GAP_PROBES:
            raise InputError(f"the fuzzy system has more than the limit of {_MAX_GAP_PROBES:,} input regions")
        grid = itertools.product(*probes)
        while chunk := list(itertools.islice(grid, _PROBE_CHUNK)):
            cuts = self._cuts(np.array(chunk))
            fired = sum(level * self._output.terms[label].mf.max() for label, level in cuts.items())
            if np.min(fired) <= 0:
                point = zip(self.inputs, chunk[int(np.argmin(fired))], strict=True)
                where = ", ".join(f"{label} = {value:g}" for label, value in point)
                raise InputError(f"the rules leave a gap: no rule fires at {where}. Overlap the sets or add a rule.")


def output_labels(system: Any) -> list[str]:
    """List the outputs of a system.

    Args:
        system: A `skfuzzy.control.ControlSystem`.

    Returns:
        The consequents' labels, in the order in which the rules first name them.
    """
    return list(dict.fromkeys(item.term.parent.label for rule in system.rules for item in rule.consequent))


def _consequents(rule: Any, output: str | None) -> list[Any]:
    return [item for item in rule.consequent if output in (None, item.term.parent.label)]


def _condition(node: Any) -> Condition:
    if not hasattr(node, "kind"):
        return Condition(variable=node.parent.label, set=node.label)
    return Condition(
        join=node.kind, of=tuple(_condition(term) for term in (node.term1, node.term2) if term is not None)
    )


def _terms(node: Any) -> list[Any]:
    """The leaves of an antecedent. In scikit-fuzzy, only a node that joins others has a `kind`."""
    if not hasattr(node, "kind"):
        return [node]
    return _terms(node.term1) + ([] if node.term2 is None else _terms(node.term2))


def _on_arrays(join: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Vectorise a user's own AND, OR or accumulation, which scikit-fuzzy would only call on two numbers."""
    if isinstance(join, np.ufunc) or getattr(join, "__module__", "").startswith("skfuzzy."):
        return join
    return np.vectorize(join, otypes=[np.float64])


def _firing(node: Any, grades: dict[tuple[str, str], np.ndarray], joins: dict[str, Callable[..., Any]]) -> np.ndarray:
    if not hasattr(node, "kind"):
        return grades[node.parent.label, node.label]
    first = _firing(node.term1, grades, joins)
    return 1 - first if node.kind == "not" else joins[node.kind](first, _firing(node.term2, grades, joins))


def _monotone_pieces(curve: np.ndarray, universe: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The strictly rising or falling pieces of a sampled curve, each as (rising heights, places)."""
    direction = np.sign(np.diff(curve))
    turns = [0, *(np.flatnonzero(np.diff(direction)) + 1), len(direction)]
    pieces = []
    for start, end in itertools.pairwise(turns):
        if direction[start]:
            piece = slice(start, end + 1)
            stride = int(direction[start])  # reverses a falling piece
            pieces.append((curve[piece][::stride], universe[piece][::stride]))
    return pieces


def _probes(variable: Any) -> np.ndarray:
    """One value of the variable for each pattern of memberships that are 0, between 0 and 1, or 1."""
    universe = np.asarray(variable.universe, dtype=np.float64)
    points = np.union1d(universe, (universe[1:] + universe[:-1]) / 2)
    grades = np.array([np.interp(points, universe, term.mf) for term in variable.terms.values()])
    patterns = (grades > 0).astype(int) + (grades >= 1)
    _, first = np.unique(patterns, axis=1, return_index=True)
    return points[np.sort(first)]
