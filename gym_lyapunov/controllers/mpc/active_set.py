"""A dual active-set solver for small quadratic programs, in a form that can be traced.

It is the method of Goldfarb and Idnani (1983). From the unconstrained optimum, each iteration moves towards the most
violated constraint, and either reaches it or drops an active one on the way. A traced program cannot index, so a row of
one 1 among 0s stands for each choice.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import HUGE, Layout, Value, Vector, array
from gym_lyapunov.symbolic.cholesky import symmetric
from gym_lyapunov.symbolic.loops import while_loop
from gym_lyapunov.symbolic.scalars import LEAST_DIVISOR

_DEPENDENT = 1e-12  # of a normal's squared length: with less outside the span of the active ones, it lies within that


class Constraint(NamedTuple):
    """An inequality, linearised at the present point.

    Attributes:
        violation: Its value there, which must not be positive.
        normal: The gradient of that by the variables.
        tolerance: The violation that counts as none.
    """

    violation: Value
    normal: Vector
    tolerance: float


class Solution(NamedTuple):
    """The end of the solver's iterations.

    Attributes:
        step: From the unconstrained optimum to the constrained one. Its derivative counts as zero.
        solved: Whether that meets every constraint. It does not if they conflict, or the iterations ran out.
    """

    step: Vector
    solved: Value


class _State(NamedTuple):
    """The solver works in variables w whose cost is |w|^2 / 2. There is a slot for as many active constraints."""

    going: Vector  # 1 while a constraint is violated
    w: Vector
    projector: Vector  # onto the directions that leave the active constraints as they are; its upper triangle
    inverse: Vector  # the pseudo-inverse of their normals, with a row for each slot
    multipliers: Vector
    active: Vector  # 1 for each slot that is in use
    normal: Vector  # of the violated constraint that is being approached
    violation: Vector
    multiplier: Vector


def solve(factor: Vector, constraints_at: Callable[[Vector], Sequence[Constraint]], most: int) -> Solution:
    """Trace the solution of a strictly convex quadratic program.

    A nonlinear constraint is linearised anew wherever it is found violated, which gives Kelley's cutting planes. That
    converges to the optimum if the constraint is convex.

    Args:
        factor: A matrix J for which `J J'` is the inverse of the Hessian.
        constraints_at: Gives the constraints at some step from the unconstrained optimum.
        most: The largest number of iterations.

    Returns:
        The step to the optimum.
    """
    size = len(factor)
    upper = np.triu_indices(size)
    layout = Layout(
        _State,
        going=1,
        w=size,
        projector=len(upper[0]),
        inverse=size * size,
        multipliers=size,
        active=size,
        normal=size,
        violation=1,
        multiplier=1,
    )

    def aimed(state: _State) -> _State:
        """The state with the most violated constraint as the next to approach."""
        excess, violation, normal = _most_violated(constraints_at(factor @ state.w))
        return state._replace(
            going=array([excess > 0]), normal=normal @ factor, violation=array([violation]), multiplier=np.zeros(1)
        )

    def iteration(flat: Vector) -> Vector:
        state, has_arrived = _advanced(layout.split(flat))
        return np.where(has_arrived, layout.join(aimed(state)), layout.join(state))

    first = layout.split(np.zeros(layout.size))._replace(projector=np.eye(size)[upper])
    last = layout.split(while_loop(iteration, layout.join(aimed(first)), most))
    return Solution(factor @ last.w, last.going[0] == 0)


def _most_violated(constraints: Sequence[Constraint]) -> tuple[Value, Value, Vector]:
    """How far the worst constraint lies beyond its tolerance; and its violation and normal."""
    excesses = array([each.violation - each.tolerance for each in constraints])
    worst = np.max(excesses)
    chosen = _first(excesses >= worst)
    tolerance = chosen @ np.array([each.tolerance for each in constraints])
    return worst, worst + tolerance, chosen @ array([each.normal for each in constraints])


def _first(flags: Vector) -> Vector:
    """A row with a 1 at the first of the flags that is true."""
    seen: Value = 0.0
    row = []
    for flag in flags:
        row.append(1.0 * (flag > seen))
        seen = seen + row[-1]
    return array(row)


def _advanced(state: _State) -> tuple[_State, Value]:
    """One step towards the violated constraint, and whether it arrives there and so adds it to the active ones."""
    size = len(state.w)
    inverse = state.inverse.reshape(size, size)
    direction = symmetric(state.projector) @ state.normal
    released = inverse @ state.normal  # how fast each multiplier falls
    squared = direction @ direction
    is_independent = (squared > _DEPENDENT * (state.normal @ state.normal)) & (np.sum(state.active) < size)
    to_arrive = np.where(is_independent, state.violation[0] / np.maximum(squared, LEAST_DIVISOR), HUGE)
    to_release = np.where(released > LEAST_DIVISOR, state.multipliers / np.maximum(released, LEAST_DIVISOR), HUGE)
    to_first_release = np.min(to_release)
    is_stuck = np.minimum(to_arrive, to_first_release) >= HUGE  # the constraints conflict
    length = np.where(is_stuck, 0.0, np.minimum(to_arrive, to_first_release))
    adds = 1.0 * ((to_arrive <= to_first_release) & ~is_stuck)
    added = adds * _first(1 - state.active)
    dropped = (1 - adds) * ~is_stuck * _first(to_release <= to_first_release)

    # Adding a normal and dropping one both change the projector and the pseudo-inverse by a matrix of rank one.
    freed = dropped @ inverse
    vector = adds * direction + freed
    scaled = vector / np.maximum(vector @ vector, LEAST_DIVISOR)
    projector = state.projector + np.outer((1 - 2 * adds) * vector, scaled)[np.triu_indices(size)]
    inverse = (1 - dropped)[:, None] * (inverse + np.outer(added - adds * released - inverse @ freed, scaled))
    multiplier = state.multiplier + length
    following = state._replace(
        w=state.w - length * direction,
        projector=projector,
        inverse=inverse.ravel(),
        multipliers=np.maximum(state.multipliers - length * released, 0.0) * (1 - dropped) + multiplier * added,
        active=state.active + added - dropped,
        violation=state.violation - length * squared,
        multiplier=multiplier,
    )
    return following, adds > 0
