"""Loops inside a traced function, for a solver that needs few iterations in most samples and many in some.

CasADi holds a loop as a call of one function, whose name tells the most iterations and which function is its body.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

import casadi as ca

from gym_lyapunov.symbolic.scalars import Vector, from_sx, to_sx

_LOOP = "loop"
_BODY = "body"
_OPTIONS = {"is_diff_in": [False], "is_diff_out": [False], "never_inline": True}


class WhileLoop(NamedTuple):
    """A body that is repeated while the first entry of its state is positive. It has no derivative.

    Attributes:
        body: An `SX` function from the state, followed by any fixed values, to the next state.
        most: The largest number of iterations.
    """

    body: ca.Function
    most: int

    def function(self) -> ca.Function:
        """Build the function from the first state and the fixed values to the last state, for a trace to call."""
        n_carried = self.body.nnz_out(0)
        name = sha256(self.body.serialize().encode()).hexdigest()
        point = ca.SX.sym("point", self.body.nnz_in(0))
        body = ca.Function(f"{_BODY}_{name}", [point], [self.body(point)])
        unchanged = ca.Function("unchanged", [point], [point[:n_carried]])
        guarded = ca.Function.if_else("guarded", body, unchanged)
        arguments = ca.MX.sym("arguments", point.numel())
        state, fixed = ca.vertsplit(arguments, [0, n_carried, point.numel()])
        for _ in range(self.most):
            state = guarded(state[0] > 0, ca.vertcat(state, fixed))
        return ca.Function(f"{_LOOP}_{self.most}_{name}", [arguments], [state], _OPTIONS)

    @classmethod
    def behind(cls, called: ca.Function) -> "WhileLoop | None":
        """Read a loop back from the function that a trace calls.

        Args:
            called: The function.

        Returns:
            The loop, or None if the function is something else.
        """
        kind, *rest = called.name().split("_")
        if kind != _LOOP:
            return None
        most, name = rest
        return cls(called.find_function(f"{_BODY}_{name}"), int(most))


def while_loop(body: Callable[[Vector], Vector], first: Vector, most: int) -> Vector:
    """Trace a loop that goes on while the first entry of its state is positive. Its derivative counts as zero.

    Args:
        body: Gives the next state. It may use any symbols of the trace, and what depends only on those is computed
            once, before the loop.
        first: The state before the first iteration.
        most: The largest number of iterations.

    Returns:
        The last state, as symbols.
    """
    state = ca.SX.sym("state", len(first))
    following = to_sx(body(from_sx(state)))
    own = {entry.element_hash() for entry in ca.vertsplit(state)}
    outer = [symbol for symbol in ca.symvar(following) if symbol.element_hash() not in own]
    fixed, values = [], []
    if outer:
        following, fixed, values = ca.extract_parametric(following, ca.vertcat(*outer), {"extract_trivial": True})
    function = ca.Function(_BODY, [ca.vertcat(state, *fixed)], [ca.densify(following)], {"cse": True})
    return from_sx(WhileLoop(function, most).function()(ca.vertcat(to_sx(first), *values)))


def called_functions(function: ca.Function) -> dict[int, ca.Function]:
    """Find the calls in a traced function, which are of loops and of lookup tables.

    Args:
        function: An `SX` function.

    Returns:
        The function that each calls, by the number of its instruction.
    """
    if not function.find_functions():
        return {}
    expressions = function.instructions_sx()
    calls = [k for k in range(function.n_instructions()) if function.instruction_id(k) == ca.OP_CALL]
    return {k: expressions[k].which_function() for k in calls}
