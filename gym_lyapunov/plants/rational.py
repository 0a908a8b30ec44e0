"""Transfer functions as people type them, such as "K exp(-2 s) / (5 s + 1)^2". Coefficients may be symbols."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.symbolic import Value, Vector, array

MAX_LENGTH, MAX_ORDER, MAX_BRACKETS = 300, 24, 40
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\S")
_SPELLINGS = {"**": "^", "\N{MINUS SIGN}": "-", "\N{MIDDLE DOT}": "*", "\N{SUPERSCRIPT TWO}": "^2", "[": "(", "]": ")"}

Polynomial = list[Value]
"""The coefficients, that of the constant first."""


class Rational(NamedTuple):
    """numerator(s) e^(-delay s) / denominator(s)."""

    numerator: Polynomial
    denominator: Polynomial
    delay: float = 0.0

    def times(self, other: "Rational") -> "Rational":
        numerator, denominator = (
            _product(self.numerator, other.numerator),
            _product(self.denominator, other.denominator),
        )
        return Rational(numerator, denominator, self.delay + other.delay)

    def plus(self, other: "Rational") -> "Rational":
        if self.delay != other.delay:
            raise InputError("the terms of a sum must have the same dead time")
        first, second = _product(self.numerator, other.denominator), _product(other.numerator, self.denominator)
        numerator = [a + b for a, b in itertools.zip_longest(first, second, fillvalue=0.0)]
        return Rational(numerator, _product(self.denominator, other.denominator), self.delay)

    @property
    def inverse(self) -> "Rational":
        return Rational(self.denominator, self.numerator, -self.delay)


def _constant(value: Value) -> Rational:
    return Rational([value], [1.0])


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    if len(first) + len(second) - 2 > MAX_ORDER:
        raise InputError(f"the order is above the limit of {MAX_ORDER}")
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
    """Factors side by side bind more tightly than * and /, so 1 / s (s + 1) has both below the line."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"longer than the limit of {MAX_LENGTH} characters")
    for spelling, plain in _SPELLINGS.items():
        text = text.replace(spelling, plain)
    if text.count("(") + text.count("^") + text.count("exp") > MAX_BRACKETS:
        raise InputError(f"more brackets and powers than the limit of {MAX_BRACKETS}")
    parser = _Parser(_TOKEN.findall(text), params)
    result = parser.sum()
    parser.expect("")
    return result


class _Parser:
    def __init__(self, tokens: list[str], params: Mapping[str, Value]) -> None:
        self._left, self._params = ["", *reversed(tokens)], params
        self._in_dead_time = False

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected()

    def sum(self) -> Rational:
        result = self._term()
        while self._left[-1] in ("+", "-"):
            result = result.plus(self._term())
        return result

    def _take(self, token: str) -> bool:
        return self._left[-1] == token and self._left.pop() == token

    def _unexpected(self) -> InputError:
        place = f"at {self._left[-1]!r}" if self._left[-1] else "at its end"
        return InputError(f"cannot be read {place}. Write it like 2 exp(-3 s) / (5 s + 1).")

    def _term(self) -> Rational:
        result = self._factors()
        while (operator := self._left[-1]) in ("*", "/"):
            self._left.pop()
            result = result.times(self._factors() if operator == "*" else self._factors().inverse)
        return result

    def _factors(self) -> Rational:
        self._take("+")
        result = _constant(-1.0 if self._take("-") else 1.0).times(self._power())
        while re.match(r"[\w(]|\.\d", self._left[-1]):
            result = result.times(self._power())
        return result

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
        if not re.match(r"[\w(]|\.\d", token):
            raise self._unexpected()
        self._left.pop()
        if token == "(":
            inner = self.sum()
            self.expect(")")
            return inner
        if token == "exp" or (token == "e" and self._take("^")):
            return self._dead_time()
        if token == "s":
            return Rational([0.0, 1.0], [1.0])
        if re.match(r"[0-9.]", token):
            return _constant(float(token))
        require_known("parameter", [token], self._params)
        if self._in_dead_time:
            raise InputError(f"a dead time cannot vary, so write its number in place of {token}")
        return _constant(self._params[token])

    def _dead_time(self) -> Rational:
        self._in_dead_time = True
        exponent = self._atom() if self._left[-1] == "(" else self._factors()
        self._in_dead_time = False
        if len(exponent.numerator) != 2 or exponent.numerator[0] or len(exponent.denominator) != 1 or exponent.delay:
            raise InputError("write a dead time as exp(-3 s)")
        return Rational([1.0], [1.0], -float(np.divide(exponent.numerator[1], exponent.denominator[0])))
