"""Transfer functions as products of factors, with a dead time. Coefficients may be symbols."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.symbolic import Value, Vector, array

MAX_LENGTH = 300  # characters, and also factors
MAX_ORDER = 24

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


def sum_of(terms: Sequence[Rational]) -> Rational:
    """Add transfer functions over their common denominator. They must have the same dead time."""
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


def of_polynomial(text: str, *coefficients: Value) -> Rational:
    """Make a transfer function of one polynomial, from its text and its coefficients in rising powers of s."""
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
