"""Transfer functions as people type them, such as "K exp(-2 s) / (5 s + 1)^2". Coefficients may be symbols."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.symbolic import Value, Vector, array

MAX_LENGTH = 300
MAX_ORDER = 24
MAX_BRACKETS = 40
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\S")
_NUMBER, _FACTOR = re.compile(r"\.?[0-9]"), re.compile(r"[\w(]|\.\d")  # how each begins
_SPELLINGS = {"**": "^", "\N{MINUS SIGN}": "-", "\N{MIDDLE DOT}": "*", "[": "(", "]": ")"}
_SUPERSCRIPT = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_LIKE_A_DEAD_TIME = re.compile(r"([\d.]+)[eE](-\d+)")  # before an s, as when 2 e^-3s has lost its layout

Polynomial = list[Value]
"""The coefficients, that of the constant first."""


class Factor(NamedTuple):
    """Factors are told apart by how they were typed, which does not depend on the parameters' values."""

    text: str
    polynomial: Polynomial


class Rational(NamedTuple):
    """The product of the factors above the line, times e^(-delay s), over the product of those below."""

    above: tuple[Factor, ...] = ()
    below: tuple[Factor, ...] = ()
    delay: float = 0.0

    @property
    def numerator(self) -> Polynomial:
        return expanded(self.above)

    @property
    def denominator(self) -> Polynomial:
        return expanded(self.below)

    @property
    def inverse(self) -> "Rational":
        return Rational(self.below, self.above, -self.delay)

    def times(self, other: "Rational") -> "Rational":
        product = Rational(self.above + other.above, self.below + other.below, self.delay + other.delay)
        _require_order(max(order_of(product.above), order_of(product.below)))
        if len(product.above + product.below) > MAX_LENGTH:
            raise InputError(f"more factors than the limit of {MAX_LENGTH}")
        return product

    def numerator_over(self, common: Sequence[Factor]) -> Polynomial:
        """Where `common` holds all that is below its own line."""
        return expanded([*self.above, *_without(common, self.below)])


def order_of(factors: Iterable[Factor]) -> int:
    return sum(len(factor.polynomial) - 1 for factor in factors)


def expanded(factors: Iterable[Factor]) -> Polynomial:
    return reduce(_product, (factor.polynomial for factor in factors), [1.0])


def common_denominator(terms: Iterable[Rational]) -> tuple[Factor, ...]:
    """The least one, so that a pole which several terms have counts once."""
    common: list[Factor] = []
    for term in terms:
        common += _without(term.below, common)
    return tuple(common)


def _without(factors: Iterable[Factor], others: Iterable[Factor]) -> list[Factor]:
    unmatched = Counter(other.text for other in others)
    left = []
    for factor in factors:
        unmatched[factor.text] -= 1
        if unmatched[factor.text] < 0:
            left.append(factor)
    return left


def _sum(terms: Sequence[Rational]) -> Rational:
    if len({term.delay for term in terms}) > 1:
        raise InputError("the terms of a sum must have the same dead time")
    common = common_denominator(terms)
    powers = itertools.zip_longest(*(term.numerator_over(common) for term in terms), fillvalue=0.0)
    texts = [_spelling(term) for term in terms]
    return Rational((Factor(f"({'+'.join(sorted(texts))})", [sum(each) for each in powers]),), common, terms[0].delay)


def _spelling(term: Rational) -> str:
    """The same for any order of the factors. A power is spelt once, so that nested ones cannot blow it up."""
    sides = (sorted(Counter(factor.text for factor in side).items()) for side in (term.above, term.below))
    return "/".join("*".join(f"{text}^{power}" for text, power in side) for side in sides)


def _single(text: str, *coefficients: Value) -> Rational:
    return Rational((Factor(text, list(coefficients)),))


def _require_order(order: int) -> None:
    if order > MAX_ORDER:
        raise InputError(f"the order is above the limit of {MAX_ORDER}")


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    _require_order(len(first) + len(second) - 2)
    result: Polynomial = [0.0] * (len(first) + len(second) - 1)
    for (i, a), (j, b) in itertools.product(enumerate(first), enumerate(second)):
        result[i + j] = result[i + j] + a * b
    return result


def realisation(numerator: Sequence[Value], denominator: Sequence[Value]) -> tuple[Vector, Vector]:
    """(A, b) of a strictly proper function, whose first state is the output.

    Each further state is the derivative of the one before, less the input's direct share of that derivative.
    """
    order = len(denominator) - 1
    monic = [coefficient / denominator[-1] for coefficient in denominator]
    markov: Polynomial = []
    for power in reversed(range(order)):
        own = numerator[power] / denominator[-1] if power < len(numerator) else 0.0
        markov.append(own - sum(monic[order - 1 - back] * earlier for back, earlier in enumerate(reversed(markov))))
    return array([*np.eye(order, k=1)[:-1].tolist(), [-each for each in monic[:-1]]]), array(markov)


def parse(text: str, params: Mapping[str, Value]) -> Rational:
    """Factors side by side bind more tightly than * and /, so 1 / s (s + 1) has both below the line.

    A dead time that follows them is above it again.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"longer than the limit of {MAX_LENGTH} characters")
    for spelling, plain in _SPELLINGS.items():
        text = text.replace(spelling, plain)
    text = _SUPERSCRIPT.sub(lambda power: f"^{unicodedata.normalize('NFKC', power[0])} ", text)
    if text.count("(") + text.count("^") + text.count("exp") > MAX_BRACKETS:
        raise InputError(f"more brackets and powers than the limit of {MAX_BRACKETS}")
    return _Parser(_TOKEN.findall(text), params).whole()


def as_text(element: Rational) -> str:
    """With both polynomials multiplied out, so that a reader can see how it was understood."""

    def polynomial(coefficients: Polynomial) -> str:
        terms = []
        for power, coefficient in reversed(list(enumerate(coefficients))):
            variable = ("", "s")[power] if power < 2 else f"s^{power}"
            if coefficient:
                terms.append(variable if coefficient == 1 and power else f"{coefficient:.6g} {variable}".strip())
        text = " + ".join(terms).replace("+ -", "- ") or "0"
        return f"({text})" if len(coefficients) > 1 else text

    dead_time = f" exp(-{element.delay:.6g} s)" if element.delay else ""
    return f"{polynomial(element.numerator)}{dead_time} / {polynomial(element.denominator)}"


class _Parser:
    def __init__(self, tokens: list[str], params: Mapping[str, Value]) -> None:
        self._left = ["", *reversed(tokens)]
        self._params = params
        self._in_dead_time = self._below_the_line = False
        self._doubtful: list[re.Match[str]] = []  # numbers that may be dead times, unless they are in a polynomial

    def whole(self) -> Rational:
        result = self.sum()
        self.expect("")
        if self._doubtful:
            match = self._doubtful[0]
            raise InputError(
                f"{match[0]} s could be a dead time or a coefficient. "
                f"Write {match[1]} exp({match[2]} s), or {match[0]} * s."
            )
        return result

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected()

    def sum(self) -> Rational:
        known = len(self._doubtful)
        terms = [self._term()]
        while self._left[-1] in ("+", "-"):
            terms.append(self._term())
        if len(terms) == 1:
            return terms[0]
        if not any(term.below for term in terms):
            del self._doubtful[known:]
        return _sum(terms)

    def _take(self, token: str) -> bool:
        return self._left[-1] == token and self._left.pop() == token

    def _unexpected(self) -> InputError:
        place = f"at {self._left[-1]!r}" if self._left[-1] else "at its end"
        return InputError(f"cannot be read {place}. Write it like 2 exp(-3 s) / (5 s + 1).")

    def _term(self) -> Rational:
        factors = self._factors()
        while self._left[-1] in ("*", "/"):
            factors += self._factors() if self._left.pop() == "*" else self._divisors()
        return reduce(Rational.times, factors)

    def _divisors(self) -> list[Rational]:
        begins_with_a_number = _NUMBER.match(self._left[-1])
        was_below = self._below_the_line
        self._below_the_line = True
        first, *others = self._factors()
        self._below_the_line = was_below
        if any(not other.delay for other in others) and (begins_with_a_number or self._left[-1] == "/"):
            raise InputError("it is not clear how much is below the line. Put that in brackets, as in 1 / (2 (s + 1)).")
        return [first.inverse, *(other if other.delay else other.inverse for other in others)]

    def _factors(self) -> list[Rational]:
        """Those that stand side by side. The first has their sign."""
        self._take("+")
        negative = self._take("-")
        factors = [self._power()]
        while _FACTOR.match(self._left[-1]):
            if _NUMBER.match(number := self._left[-1]) and not (factors[-1].delay or self._in_dead_time):
                raise InputError(
                    f"the {number} after a factor could be a power or a factor. Write ^{number} or * {number}."
                )
            factors.append(self._power())
        if negative:
            factors[0] = factors[0].times(_single("-1", -1.0))
        return factors

    def _power(self) -> Rational:
        base = result = self._atom()
        if self._take("^"):
            if not self._left[-1].isdecimal() or not 1 <= int(self._left[-1]) <= MAX_ORDER:
                raise InputError(f"a power must be a whole number from 1 to {MAX_ORDER}")
            for _ in range(int(self._left.pop()) - 1):
                result = result.times(base)
        return result

    def _atom(self) -> Rational:
        token = self._left[-1]
        if not _FACTOR.match(token):
            raise self._unexpected()
        self._left.pop()
        if token == "(":
            inner = self.sum()
            self.expect(")")
            return inner
        if token == "exp" or (token == "e" and self._take("^")):
            return self._dead_time()
        if token == "s":
            return _single("s", 0.0, 1.0)
        if _NUMBER.match(token):
            if _NUMBER.match(self._left[-1]):
                raise InputError(f"the numbers {token} and {self._left[-1]} stand side by side. Write one, or use *.")
            match = _LIKE_A_DEAD_TIME.fullmatch(token)
            if match and self._left[-1] == "s" and not (self._in_dead_time or self._below_the_line):
                self._doubtful.append(match)
            return _single(repr(float(token)), float(token))
        require_known("parameter", [token], self._params)
        if self._in_dead_time:
            raise InputError(f"a dead time cannot vary, so write its number in place of {token}")
        return _single(token, self._params[token])

    def _bare_exponent(self) -> Rational:
        """As in e^-3s. It ends with its s, and nothing may follow that could still belong to it."""
        sign = _single("-1", -1.0) if self._take("-") else Rational()
        factors = list[Rational]()
        if self._left[-1] == "(":
            factors.append(self._atom())
            if len(factors[0].numerator) > 1:  # the brackets hold the s
                return sign.times(factors[0])
        while not self._take("s"):
            if not _FACTOR.match(self._left[-1]):
                raise InputError("write a dead time as exp(-3 s)")
            factors.append(self._power())
        scaled = self._left[-1] in (("/",) if factors else ("*", "/")) and _NUMBER.match(self._left[-2])
        if scaled or _FACTOR.match(self._left[-1]):
            raise InputError("it is not clear where the dead time ends. Put it in brackets, as in exp(-3 s).")
        return reduce(Rational.times, [sign, *factors, _single("s", 0.0, 1.0)])

    def _dead_time(self) -> Rational:
        self._in_dead_time = True
        exponent = self._atom() if self._left[-1] == "(" else self._bare_exponent()
        self._in_dead_time = False
        if len(exponent.numerator) != 2 or exponent.numerator[0] or len(exponent.denominator) != 1 or exponent.delay:
            raise InputError("write a dead time as exp(-3 s)")
        return Rational(delay=-float(np.divide(exponent.numerator[1], exponent.denominator[0])))
