"""A plant from typed transfer functions with dead time, or a matrix of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.plants.adapters.rational import (
    Rational,
    as_text,
    common_denominator,
    expanded,
    order_of,
    parse,
    realisation,
)
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.scalars import is_symbolic

Typed = str | Mapping[str, str | Mapping[str, str]]
"""{output: {input or load: text}}. With one input, {output: text} will do, or the text alone for an output called y."""

# Of a step response that ends on 1, and of that to a unit input. Past 1e15, a state counts as having run away.
_LARGEST_DERIVATIVE = 1e10
_LARGEST_WITH_THE_GAIN = 1e12
_ON_THE_AXIS, _SAME_POLE = 1e-9, 1e-7  # relative to the fastest pole


class _Block(NamedTuple):
    """Elements of one output that have their states in common."""

    output: str
    texts: dict[str, str]  # by input or load
    places: slice  # of its states
    units: np.ndarray  # in which each of those is counted


class Element(NamedTuple):
    """One transfer function of the matrix."""

    output: str
    source: str  # an input or a load
    typed: str
    read: str  # at the nominal parameters
    delay: float  # in seconds
    states: slice


class _Equations(NamedTuple):
    """dx/dt = a x + the sum of each source times its column."""

    a: Vector
    columns: dict[str, Vector]


class Transfer:
    """Dynamics from typed elements. All signals are deviations from rest, and a load is a parameter.

    Each element has its own states, unless it has a pole in common with another element of its output.
    `time_unit` is that of the typed time constants and dead times, in seconds.

    Attributes:
        states: An output with a single block of states is that block's first state. Otherwise it is their sum.
        lags: The dead time, in seconds, with which each input enters each state's equation.
    """

    def __init__(
        self, typed: Typed, inputs: Sequence[str], params: Mapping[str, Value], time_unit: float = 1.0
    ) -> None:
        self._time_unit = time_unit
        rows = {"y": typed} if isinstance(typed, str) else typed
        self.measured = list(rows)
        self._inputs = list(inputs)
        self._blocks = list[_Block]()
        self.states = list[str]()
        self.lags = list[list[float]]()
        self.elements: list[Element] = []
        self._last: tuple[bytes, list[_Equations]] | None = None
        for output, row in rows.items():
            with located(output):
                if isinstance(row, str) and len(inputs) > 1:
                    raise InputError(f"give a transfer function for each input, as in {{{inputs[0]}: {row}}}")
                texts = {inputs[0]: row} if isinstance(row, str) else row
                require_known("input or parameter", texts, [*inputs, *params])
                self._add(output, {name: text for name, text in texts.items() if text.strip() != "0"}, params)
        self._require_single_poles(params)

    def __call__(self, x: Vector, u: Vector, **params: Value) -> Vector:
        sources = {**params, **dict(zip(self._inputs, u, strict=True))}
        slopes = []
        for block, (a, columns) in zip(self._blocks, self._equations(params), strict=True):
            slopes.append(a @ x[block.places] + sum(column * sources[name] for name, column in columns.items()))
        return np.concatenate(slopes) / self._time_unit

    def outputs(self, x: Vector) -> dict[str, Value]:
        """Those that are not states."""
        sums = (name for name in self.measured if name not in self.states)
        return {name: sum(x[each.places.start] for each in self._blocks if each.output == name) for name in sums}

    @np.errstate(all="ignore")
    def require_same_order(self, params: Mapping[str, Value], name: str, values: Sequence[float]) -> None:
        """Refuse values of a parameter on the way to which a pole would vanish."""
        for text in (text for block in self._blocks for text in block.texts.values()):
            leading = [parse(text, {**params, name: value}).denominator[-1] for value in (params[name], *values)]
            if len(set(np.sign(array(leading)))) > 1:
                raise InputError(
                    f"{name}: in {text!r} it makes the coefficient of the highest power of s zero, or changes its "
                    "sign. Keep it away from zero."
                )

    def _add(self, output: str, texts: dict[str, str], params: Mapping[str, Value]) -> None:
        if not set(texts) & set(self._inputs):
            raise InputError("no input reaches it")
        elements = {}
        for name, text in texts.items():
            with located(f"{text!r}"):
                elements[name] = _checked(parse(text, params), is_load=name not in self._inputs)
        separate_order = sum(order_of(element.below) for element in elements.values())
        share_a_pole = order_of(common_denominator(elements.values())) < separate_order
        groups = [list(texts)] if share_a_pole else [[name] for name in texts]
        for names in groups:
            units = _units([elements[name] for name in names])
            order = len(units)
            places = slice(len(self.states), len(self.states) + order)
            self._blocks.append(_Block(output, {name: texts[name] for name in names}, places, units))
            for name in names:
                delay = self._time_unit * elements[name].delay
                self.elements.append(Element(output, name, texts[name], as_text(elements[name]), delay, places))
            first = output if len(groups) == 1 else f"{output} by {names[0]}"
            self.states += [first + "'" * count + " scaled" * bool(unit != 1) for count, unit in enumerate(units)]
            # An input that does not enter takes the first one's dead time, so that it does not cut the sample.
            delays = [elements[name if name in names else names[0]].delay for name in self._inputs]
            self.lags += [[self._time_unit * delay for delay in delays]] * order

    def _require_single_poles(self, params: Mapping[str, Value]) -> None:
        """Two copies of an integrator or an unstable pole may differ in a way that no input moves or no output sees."""
        each = self._equations(params)
        a = scipy.linalg.block_diag(*(own.a for own in each))
        b = np.zeros((len(a), len(self._inputs)))
        c = np.zeros((len(self.measured), len(a)))
        for block, own in zip(self._blocks, each, strict=True):
            c[self.measured.index(block.output), block.places.start] = 1.0
            for name in own.columns.keys() & set(self._inputs):
                b[block.places, self._inputs.index(name)] = own.columns[name]
        poles = np.linalg.eigvals(a)
        size = max(np.abs(poles).max(), _ON_THE_AXIS)
        for pole in poles[poles.real > -_ON_THE_AXIS * size]:
            if (np.abs(poles - pole) < _SAME_POLE * size).sum() < 2:
                continue
            shifted = a - pole * np.eye(len(a))
            if min(map(np.linalg.matrix_rank, (np.hstack([shifted, b]), np.vstack([shifted, c])))) < len(a):
                raise InputError(
                    f"the pole at s = {np.real_if_close(pole) + 0:.4g} is typed more often than the plant has it, and "
                    "the copies would drift apart. Within one output, write it as the same factor each time. If "
                    "several outputs share it, give the state equations under dynamics."
                )

    def _equations(self, params: Mapping[str, Value]) -> list[_Equations]:
        """A solver calls with the same parameters many thousand times, so the last ones are kept."""
        values = array(list(params.values()))
        key = None if is_symbolic(values) else values.tobytes()
        if self._last is not None and self._last[0] == key:
            return self._last[1]
        equations = [_realised(block, params) for block in self._blocks]
        if key is not None:
            self._last = key, equations
        return equations


def _realised(block: _Block, params: Mapping[str, Value]) -> _Equations:
    elements = {name: parse(text, params) for name, text in block.texts.items()}
    common = common_denominator(elements.values())
    each = {name: realisation(element.numerator_over(common), expanded(common)) for name, element in elements.items()}
    a, _ = next(iter(each.values()))  # it depends only on the denominator
    columns = {name: column for name, (_, column) in each.items()}
    if (block.units == 1).all():
        return _Equations(a, columns)
    return _Equations(
        a * block.units / block.units[:, None], {name: own / block.units for name, own in columns.items()}
    )


def _units(elements: Sequence[Rational]) -> np.ndarray:
    """For an output and each of its derivatives: 1, or the derivative's own size where that is vast.

    The k-th derivative of a step response is about as large as the product of the k slowest poles.
    """
    denominator = np.array(expanded(common_denominator(elements)), dtype=np.float64)
    order = len(denominator) - 1
    rates = np.sort(np.abs(np.roots(denominator[::-1])))
    gain = max(abs(float(each.numerator[0]) / float(each.denominator[-1])) for each in elements)
    rates[rates == 0] = rates[rates > 0].min() if rates.any() else gain ** (1 / order)
    sizes = np.cumprod([1.0, *rates[:-1]])
    vast = (sizes > _LARGEST_DERIVATIVE) | (sizes * gain / rates.prod() > _LARGEST_WITH_THE_GAIN)
    return np.where(vast, 2.0 ** np.log2(np.maximum(sizes, 1.0)).round(), 1.0)


@np.errstate(all="ignore")
def _checked(element: Rational, is_load: bool) -> Rational:
    numerator = element.numerator
    denominator = element.denominator
    if len(numerator) >= len(denominator):
        raise InputError("the input would reach the output directly. Add the lag of the sensor or the actuator.")
    if not (denominator[-1] and np.isfinite(array([*numerator, *denominator, element.delay])).all()):
        raise InputError("the highest power of s below the line needs a finite coefficient that is not zero")
    if element.delay < 0:
        raise InputError("the dead time is negative. Write exp(-3 s), above the line.")
    if is_load and element.delay:
        raise InputError("a load cannot have a dead time. Leave it out: it would only postpone the whole response.")
    return element
