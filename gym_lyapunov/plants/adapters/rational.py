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

MAX_LENGTH = 300  # characters, and also factors
MAX_ORDER = 24
MAX_BRACKETS = 40
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\S")
_NUMBER = re.compile(r"\.?[0-9]")  # how a number begins
_FACTOR = re.compile(r"[\w(]|\.\d")  # how any factor begins
_SPELLINGS = {"**": "^", "\N{MINUS SIGN}": "-", "\N{MIDDLE DOT}": "*", "[": "(", "]": ")"}
_SUPERSCRIPT = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_LIKE_A_DEAD_TIME = re.compile(r"([\d.]+)[eE](-\d+)")  # before an s, as when 2 e^-3s has lost its layout

Polynomial = list[Value]
"""The coefficients in rising powers of s."""


class Factor(NamedTuple):
    """One factor of a numerator or a denominator.

    Attributes:
        text: How it was typed, in a normal form. Factors are told apart by this, since it does not depend on the
            parameters' values.
        polynomial: Its coefficients.
    """

    text: str
    polynomial: Polynomial


class Rational(NamedTuple):
    """A transfer function with a dead time, in factored form.

    Attributes:
        above: The factors of the numerator.
        below: The factors of the denominator.
        delay: The dead time in `e^(-delay s)`, in the unit of time in which it was typed.
        named_delays: Further dead times that parameters give. Each is a parameter's name, and the factor on it.
    """

    above: tuple[Factor, ...] = ()
    below: tuple[Factor, ...] = ()
    delay: float = 0.0
    named_delays: tuple[tuple[str, float], ...] = ()

    @property
    def is_delayed(self) -> bool:
        """Whether it has a dead time of either kind."""
        return bool(self.delay or self.named_delays)

    @property
    def numerator(self) -> Polynomial:
        """The numerator, multiplied out."""
        return expanded(self.above)

    @property
    def denominator(self) -> Polynomial:
        """The denominator, multiplied out."""
        return expanded(self.below)

    @property
    def inverse(self) -> "Rational":
        """The reciprocal, whose dead time has the opposite sign."""
        named_delays = tuple((name, -factor) for name, factor in self.named_delays)
        return Rational(self.below, self.above, -self.delay, named_delays)

    def times(self, other: "Rational") -> "Rational":
        """Multiply by another transfer function. No factors are cancelled.

        Args:
            other: The second transfer function.

        Returns:
            The product.

        Raises:
            InputError: If its order or its number of factors is above the limit.
        """
        named_delays = self.named_delays + other.named_delays
        product = Rational(self.above + other.above, self.below + other.below, self.delay + other.delay, named_delays)
        _require_order(max(order_of(product.above), order_of(product.below)))
        if len(product.above + product.below) + len(named_delays) > MAX_LENGTH:
            raise InputError(f"more factors than the limit of {MAX_LENGTH}")
        return product

    def numerator_over(self, common: Sequence[Factor]) -> Polynomial:
        """Expand the fraction to a common denominator.

        Args:
            common: The factors of that denominator, among which are all of `below`.

        Returns:
            The new numerator.
        """
        return expanded([*self.above, *_without(common, self.below)])


def order_of(factors: Iterable[Factor]) -> int:
    """Find the degree of a product of factors.

    Args:
        factors: The factors.

    Returns:
        The highest power of s, even if its coefficient is zero.
    """
    return sum(len(factor.polynomial) - 1 for factor in factors)


def expanded(factors: Iterable[Factor]) -> Polynomial:
    """Multiply out a product of factors.

    Args:
        factors: The factors. None at all give 1.

    Returns:
        The coefficients in rising powers of s.
    """
    return reduce(_product, (factor.polynomial for factor in factors), [1.0])


def common_denominator(terms: Iterable[Rational]) -> tuple[Factor, ...]:
    """Find the least common denominator, in which a factor that several terms have counts once.

    Args:
        terms: The transfer functions.

    Returns:
        Its factors.
    """
    common: list[Factor] = []
    for term in terms:
        common += _without(term.below, common)
    return tuple(common)


def _without(factors: Iterable[Factor], others: Iterable[Factor]) -> list[Factor]:
    """The factors that are left when each of `others` has cancelled one."""
    unmatched = Counter(other.text for other in others)
    left = []
    for factor in factors:
        unmatched[factor.text] -= 1
        if unmatched[factor.text] < 0:
            left.append(factor)
    return left


def _sum(terms: Sequence[Rational]) -> Rational:
    if len({(term.delay, term.named_delays) for term in terms}) > 1:
        raise InputError("the terms of a sum must have the same dead time")
    common = common_denominator(terms)
    powers = itertools.zip_longest(*(term.numerator_over(common) for term in terms), fillvalue=0.0)
    texts = [_spelling(term) for term in terms]
    numerator = Factor(f"({'+'.join(sorted(texts))})", [sum(each) for each in powers])
    return Rational((numerator,), common, terms[0].delay, terms[0].named_delays)


def _spelling(term: Rational) -> str:
    """A normal form of a term's text, whatever the order of its factors.

    A power is spelt once, so that nested powers cannot make the text grow exponentially.
    """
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
    """Realise a strictly proper transfer function in state space, with the output as the first state.

    Each further state is the derivative of the one before, minus the input's direct part of that derivative. This is
    the observability canonical form, whose b holds the Markov parameters.

    Args:
        numerator: The coefficients in rising powers of s, fewer than the denominator has.
        denominator: The coefficients in rising powers of s. The last must not be zero.

    Returns:
        A of shape (order, order) and b of shape (order,), for `dx/dt = A x + b u`.
    """
    order = len(denominator) - 1
    monic = [coefficient / denominator[-1] for coefficient in denominator]
    markov: Polynomial = []
    for power in reversed(range(order)):
        own = numerator[power] / denominator[-1] if power < len(numerator) else 0.0
        markov.append(own - sum(monic[order - 1 - back] * earlier for back, earlier in enumerate(reversed(markov))))
    shifts = np.eye(order, k=1)[:-1].tolist()
    last_row = [-each for each in monic[:-1]]
    return array([*shifts, last_row]), array(markov)


def parse(text: str, params: Mapping[str, Value]) -> Rational:
    """Read a transfer function from text.

    Factors side by side bind more tightly than `*` and `/`, so `1 / s (s + 1)` has both in the denominator. A dead time
    that follows them is in the numerator again.

    Args:
        text: Such as "K exp(-2 s) / (5 s + 1)^2".
        params: The value of each name that may appear, as a number or a symbol.

    Returns:
        The transfer function.

    Raises:
        InputError: If the text cannot be read, is ambiguous, or is too long.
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
    """Write a transfer function with both polynomials multiplied out, to show how it was understood.

    Args:
        element: A transfer function whose coefficients are numbers.

    Returns:
        Text such as "2 exp(-3 s) / (5 s + 1)".
    """

    def polynomial(coefficients: Polynomial) -> str:
        terms = []
        for power, coefficient in reversed(list(enumerate(coefficients))):
            variable = ("", "s")[power] if power < 2 else f"s^{power}"
            if coefficient:
                terms.append(variable if coefficient == 1 and power else f"{coefficient:.6g} {variable}".strip())
        text = " + ".join(terms).replace("+ -", "- ") or "0"
        return f"({text})" if len(coefficients) > 1 else text

    dead_time = f" exp(-{element.delay:.6g} s)" if element.delay else ""
    for name, factor in element.named_delays:
        dead_time += f" exp(-{name} s)" if factor == 1 else f" exp(-{factor:.6g} {name} s)"
    return f"{polynomial(element.numerator)}{dead_time} / {polynomial(element.denominator)}"


class _Parser:
    """A recursive-descent parser: a sum is made of terms, a term of factors, and a factor is a power of an atom."""

    def __init__(self, tokens: list[str], params: Mapping[str, Value]) -> None:
        self._tokens = ["", *reversed(tokens)]  # a stack with the next token on top; "" marks the end
        self._params = params
        self._in_dead_time = False
        self._in_exponent: list[str] = []  # the parameters in the dead time that is being read
        self._in_denominator = False
        self._ambiguous: list[re.Match[str]] = []  # numbers that may be dead times, unless they are in a polynomial

    def whole(self) -> Rational:
        result = self.sum()
        self.expect("")
        if self._ambiguous:
            match = self._ambiguous[0]
            raise InputError(
                f"{match[0]} s could be a dead time or a coefficient. "
                f"Write {match[1]} exp({match[2]} s), or {match[0]} * s."
            )
        return result

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected()

    def sum(self) -> Rational:
        known = len(self._ambiguous)
        terms = [self._term()]
        while self._tokens[-1] in ("+", "-"):
            terms.append(self._term())
        if len(terms) == 1:
            return terms[0]
        if not any(term.below for term in terms):
            del self._ambiguous[known:]
        return _sum(terms)

    def _take(self, token: str) -> bool:
        return self._tokens[-1] == token and self._tokens.pop() == token

    def _unexpected(self) -> InputError:
        place = f"at {self._tokens[-1]!r}" if self._tokens[-1] else "at its end"
        return InputError(f"cannot be read {place}. Write it like 2 exp(-3 s) / (5 s + 1).")

    def _term(self) -> Rational:
        factors = self._factors()
        while self._tokens[-1] in ("*", "/"):
            factors += self._factors() if self._tokens.pop() == "*" else self._divisors()
        return reduce(Rational.times, factors)

    def _divisors(self) -> list[Rational]:
        begins_with_a_number = _NUMBER.match(self._tokens[-1])
        was_in_denominator = self._in_denominator
        self._in_denominator = True
        first, *others = self._factors()
        self._in_denominator = was_in_denominator
        if any(not other.is_delayed for other in others) and (begins_with_a_number or self._tokens[-1] == "/"):
            raise InputError("it is not clear how much is below the line. Put that in brackets, as in 1 / (2 (s + 1)).")
        return [first.inverse, *(other if other.is_delayed else other.inverse for other in others)]

    def _factors(self) -> list[Rational]:
        """Read the factors that stand side by side. The first takes their sign."""
        self._take("+")
        negative = self._take("-")
        factors = [self._power()]
        while _FACTOR.match(self._tokens[-1]):
            if _NUMBER.match(number := self._tokens[-1]) and not (factors[-1].is_delayed or self._in_dead_time):
                raise InputError(
                    f"the {number} after a factor could be a power or a factor. Write ^{number} or * {number}."
                )
            factors.append(self._power())
        if negative:
            factors[0] = factors[0].times(_single("-1", -1.0))
        return factors

    def _power(self) -> Rational:
        base = self._atom()
        result = base
        if self._take("^"):
            if not self._tokens[-1].isdecimal() or not 1 <= int(self._tokens[-1]) <= MAX_ORDER:
                raise InputError(f"a power must be a whole number from 1 to {MAX_ORDER}")
            for _ in range(int(self._tokens.pop()) - 1):
                result = result.times(base)
        return result

    def _atom(self) -> Rational:
        token = self._tokens[-1]
        if not _FACTOR.match(token):
            raise self._unexpected()
        self._tokens.pop()
        if token == "(":
            inner = self.sum()
            self.expect(")")
            return inner
        if token == "exp" or (token == "e" and self._take("^")):
            return self._dead_time()
        if token == "s":
            return _single("s", 0.0, 1.0)
        if _NUMBER.match(token):
            if _NUMBER.match(self._tokens[-1]):
                raise InputError(f"the numbers {token} and {self._tokens[-1]} stand side by side. Write one, or use *.")
            match = _LIKE_A_DEAD_TIME.fullmatch(token)
            if match and self._tokens[-1] == "s" and not (self._in_dead_time or self._in_denominator):
                self._ambiguous.append(match)
            return _single(repr(float(token)), float(token))
        require_known("parameter", [token], self._params)
        if self._in_dead_time:
            self._in_exponent.append(token)
            return _single(token, 1.0)  # so that the exponent's coefficient is the factor on the parameter
        return _single(token, self._params[token])

    def _bare_exponent(self) -> Rational:
        """Read an exponent as in e^-3s. It ends with its s, and nothing may follow that could belong to it."""
        sign = _single("-1", -1.0) if self._take("-") else Rational()
        factors = list[Rational]()
        if self._tokens[-1] == "(":
            factors.append(self._atom())
            if len(factors[0].numerator) > 1:  # the brackets hold the s
                return sign.times(factors[0])
        while not self._take("s"):
            if not _FACTOR.match(self._tokens[-1]):
                raise InputError("write a dead time as exp(-3 s)")
            factors.append(self._power())
        scaled = self._tokens[-1] in (("/",) if factors else ("*", "/")) and _NUMBER.match(self._tokens[-2])
        if scaled or _FACTOR.match(self._tokens[-1]):
            raise InputError("it is not clear where the dead time ends. Put it in brackets, as in exp(-3 s).")
        return reduce(Rational.times, [sign, *factors, _single("s", 0.0, 1.0)])

    def _dead_time(self) -> Rational:
        self._in_dead_time = True
        self._in_exponent = []
        exponent = self._atom() if self._tokens[-1] == "(" else self._bare_exponent()
        self._in_dead_time = False
        is_a_multiple_of_s = len(exponent.numerator) == 2 and not exponent.numerator[0]
        if not is_a_multiple_of_s or len(exponent.denominator) != 1 or exponent.is_delayed:
            raise InputError("write a dead time as exp(-3 s)")
        delay = -float(np.divide(exponent.numerator[1], exponent.denominator[0]))
        if not self._in_exponent:
            return Rational(delay=delay)
        name, *others = self._in_exponent
        if others or [factor.text for factor in exponent.above].count(name) != 1:
            raise InputError(f"write a dead time as one parameter times s, as in exp(-{name} s) exp(-3 s)")
        return Rational(named_delays=((name, delay),))
