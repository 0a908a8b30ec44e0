"""A plant from typed transfer functions with dead time, or a matrix of them."""

import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.plants.adapters.curves import Curve
from gym_lyapunov.plants.adapters.rational import (
    Factor,
    Rational,
    as_text,
    common_denominator,
    expanded,
    order_of,
    realisation,
)
from gym_lyapunov.plants.adapters.transfer_parser import parse
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.scalars import is_symbolic

Typed = str | Mapping[str, str | Mapping[str, str]]
"""{output: {input or load: text}}. With one input, {output: text} will do, or the text alone for an output called y."""

# A state past 1e15 counts as having diverged, so derivatives that could come near that are scaled down.
_LARGEST_DERIVATIVE = 1e10  # in a step response that ends on 1
_LARGEST_WITH_THE_GAIN = 1e12  # in the response to a unit step of the input
_ON_THE_AXIS = 1e-9  # the real part that counts as zero, relative to the fastest pole
# A pure dead time has no state, so it gets a lag that is over between two samples. Its input arrives early enough for
# the lag to have settled, to within exp(-20), by the sample at which the pure dead time would first show it.
_UNSEEN_LAG = 5e-5  # samples
_UNSEEN_LEAD = 1e-3  # samples
_SAME_POLE = 1e-7  # the distance within which two poles count as one, relative to the fastest pole


class _Block(NamedTuple):
    """Elements of one output that have their states in common."""

    output: str
    texts: dict[str, str]  # by input or load
    places: slice  # of its states
    units: np.ndarray  # in which each of those is counted


class Element(NamedTuple):
    """One transfer function of the matrix.

    Attributes:
        output: The name of its output.
        source: The name of its input, or of a parameter that acts as a load.
        typed: Its text as the user gave it.
        read: Its text as it was understood, multiplied out at the nominal parameters.
        delay: The part of its dead time that is a plain number, in seconds.
        states: The place of its states in x.
        delay_parameter: The name of the parameter that gives the rest of its dead time, if there is one.
        seconds_per_unit: The dead time for each unit of that parameter.
    """

    output: str
    source: str
    typed: str
    read: str
    delay: float
    states: slice
    delay_parameter: str | None = None
    seconds_per_unit: float = 0.0

    @property
    def name(self) -> str:
        """The text "output by source". The dynamics take a load's value after its dead time under this keyword."""
        return f"{self.output} by {self.source}"

    def dead_time(self, params: Mapping[str, Value]) -> Value:
        """Compute its whole dead time.

        Args:
            params: The parameters by name, as numbers or symbols.

        Returns:
            The dead time in seconds.
        """
        if self.delay_parameter is None:
            return self.delay
        return self.delay + self.seconds_per_unit * params[self.delay_parameter]


class _Equations(NamedTuple):
    """dx/dt = a x + the sum of each source times its column."""

    a: Vector
    columns: dict[str, Vector]


class Transfer:
    """Dynamics from typed transfer functions. They relate the signals' deviations from an equilibrium.

    Each element has its own states, unless it has a pole in common with another element of its output. An output with a
    single block of states is that block's first state. Otherwise it is the sum of its blocks' first states, taken
    through its curve if it has one.

    Args:
        typed: The texts, as `{output: {input or load: text}}`. With one input, `{output: text}` will do, or the text
            alone for an output called y.
        inputs: The names of the inputs, in the order of u.
        params: The nominal values of the loads, and of the names in the texts.
        dt: The sampling time in seconds.
        time_unit: The unit of the typed time constants and dead times, in seconds.
        operating_point: The values of some inputs, loads and outputs at that equilibrium. The others are 0 there.
        curves: Static curves by signal, which come before the transfer functions for an input, and after them for an
            output.

    Attributes:
        measured: The names of the outputs.
        states: The names of the states.
        elements: The transfer functions that are not zero.

    Raises:
        InputError: If a text cannot be read or has direct feedthrough without a dead time, if no input reaches an
            output, or if a repeated integrator or unstable pole is uncontrollable or unobservable.
    """

    def __init__(
        self,
        typed: Typed,
        inputs: Sequence[str],
        params: Mapping[str, Value],
        dt: float,
        time_unit: float = 1.0,
        operating_point: Mapping[str, float] | None = None,
        curves: Mapping[str, Curve] | None = None,
    ) -> None:
        self._curves = dict(curves or {})
        self._dt = dt
        self._time_unit = time_unit
        rows = {"y": typed} if isinstance(typed, str) else typed
        self.measured = list(rows)
        self._inputs = list(inputs)
        self._blocks = list[_Block]()
        self.states = list[str]()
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
        self._place_the_equilibrium(operating_point or {})

    def __call__(self, x: Vector, u: Vector, **params: Value) -> Vector:
        """dx/dt of the realisation, per second, at the state `x`, the inputs `u` and these `params`."""
        sources = {**params, **dict(zip(self._inputs, u, strict=True))}
        if self._state_at_rest.any():
            x = x - self._state_at_rest
        derivatives = []
        for block, (a, columns) in zip(self._blocks, self._equations(params), strict=True):
            values = [
                self._deviation(name, sources.get(f"{block.output} by {name}", sources[name])) for name in columns
            ]
            derivatives.append(a @ x[block.places] + sum(map(operator.mul, columns.values(), values)))
        return np.concatenate(derivatives) / self._time_unit

    @property
    def delayed_loads(self) -> list[Element]:
        """The elements through which a load acts after a dead time."""
        loads = (each for each in self.elements if each.source not in self._inputs)
        return [each for each in loads if each.delay or each.delay_parameter]

    def lags(self, params: Mapping[str, Value]) -> np.ndarray:
        """Find the dead time with which each input enters each state's equation.

        Args:
            params: The parameters by name.

        Returns:
            Seconds, of shape (len(states), number of inputs).
        """
        lags = np.zeros((len(self.states), len(self._inputs)))
        driven = [each for each in self.elements if each.source in self._inputs]
        for each in reversed(driven):  # an input that does not enter takes the first one's, and so cuts no sample
            lags[each.states] = each.dead_time(params)
        for each in driven:
            lags[each.states, self._inputs.index(each.source)] = each.dead_time(params)
        return lags

    def outputs(self, x: Vector) -> dict[str, Value]:
        """Compute the outputs that are sums of several states, or have a curve. The others are states themselves.

        Args:
            x: The state, of shape (len(states),).

        Returns:
            Their values, by name.
        """
        names = (name for name in self.measured if name not in self.states)
        sums = {name: sum(x[each.places.start] for each in self._blocks if each.output == name) for name in names}
        return {name: self._bent(name, total) for name, total in sums.items()}

    @np.errstate(all="ignore")
    def require_same_order(self, params: Mapping[str, Value], name: str, values: Sequence[float]) -> None:
        """Check that no transfer function loses a pole as one parameter varies.

        Args:
            params: The nominal parameters.
            name: The parameter that varies.
            values: The values that it takes, such as the ends of its range.

        Raises:
            InputError: If the leading coefficient of a denominator becomes zero or changes its sign.
        """
        for text in (text for block in self._blocks for text in block.texts.values()):
            leading = [parse(text, {**params, name: value}).denominator[-1] for value in (params[name], *values)]
            if len(set(np.sign(array(leading)))) > 1:
                raise InputError(
                    f"{name}: in {text!r} it makes the coefficient of the highest power of s zero, or changes its "
                    "sign. Keep it away from zero."
                )

    def _place_the_equilibrium(self, point: Mapping[str, float]) -> None:
        """The first state of each output holds its whole value, and not the deviation."""
        sources = list(dict.fromkeys(each.source for each in self.elements))
        with located("operating_point"):
            require_known("input, load or output", point, [*self._inputs, *sources, *self.measured])
        with located("curves"):
            require_known("input, load or output", self._curves, [*sources, *self.measured])
        self._sources_at_rest = {name: self._bent(name, point.get(name, 0.0)) for name in sources}
        self._state_at_rest = np.zeros(len(self.states))
        for name in self.measured:
            first = next(each.places.start for each in self._blocks if each.output == name)
            value = point.get(name, 0.0)
            self._state_at_rest[first] = self._curves[name].inverse(value) if name in self._curves else value

    def _bent(self, name: str, value: Value) -> Value:
        return self._curves[name](value) if name in self._curves else value

    def _deviation(self, source: str, value: Value) -> Value:
        return self._bent(source, value) - self._sources_at_rest[source]

    def _add(self, output: str, texts: dict[str, str], params: Mapping[str, Value]) -> None:
        """Add the elements of one output, and their states."""
        if not set(texts) & set(self._inputs):
            raise InputError("no input reaches it")
        typed = {}
        for name, text in texts.items():
            with located(f"{text!r}"):
                typed[name] = _checked(parse(text, params), params)
        elements = {name: self._strictly_proper(element) for name, element in typed.items()}
        separate_order = sum(order_of(element.below) for element in elements.values())
        share_a_pole = order_of(common_denominator(elements.values())) < separate_order
        groups = [list(texts)] if share_a_pole else [[name] for name in texts]
        for names in groups:
            units = _units([elements[name] for name in names])
            order = len(units)
            places = slice(len(self.states), len(self.states) + order)
            self._blocks.append(_Block(output, {name: texts[name] for name in names}, places, units))
            self.elements += [self._element(output, name, texts[name], typed[name], places) for name in names]
            first = output if len(groups) == 1 and output not in self._curves else f"{output} by {names[0]}"
            self.states += [first + "'" * count + " scaled" * bool(unit != 1) for count, unit in enumerate(units)]

    def _element(self, output: str, source: str, text: str, typed: Rational, states: slice) -> Element:
        delay = self._time_unit * typed.delay
        if _is_direct(typed) and source in self._inputs:
            delay -= _UNSEEN_LEAD * self._dt
        parameter, factor = typed.named_delays[0] if typed.named_delays else (None, 0.0)
        return Element(output, source, text, as_text(typed), delay, states, parameter, self._time_unit * factor)

    def _strictly_proper(self, element: Rational) -> Rational:
        if not _is_direct(element):
            return element
        lag = Factor("unseen lag", [1.0, _UNSEEN_LAG * self._dt / self._time_unit])
        return element.times(Rational(below=(lag,)))

    def _realised(self, block: _Block, params: Mapping[str, Value]) -> _Equations:
        return _realised(
            block, {name: self._strictly_proper(parse(text, params)) for name, text in block.texts.items()}
        )

    def _require_single_poles(self, params: Mapping[str, Value]) -> None:
        """Refuse copies of an integrator or an unstable pole that are uncontrollable or unobservable."""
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
            # The Popov-Belevitch-Hautus tests.
            controllability_rank = np.linalg.matrix_rank(np.hstack([shifted, b]))
            observability_rank = np.linalg.matrix_rank(np.vstack([shifted, c]))
            if min(controllability_rank, observability_rank) < len(a):
                raise InputError(
                    f"the pole at s = {np.real_if_close(pole) + 0:.4g} is typed more often than the plant has it, and "
                    "the copies would drift apart. Within one output, write it as the same factor each time. If "
                    "several outputs share it, give the state equations under dynamics."
                )

    def _equations(self, params: Mapping[str, Value]) -> list[_Equations]:
        """Realise each block. The last result is cached, since a solver passes the same parameters many times."""
        values = array(list(params.values()))
        key = None if is_symbolic(values) else values.tobytes()
        if self._last is not None and self._last[0] == key:
            return self._last[1]
        equations = [self._realised(block, params) for block in self._blocks]
        if key is not None:
            self._last = key, equations
        return equations


def _is_direct(element: Rational) -> bool:
    return order_of(element.above) == order_of(element.below)


def _realised(block: _Block, elements: Mapping[str, Rational]) -> _Equations:
    common = common_denominator(elements.values())
    each = {name: realisation(element.numerator_over(common), expanded(common)) for name, element in elements.items()}
    a, _ = next(iter(each.values()))  # it depends only on the denominator
    columns = {name: column for name, (_, column) in each.items()}
    if (block.units == 1).all():
        return _Equations(a, columns)
    scaled_a = a * block.units / block.units[:, None]
    scaled_columns = {name: column / block.units for name, column in columns.items()}
    return _Equations(scaled_a, scaled_columns)


def _units(elements: Sequence[Rational]) -> np.ndarray:
    """The scale of an output and of each of its derivatives: 1, or the derivative's own size if that is too large.

    The k-th derivative of a step response is about as large as the product of the k slowest poles.
    """
    denominator = np.array(expanded(common_denominator(elements)), dtype=np.float64)
    order = len(denominator) - 1
    rates = np.sort(np.abs(np.roots(denominator[::-1])))
    gain = max(abs(float(each.numerator[0]) / float(each.denominator[-1])) for each in elements)
    rates[rates == 0] = rates[rates > 0].min() if rates.any() else gain ** (1 / order)
    sizes = np.cumprod([1.0, *rates[:-1]])
    too_large = (sizes > _LARGEST_DERIVATIVE) | (sizes * gain / rates.prod() > _LARGEST_WITH_THE_GAIN)
    return np.where(too_large, 2.0 ** np.log2(np.maximum(sizes, 1.0)).round(), 1.0)


@np.errstate(all="ignore")
def _checked(element: Rational, params: Mapping[str, Value]) -> Rational:
    numerator = element.numerator
    denominator = element.denominator
    if len(numerator) > len(denominator) or (_is_direct(element) and not element.is_delayed):
        raise InputError("the input would reach the output directly. Add the lag of the sensor or the actuator.")
    if not (denominator[-1] and np.isfinite(array([*numerator, *denominator, element.delay])).all()):
        raise InputError("the highest power of s below the line needs a finite coefficient that is not zero")
    if len(element.named_delays) > 1:
        raise InputError("only one parameter can give its dead time")
    if element.delay < 0 or any(factor < 0 or params[name] < 0 for name, factor in element.named_delays):
        raise InputError("the dead time is negative. Write exp(-3 s), above the line.")
    return element
