"""Variants of a traced function, made by replacing its operations one by one."""

import sys
from collections.abc import Callable, Sequence

import casadi as ca

from gym_lyapunov.symbolic.loops import WhileLoop, called_functions

Rule = Callable[[int, Sequence[ca.SX]], ca.SX]
"""Gives the value of an operation, from its CasADi code and its operands."""
Call = Callable[[ca.SX], ca.SX]

_ROOTS = (ca.OP_SQRT, ca.OP_POW, ca.OP_CONSTPOW)
_NO_FRACTION = 2.0**120  # multiplied by this, any number that matters is an integer
_SPLITTER = 2.0**29 + 1  # Veltkamp's factor, which splits off the leading 24 of a float64's 53 bits


def with_flat_roots(function: ca.Function) -> ca.Function:
    """Give each root of zero, and each result of a loop or a lookup, a derivative of zero.

    In `sqrt(max(h - 2, 0))` below h = 2, the chain rule multiplies the root's infinite derivative by zero, which gives
    NaN. A switch on both sides of the root keeps that out of forward and reverse derivatives alike. The other two
    declare that they have none, but CasADi's forward mode then takes whatever its working space held before.

    Args:
        function: A CasADi function with one input and one output.

    Returns:
        A function with the same values.
    """

    def guarded(code: int, operands: Sequence[ca.SX]) -> ca.SX:
        base, *exponent = operands
        positive_power = all(power.is_constant() and float(power) > 0 for power in exponent)
        if code not in _ROOTS or not positive_power:
            return _operation(code, operands)
        switched_base = ca.if_else(base != 0, base, 0)
        return ca.if_else(base != 0, _operation(code, [switched_base, *exponent]), 0)

    def flat(called: ca.Function) -> Call:
        return lambda values: _without_derivative(called(values))

    has_roots = any(function.instruction_id(k) in _ROOTS for k in range(function.n_instructions()))
    return _rewritten(function, guarded, call=flat) if has_roots or called_functions(function) else function


def with_switched_kinks(function: ca.Function) -> ca.Function:
    """Write each `abs`, `min` and `max` as a switch, so that the derivative at a kink is that of one side.

    Args:
        function: A CasADi function with one input and one output.

    Returns:
        A function with the same values.
    """

    def switched(code: int, operands: Sequence[ca.SX]) -> ca.SX:
        first = operands[0]
        last = operands[-1]
        if code == ca.OP_FABS:
            return ca.if_else(first >= 0, first, -first)
        if code in (ca.OP_FMIN, ca.OP_FMAX):
            takes_first = first <= last if code == ca.OP_FMIN else last <= first
            return ca.if_else(takes_first, first, last)
        return _operation(code, operands)

    return _rewritten(function, switched)


def through_rounding(function: ca.Function) -> ca.Function:
    """Give `floor` a derivative of 1, so that a gradient passes through a sensor's quantisation.

    Args:
        function: A CasADi function with one input and one output.

    Returns:
        A function with the same values, whose derivative is the straight-through estimate.
    """

    def straight_through(code: int, operands: Sequence[ca.SX]) -> ca.SX:
        if code != ca.OP_FLOOR:
            return _operation(code, operands)
        (value,) = operands
        return ca.floor(value) + (value - _without_derivative(value))

    return _rewritten(function, straight_through)


def in_single_precision(function: ca.Function) -> ca.Function:
    """Emulate float32 arithmetic, by rounding every argument, constant and intermediate result.

    Args:
        function: A CasADi function with one input and one output.

    Returns:
        A float64 function with the rounding errors of float32.
    """

    def rounded(called: ca.Function) -> ca.Function:
        loop = WhileLoop.behind(called)
        return called if loop is None else loop._replace(body=in_single_precision(loop.body)).function()

    return _rewritten(function, lambda code, operands: to_single(_operation(code, operands)), to_single, rounded)


def to_single(value: ca.SX) -> ca.SX:
    """Round to float32's 24 significant bits. The exponent keeps the range of float64.

    Args:
        value: A scalar expression.

    Returns:
        The expression for the nearest such number.
    """
    if value.is_constant() and not value.is_regular():  # an infinite constant stays
        return value
    large = value * _SPLITTER
    # Without the fmax, CasADi would cancel `large`. It also sees through one with an infinite bound.
    return large + ca.fmax(value - large, -sys.float_info.max)


def _without_derivative(values: ca.SX) -> ca.SX:
    return ca.floor(values * _NO_FRACTION) / _NO_FRACTION


def _operation(code: int, operands: Sequence[ca.SX]) -> ca.SX:
    return ca.SX.unary(code, *operands) if len(operands) == 1 else ca.SX.binary(code, *operands)


def _rewritten(
    function: ca.Function,
    rule: Rule,
    read: Callable[[ca.SX], ca.SX] = lambda value: value,
    call: Callable[[ca.Function], Call] = lambda called: called,
) -> ca.Function:
    """Rebuild a function, with `rule` in place of each operation.

    `read` is applied to its arguments and constants, and `call` to its loops and lookup tables.
    """
    point = ca.SX.sym("point", function.nnz_in(0))
    arguments = ca.vertsplit(point)
    results = [ca.SX(0)] * function.nnz_out(0)
    registers: dict[int, ca.SX] = {}
    called = called_functions(function)
    for k in range(function.n_instructions()):
        code = function.instruction_id(k)
        sources = function.instruction_input(k)
        targets = function.instruction_output(k)
        if code == ca.OP_OUTPUT:
            results[targets[1]] = registers[sources[0]]
        elif code == ca.OP_INPUT:
            registers[targets[0]] = read(arguments[sources[1]])
        elif code == ca.OP_CONST:
            registers[targets[0]] = read(ca.SX(function.instruction_constant(k)))
        elif code == ca.OP_CALL:
            values = call(called[k])(ca.vertcat(*(registers[source] for source in sources)))
            registers.update(zip(targets, ca.vertsplit(values), strict=True))
        else:
            registers[targets[0]] = rule(code, [registers[source] for source in sources])
    return ca.Function("rewritten", [point], [ca.vertcat(ca.SX(0, 1), *results)])
