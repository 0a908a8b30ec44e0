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
_TANH_IS_ONE = 20.0  # from this argument on, tanh rounds to 1 in float64
_SIN_COS = ("sin", "cos")


class _Precision(NamedTuple):
    """The lengths of the series for one floating-point type.

    Attributes:
        multiple_bits: Range reduction is exact for multiples of the period that have up to this many bits.
        half_pi_parts: The number of parts into which range reduction splits pi / 2.
        sin_cos_terms: The number of terms in the Taylor series of sine and of cosine, which reach to pi / 4.
        pade_order: The order of the Pade approximant of exp, which reaches to log(2) / 2.
        log_terms: The number of terms in the series of atanh, from which log is computed.
        atan_terms: The number of terms in the Taylor series of atan, which reaches to tan(pi / 8).
    """

    multiple_bits: int
    half_pi_parts: int
    sin_cos_terms: int
    pade_order: int
    log_terms: int
    atan_terms: int


_PRECISIONS = {
    64: _Precision(multiple_bits=20, half_pi_parts=3, sin_cos_terms=9, pade_order=6, log_terms=11, atan_terms=20),
    32: _Precision(multiple_bits=10, half_pi_parts=4, sin_cos_terms=6, pade_order=3, log_terms=5, atan_terms=9),
}


class _Series(NamedTuple):
    """The result of a series.

    Attributes:
        values: The LLVM name of each function's value.
        valid: The mask of the lanes that are within the series' range. None if all are.
    """

    values: list[str]
    valid: str | None


class Elementary(NamedTuple):
    """An LLVM function that computes one or two of the C library's functions on every lane.

    Attributes:
        names: The C library's names for its results.
        arity: The number of its arguments, 1 or 2.
    """

    names: tuple[str, ...]
    arity: int

    @classmethod
    def giving(cls, name: str, arity: int, lanes: VectorType) -> "Elementary":
        """Choose the LLVM function that computes a function of the C library.

        Sine and cosine come together, since the series of either needs the other's.

        Args:
            name: The C library's name, such as `atan2`.
            arity: The number of its arguments.
            lanes: The vector type of the arguments.

        Returns:
            A function that has `name` among its results.
        """
        together = lanes.width > 1 and name in _SIN_COS
        return cls(_SIN_COS if together else (name,), arity)

    @property
    def symbol(self) -> str:
        """The function's name in the LLVM module."""
        return "@lanes." + ".".join(self.names)

    def result_type(self, lanes: VectorType) -> str:
        """Write the type that the function returns.

        Args:
            lanes: The vector type of the arguments.

        Returns:
            An LLVM array type, with one vector for each of `names`.
        """
        return f"[{len(self.names)} x {lanes.real}]"

    def definition(self, lanes: VectorType, declarations: set[str]) -> str:
        """Write the function. A single lane always goes to the C library, so that it gives just what CasADi does.

        Args:
            lanes: The vector type of the arguments.
            declarations: The module's declarations, to which those that the function needs are added.

        Returns:
            The definition, as LLVM assembly.
        """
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
                self._write_return(out, values)
                out.lines.append("some:")
                pairs = zip(self.names, values, strict=True)
                values = [out.select(valid, value, _lane_by_lane(out, name, arguments)) for name, value in pairs]
        self._write_return(out, values)
        parameters = ", ".join(f"{lanes.real} {argument}" for argument in arguments)
        return "\n".join(
            [f"define internal {self.result_type(lanes)} {self.symbol}({parameters}) nounwind {{", *out.lines, "}"]
        )

    def _write_return(self, out: Writer, values: list[str]) -> None:
        kind = self.result_type(out.lanes)
        result = "poison"
        for index, value in enumerate(values):
            result = out.emit(f"insertvalue {kind} {result}, {out.lanes.real} {value}, {index}")
        out.lines.append(f"ret {kind} {result}")


def _lane_by_lane(out: Writer, name: str, arguments: Sequence[str]) -> str:
    """Call the C library's float64 function on each lane in turn."""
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
    """Write x as `n period + r` with the nearest integer n. Gives r, and an integer that ends in the bits of n.

    The period is subtracted in parts that are short enough for their products with n to be exact (Cody and Waite).
    """
    mantissa = np.finfo(out.lanes.dtype).nmant
    rounder = 1.5 * 2.0**mantissa  # the numbers near this one are all integers
    shifted = out.multiply_add(x, float(1 / period), rounder)
    n = out.subtract(shifted, rounder)
    remainder = period
    for _ in range(parts - 1):
        unit = Fraction(2) ** (math.frexp(remainder)[1] - mantissa + _PRECISIONS[out.lanes.bits].multiple_bits)
        part = math.floor(remainder / unit) * unit
        x = out.multiply_add(n, -float(part), x)
        remainder = remainder - part
    return out.multiply_add(n, -float(remainder), x), out.bits_of(shifted)


def _sin_cos(out: Writer, x: str) -> _Series:
    """Sine and cosine. Each quarter turn swaps them, and changes a sign."""
    precision = _PRECISIONS[out.lanes.bits]
    top_bit = out.lanes.bits - 1
    r, quadrant = _reduced(out, x, _HALF_PI, precision.half_pi_parts)
    square = out.multiply(r, r)
    terms = range(precision.sin_cos_terms)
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
    """The terms of `exp(x) = power (even + odd) / (even - odd)`, in that order. `power` is a power of two."""
    info = np.finfo(out.lanes.dtype)
    order = _PRECISIONS[out.lanes.bits].pade_order
    r, n = _reduced(out, x, _LOG_2, parts)
    coefficients = [math.comb(order, k) / math.perm(2 * order, k) for k in range(order + 1)]
    square = out.multiply(r, r)
    biased_exponent = out.on_bits("add", n, info.maxexp - 1)
    power = out.from_bits(out.on_bits("shl", biased_exponent, info.nmant))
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
    magnitude = out.intrinsic("fabs", x)
    magnitude = out.select(out.compare("olt", _TANH_IS_ONE, magnitude), _TANH_IS_ONE, magnitude)  # this keeps a NaN
    # One part is enough: tanh flattens as fast as the error of the range reduction grows.
    power, even, odd = _exponential_parts(out, out.add(magnitude, magnitude), parts=1)
    power_minus_one = out.subtract(power, 1.0)
    power_plus_one = out.add(power, 1.0)
    numerator = out.multiply_add(power_minus_one, even, out.multiply(power_plus_one, odd))
    denominator = out.multiply_add(power_plus_one, even, out.multiply(power_minus_one, odd))
    return _Series([out.intrinsic("copysign", out.divide(numerator, denominator), x)], None)


def _log(out: Writer, x: str) -> _Series:
    """x = 2^n m with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    lanes = out.lanes
    info = np.finfo(out.lanes.dtype)
    root_half = int(lanes.dtype.type(math.sqrt(0.5)).view(f"int{lanes.bits}"))
    bits = out.bits_of(x)
    n = out.on_bits("ashr", out.on_bits("sub", bits, root_half), info.nmant)
    m = out.from_bits(out.on_bits("sub", bits, out.on_bits("shl", n, info.nmant)))
    s = out.divide(out.subtract(m, 1.0), out.add(m, 1.0))
    coefficients = [2 / (2 * k + 1) for k in range(_PRECISIONS[lanes.bits].log_terms)]
    series = _polynomial(out, out.multiply(s, s), coefficients)
    exponent = out.emit(f"sitofp {lanes.integer} {n} to {lanes.real}")
    value = out.multiply_add(exponent, math.log(2), out.multiply(s, series))
    is_normal = out.compare("oge", x, float(info.smallest_normal))
    is_finite = out.compare("ole", x, float(info.max))
    return _Series([value], out.emit(f"and {lanes.mask} {is_normal}, {is_finite}"))


def _atan(out: Writer, x: str) -> _Series:
    """atan a = pi / 4 + atan((a - 1) / (a + 1)) = pi / 2 + atan(-1 / a), of which the smallest argument is taken."""
    magnitude = out.intrinsic("fabs", x)
    is_medium = out.compare("ogt", magnitude, math.tan(math.pi / 8))
    is_large = out.compare("ogt", magnitude, math.tan(3 * math.pi / 8))

    def by_size(small: Operand, medium: Operand, large: Operand) -> str:
        return out.select(is_large, large, out.select(is_medium, medium, small))

    numerator = by_size(magnitude, out.subtract(magnitude, 1.0), -1.0)
    t = out.divide(numerator, by_size(1.0, out.add(magnitude, 1.0), magnitude))
    coefficients = [(-1) ** k / (2 * k + 1) for k in range(_PRECISIONS[out.lanes.bits].atan_terms)]
    series = _polynomial(out, out.multiply(t, t), coefficients)
    value = out.multiply_add(t, series, by_size(0.0, math.pi / 4, math.pi / 2))
    return _Series([out.intrinsic("copysign", value, x)], None)


_SERIES: dict[tuple[str, ...], Callable[[Writer, str], _Series]] = {
    _SIN_COS: _sin_cos,
    ("exp",): _exp,
    ("tanh",): _tanh,
    ("log",): _log,
    ("atan",): _atan,
}
