"""The bumpless transfer of a law about whose memory nothing is known.

The memory must stay as it is, and the law must give the present input. An integrator's own equation says nothing of
its value, so that is what is left to match the input. A search at the nominal equilibrium finds which equations settle
which entries. The transfer then solves those by Newton's method, in a fixed number of operations.
"""

from collections.abc import Iterator
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.symbolic import HUGE, TINY, Traced
from gym_lyapunov.symbolic.elimination import Elimination
from gym_lyapunov.symbolic.stored import Formulas

_STARTS = 32  # of the search, since from zero a law may be stuck on one of its limits
_SEARCH_STEPS = 6  # from each
_NEWTON_STEPS = 4  # of the transfer, if the law is not linear in its memory
_ROUNDING = 1e-9  # a relative size that counts as zero


class BumplessTransfer(NamedTuple):
    """How a law takes over.

    Attributes:
        formulas: From the input, the reading and the gains to the memory.
        integrators: The indices of the entries that their own equation does not settle.
    """

    formulas: Formulas
    integrators: tuple[int, ...]


class _Pivots(NamedTuple):
    """Independent equations, and the entry of the memory that each settles."""

    rows: list[int]
    columns: list[int]


def bumpless_transfer(law: Formulas, known: np.ndarray, u: np.ndarray, input_ranges: np.ndarray) -> BumplessTransfer:
    """Work out a law's bumpless transfer.

    Args:
        law: From the memory, the reading and the gains, to the next memory and the input.
        known: The reading at the nominal equilibrium, and the gains.
        u: The input there.
        input_ranges: The width of each input's range.

    Returns:
        The transfer. It stays right for other gains and operating points at which the law meets no other limits.
    """
    size = law.n_arguments - len(known)
    nominal = _nominal_memory(law.traced, known, u, input_ranges)
    smooth = law.with_fixed_switches(np.r_[nominal, known], size).traced
    rows, columns = _pivots(_jacobian(smooth, nominal, known))
    wanted = ca.SX.sym("u", len(u))
    given = ca.SX.sym("known", len(known))
    memory = ca.SX(nominal)
    steps = 1 if smooth.tape.is_linear(range(size)) else _NEWTON_STEPS
    for _ in range(steps if rows else 0):
        unknown = ca.SX.sym("memory", size)
        residuals = (smooth.differentiable(ca.vertcat(unknown, given)) - ca.vertcat(unknown, wanted))[rows]
        step = Elimination(ca.jacobian(residuals, unknown[columns])).solve(residuals)
        step = ca.substitute(step, unknown, memory)
        memory[columns] = memory[columns] - ca.if_else(ca.fabs(step) < HUGE, step, 0)  # a pivot may vanish elsewhere
    integrators = sorted(column for row, column in zip(rows, columns, strict=True) if row != column)
    return BumplessTransfer(Formulas.of(Traced.of(ca.vertcat(wanted, given), memory)), tuple(integrators))


@np.errstate(all="ignore")
def _nominal_memory(law: Traced, known: np.ndarray, u: np.ndarray, input_ranges: np.ndarray) -> np.ndarray:
    """The memory that stays as it is at the nominal equilibrium, and whose input is nearest to the wanted one."""
    size = law.n_in - len(known)
    best = np.zeros(size)
    least = (True, np.inf)
    for memory in _tried_memories(law, known, u):
        following, given = np.split(law(memory, known), [size])
        stays = np.abs(following - memory) <= _ROUNDING * (np.abs(memory) + np.abs(memory).max(initial=0.0) + _ROUNDING)
        faults = (not stays.all(), float(np.max(np.abs(given - u) / input_ranges)))
        if faults < least and np.isfinite(faults[1]):
            best = memory
            least = faults
        if least < (False, _ROUNDING):
            break
    return best


def _tried_memories(law: Traced, known: np.ndarray, u: np.ndarray) -> Iterator[np.ndarray]:
    """Steps of Newton's method, taking turns with the law's own, whose anti-windup leads out of a saturation."""
    size = law.n_in - len(known)
    typical = np.r_[0.0, u, known]
    for memory in [np.zeros(size), *np.random.default_rng(0).choice(typical, (_STARTS, size))]:
        for _ in range(_SEARCH_STEPS):
            jacobian = _jacobian(law, memory, known)
            rows, columns = _pivots(jacobian)
            residuals = law(memory, known) - np.r_[memory, u]
            memory = memory.copy()
            memory[columns] -= np.linalg.solve(jacobian[np.ix_(rows, columns)], residuals[rows])
            yield memory
            memory = law(memory, known)[:size]


def _jacobian(law: Traced, memory: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The derivatives by the memory of its own change, and then of the input."""
    jacobian = np.nan_to_num(law.jacobian(memory, known, columns=len(memory)), posinf=0.0, neginf=0.0)
    return jacobian - np.eye(*jacobian.shape)


def _pivots(jacobian: np.ndarray) -> _Pivots:
    """Gaussian elimination on the equations of the filters first, then of the integrators, and then of the input.

    So each gets only what those before it leave free. The entries have unknown units, so one counts as zero if it is
    small beside the terms of which it is the sum.
    """
    size = jacobian.shape[1]
    reduced = jacobian.copy()
    terms = np.abs(jacobian) + np.eye(*jacobian.shape)
    column_sizes = np.abs(jacobian).max(axis=0) + TINY
    filters_first = np.argsort(np.abs(np.diag(jacobian)) <= _ROUNDING, kind="stable").tolist()
    found = _Pivots([], [])
    for row in [*filters_first, *range(size, len(jacobian))]:
        entries = reduced[row].copy()
        sizes = np.where(np.abs(entries) > _ROUNDING * terms[row], np.abs(entries) / column_sizes, 0.0)
        if sizes.any():
            column = row if row < size and sizes[row] else int(sizes.argmax())
            factors = reduced[:, [column]] / entries[column]
            reduced -= factors * entries
            terms += np.abs(factors) * terms[row]
            found.rows.append(row)
            found.columns.append(column)
    return found
