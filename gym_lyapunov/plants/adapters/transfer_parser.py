"""Transfer functions as people type them, such as "K exp(-2 s) / (5 s + 1)^2"."""

import re
import unicodedata
from collections.abc import Mapping
from functools import reduce

import numpy as np

from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.plants.adapters.rational import MAX_LENGTH, MAX_ORDER, Rational, of_polynomial, sum_of
from gym_lyapunov.symbolic import Value

MAX_BRACKETS = 40
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\S")
_NUMBER = re.compile(r"\.?[0-9]")  # how a number begins
_FACTOR = re.compile(r"[\w(]|\.\d")  # how any factor begins
_SPELLINGS = {"**": "^", "\N{MINUS SIGN}": "-", "\N{MIDDLE DOT}": "*", "[": "(", "]": ")"}
_SUPERSCRIPT = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_LIKE_A_DEAD_TIME = re.compile(r"([\d.]+)[eE](-\d+)")  # before an s, as when 2 e^-3s has lost its layout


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
        return sum_of(terms)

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
            factors[0] = factors[0].times(of_polynomial("-1", -1.0))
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
            return of_polynomial("s", 0.0, 1.0)
        if _NUMBER.match(token):
            if _NUMBER.match(self._tokens[-1]):
                raise InputError(f"the numbers {token} and {self._tokens[-1]} stand side by side. Write one, or use *.")
            match = _LIKE_A_DEAD_TIME.fullmatch(token)
            if match and self._tokens[-1] == "s" and not (self._in_dead_time or self._in_denominator):
                self._ambiguous.append(match)
            return of_polynomial(repr(float(token)), float(token))
        require_known("parameter", [token], self._params)
        if self._in_dead_time:
            self._in_exponent.append(token)
            return of_polynomial(token, 1.0)  # so that the exponent's coefficient is the factor on the parameter
        return of_polynomial(token, self._params[token])

    def _bare_exponent(self) -> Rational:
        """Read an exponent as in e^-3s. It ends with its s, and nothing may follow that could belong to it."""
        sign = of_polynomial("-1", -1.0) if self._take("-") else Rational()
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
        return reduce(Rational.times, [sign, *factors, of_polynomial("s", 0.0, 1.0)])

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
