"""Elementary functions of a vector of lanes.

The common ones have a series, good to a few units in the last place. A lane outside the series' range, and every other
function, goes to the C library. No lane's result depends on another lane.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.native.writer import Operand, VectorType, Writer

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436026")
_TANH_IS_ONE = 20.0
_WAVES = ("sin", "cos")


class _Precision(NamedTuple):
    multiple_bits: int  # range reduction is exact for multiples of up to so many bits
    half_pi_parts: int
    wave_terms: int  # of the Taylor series of sine and of cosine, to pi / 4
    pade_order: int  # of the Pade approximant of exp, to log(2) / 2
    log_terms: int


_PRECISIONS = {64: _Precision(20, 3, 9, 6, 11), 32: _Precision(10, 4, 6, 3, 5)}


class _Series(NamedTuple):
    values: list[str]
    valid: str | None  # the mask of the lanes for which it holds, if not all


class Elementary(NamedTuple):
    """A function of the module, which gives the C library's functions of these names."""

    names: tuple[str, ...]
    arity: int

    @classmethod
    def giving(cls, name: str, arity: int, lanes: VectorType) -> "Elementary":
        """Sine and cosine come together, since the series of either needs the other's."""
        together = lanes.width > 1 and name in _WAVES
        return cls(_WAVES if together else (name,), arity)

    @property
    def symbol(self) -> str:
        return "@lanes." + ".".join(self.names)

    def result_type(self, lanes: VectorType) -> str:
        return f"[{len(self.names)} x {lanes.real}]"

    def definition(self, lanes: VectorType, declarations: set[str]) -> str:
        """A single lane always goes to the library, so that it gives just what CasADi does."""
        out = Writer(lanes, declarations)
        arguments = ["%x", "%y"][: self.arity]
        if lanes.width == 1 or self.names not in _SERIES:
            values = [_lane_by_lane(out, name, arguments) for name in self.names]
        else:
            values, valid = _SERIES[self.names](out, "%x")
            if valid is not None:
                bits = out.emit(f"bitcast {lanes.mask} {valid} to i{lanes.width}")
                everywhere = out.emit(f"icmp eq i{lanes.width} {bits}, -1")
                out.lines += [f"br i1 {everywhere}, label %all, label %some", "all:"]
                self._give(out, values)
                out.lines.append("some:")
                pairs = zip(self.names, values, strict=True)
                values = [out.select(valid, value, _lane_by_lane(out, name, arguments)) for name, value in pairs]
        self._give(out, values)
        parameters = ", ".join(f"{lanes.real} {argument}" for argument in arguments)
        return "\n".join(
            [f"define internal {self.result_type(lanes)} {self.symbol}({parameters}) nounwind {{", *out.lines, "}"]
        )

    def _give(self, out: Writer, values: list[str]) -> None:
        kind = self.result_type(out.lanes)
        result = "poison"
        for index, value in enumerate(values):
            result = out.emit(f"insertvalue {kind} {result}, {out.lanes.real} {value}, {index}")
        out.lines.append(f"ret {kind} {result}")


def _lane_by_lane(out: Writer, name: str, arguments: Sequence[str]) -> str:
    lanes = out.lanes
    doubles = f"<{out.lanes.width} x double>"
    out.declarations.add(f"declare double @{name}({', '.join(['double'] * len(arguments))}) nobuiltin")
    if lanes.bits == 32:
        arguments = [out.emit(f"fpext {lanes.real} {argument} to {doubles}") for argument in arguments]
    result = "poison"
    for lane in range(lanes.width):
        numbers = ["double " + out.emit(f"extractelement {doubles} {argument}, i32 {lane}") for argument in arguments]
        value = out.emit(f"call double @{name}({', '.join(numbers)})")
        result = out.emit(f"insertelement {doubles} {result}, double {value}, i32 {lane}")
    return out.emit(f"fptrunc {doubles} {result} to {lanes.real}") if lanes.bits == 32 else result


def _polynomial(out: Writer, x: str, coefficients: Sequence[float]) -> Operand:
    """Horner's rule. The constant term comes first."""
    total: Operand = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = out.multiply_add(total, x, coefficient)
    return total


def _reduced(out: Writer, x: str, period: Fraction, parts: int) -> tuple[str, str]:
    """x = n period + r with the nearest whole n. Gives r, and a whole number that ends in the bits of n.

    The period is taken off in parts that are short enough for their products with n to be exact (Cody and Waite).
    """
    mantissa = np.finfo(out.lanes.dtype).nmant
    rounder = 1.5 * 2.0**mantissa  # the numbers near this one are whole
    shifted = out.multiply_add(x, float(1 / period), rounder)
    n = out.subtract(shifted, rounder)
    left = period
    for _ in range(parts - 1):
        unit = Fraction(2) ** (math.frexp(left)[1] - mantissa + _PRECISIONS[out.lanes.bits].multiple_bits)
        part = math.floor(left / unit) * unit
        x = out.multiply_add(n, -float(part), x)
        left = left - part
    return out.multiply_add(n, -float(left), x), out.bits_of(shifted)


def _waves(out: Writer, x: str) -> _Series:
    """Sine and cosine. Each quarter turn swaps them, and changes a sign."""
    precision = _PRECISIONS[out.lanes.bits]
    top_bit = out.lanes.bits - 1
    r, quadrant = _reduced(out, x, _HALF_PI, precision.half_pi_parts)
    square = out.multiply(r, r)
    terms = range(precision.wave_terms)
    sine = out.multiply(r, _polynomial(out, square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]))
    cosine = _polynomial(out, square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    is_odd = out.on_bits("icmp slt", out.on_bits("shl", quadrant, top_bit), 0)

    def signed(value: str, turns: str) -> str:
        sign = out.on_bits("shl", out.on_bits("lshr", turns, 1), top_bit)
        return out.from_bits(out.on_bits("xor", out.bits_of(value), sign))

    values = [
        signed(out.select(is_odd, cosine, sine), quadrant),
        signed(out.select(is_odd, sine, cosine), out.on_bits("add", quadrant, 1)),
    ]
    return _Series(values, out.compare("ule", out.intrinsic("fabs", x), 2.0**precision.multiple_bits))


def _exponential_parts(out: Writer, x: str, parts: int) -> tuple[str, Operand, str]:
    """(power, even, odd), with exp(x) = power (even + odd) / (even - odd) and a power of two."""
    info = np.finfo(out.lanes.dtype)
    order = _PRECISIONS[out.lanes.bits].pade_order
    r, n = _reduced(out, x, _LOG_2, parts)
    coefficients = [math.comb(order, k) / math.perm(2 * order, k) for k in range(order + 1)]
    square = out.multiply(r, r)
    power = out.from_bits(out.on_bits("shl", out.on_bits("add", n, info.maxexp - 1), info.nmant))
    even = _polynomial(out, square, coefficients[0::2])
    odd = _polynomial(out, square, coefficients[1::2])
    return power, even, out.multiply(r, odd)


def _exp(out: Writer, x: str) -> _Series:
    power, even, odd = _exponential_parts(out, x, parts=2)
    ratio = out.multiply_add(out.divide(odd, out.subtract(even, odd)), 2.0, 1.0)
    reach = -(np.finfo(out.lanes.dtype).minexp + 1) * math.log(2)  # within this, the power is a normal number
    return _Series([out.multiply(power, ratio)], out.compare("ule", out.intrinsic("fabs", x), reach))


def _tanh(out: Writer, x: str) -> _Series:
    """(exp(2 x) - 1) / (exp(2 x) + 1) with one division. Near zero the power is 1, so nothing cancels."""
    size = out.intrinsic("fabs", x)
    size = out.select(out.compare("olt", _TANH_IS_ONE, size), _TANH_IS_ONE, size)  # this keeps a NaN
    power, even, odd = _exponential_parts(out, out.add(size, size), parts=1)  # tanh flattens as fast as that errs
    less = out.subtract(power, 1.0)
    more = out.add(power, 1.0)
    above = out.multiply_add(less, even, out.multiply(more, odd))
    below = out.multiply_add(more, even, out.multiply(less, odd))
    return _Series([out.intrinsic("copysign", out.divide(above, below), x)], None)


def _log(out: Writer, x: str) -> _Series:
    """x = 2^n m with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    lanes = out.lanes
    info = np.finfo(out.lanes.dtype)
    root_half = int(lanes.dtype.type(math.sqrt(0.5)).view(f"int{lanes.bits}"))
    bits = out.bits_of(x)
    n = out.on_bits("ashr", out.on_bits("sub", bits, root_half), info.nmant)
    m = out.from_bits(out.on_bits("sub", bits, out.on_bits("shl", n, info.nmant)))
    s = out.divide(out.subtract(m, 1.0), out.add(m, 1.0))
    series = _polynomial(out, out.multiply(s, s), [2 / (2 * k + 1) for k in range(_PRECISIONS[lanes.bits].log_terms)])
    value = out.multiply_add(
        out.emit(f"sitofp {lanes.whole} {n} to {lanes.real}"), math.log(2), out.multiply(s, series)
    )
    normal = out.compare("oge", x, float(info.smallest_normal)), out.compare("ole", x, float(info.max))
    return _Series([value], out.emit(f"and {lanes.mask} {normal[0]}, {normal[1]}"))


_SERIES: dict[tuple[str, ...], Callable[[Writer, str], _Series]] = {
    _WAVES: _waves,
    ("exp",): _exp,
    ("tanh",): _tanh,
    ("log",): _log,
}
