"""Several threads in one kernel, which share its tasks.

Every thread runs the whole kernel, whose work is a fixed sequence of stages:

    while claim_task(team, n_tasks):
        task = claimed_task(team)
        ...

A task goes to the first thread that claims it, and a stage ends when all its tasks are done. So no thread ever waits
for one that is merely late, as it would at a barrier, and a busy machine costs little. The tasks are the same for any
number of threads, and each writes its own results, so these do not depend on that number.

A late thread passes through stages that have ended. Outside a task it must therefore write nothing that is shared, and
the sequence of stages must not depend on what it reads.
"""

import sys
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from gym_lyapunov.symbolic.jit import Definition, Values, inner
from sb3_ext.compiled.tiles import address_of

_SPACING = 16  # in int64: counters that different threads write lie in different cache lines
_SPINS = 100_000  # reads of a counter, some tens of microseconds, before a waiting thread offers its core to others
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

# The entries of `Team.place`.
_STAGE = 0  # the number of the thread's stage, from 0
_TRIED = 1  # the tasks of that stage that it has tried to claim
_DONE = 2  # those that it has done
_EARLIER = 3  # the number of tasks in all earlier stages
_TASK = 4  # the one that it has claimed last


class Team(NamedTuple):
    """One thread's view of the threads that run a kernel. It serves for one call.

    Attributes:
        size: The number of threads.
        member: The index of this one.
        claims: For each task's index, the number of the last stage in which it was claimed, plus 1. All share it.
        finished: Its first entry counts the finished tasks of all stages. All share it.
        place: How far this thread has come.
    """

    size: int
    member: int
    claims: np.ndarray
    finished: np.ndarray
    place: np.ndarray


def make_team(size: int, most_tasks: int) -> list[Team]:
    """Set up the threads of one call of a kernel.

    Args:
        size: The number of threads.
        most_tasks: The largest number of tasks in a stage.

    Returns:
        The argument for each thread.
    """
    claims = np.zeros(most_tasks * _SPACING, dtype=np.int64)
    finished, *places = np.zeros((1 + size, _SPACING), dtype=np.int64)
    return [Team(size, member, claims, finished, place) for member, place in enumerate(places)]


@inner(forceinline=True)
def claim_task(team: Team, n_tasks: int) -> bool:
    """Claim a task of the present stage, or else wait for the stage to end.

    Args:
        team: This thread's view of the team.
        n_tasks: The number of tasks in the stage.

    Returns:
        Whether the thread has a task. If not, all are done.
    """
    place = team.place
    if team.size > 1:
        return _claim_shared_task(team, n_tasks)
    has_task = place[_TRIED] < n_tasks
    place[_TASK] = place[_TRIED]
    place[_TRIED] = place[_TRIED] + 1 if has_task else 0
    return bool(has_task)


@inner(forceinline=True)
def claimed_task(team: Team) -> int:
    """Tell which task a thread has just claimed.

    Args:
        team: This thread's view of the team.

    Returns:
        The task's index in its stage.
    """
    return int(team.place[_TASK])


@inner()
def _claim_shared_task(team: Team, n_tasks: int) -> bool:
    place = team.place
    if n_tasks == 1 and team.member and not place[_TRIED]:  # a lone task stays in the first thread's cache, if it can
        for _ in range(_SPINS):
            if _read(team.finished, 0) > place[_EARLIER]:
                break
    first = team.member * n_tasks // team.size  # each begins with its own tasks, whose data are still in its cache
    while place[_TRIED] < n_tasks:
        task = (first + place[_TRIED]) % n_tasks
        place[_TRIED] += 1
        claim = task * _SPACING
        if _read(team.claims, claim) <= place[_STAGE] and _raise_to(team.claims, claim, place[_STAGE] + 1):
            place[_DONE] += 1
            place[_TASK] = task
            return True
    if place[_DONE]:
        _add(team.finished, 0, place[_DONE])
    place[_EARLIER] += n_tasks
    spins = 0
    while _read(team.finished, 0) < place[_EARLIER]:
        spins += 1
        if spins > _SPINS:
            _yield()
    place[_STAGE] += 1
    place[_TRIED] = 0
    place[_DONE] = 0
    return False


@intrinsic
def _read(_: Context, counters: types.Array, index: types.Integer) -> Definition:
    """An atomic read. What a thread wrote before it changed the counter is visible afterwards."""
    return types.int64(counters, types.intp), lambda *call: call[1].load_atomic(address_of(*call), "acquire", 8)


@intrinsic
def _add(_: Context, counters: types.Array, index: types.Integer, amount: types.Integer) -> Definition:
    """An atomic addition."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        builder.atomic_rmw("add", address_of(context, builder, signature, arguments), arguments[2], "acq_rel")

    return types.none(counters, types.intp, types.int64), generate


@intrinsic
def _raise_to(_: Context, counters: types.Array, index: types.Integer, value: types.Integer) -> Definition:
    """An atomic maximum, which tells whether the counter was lower."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        before = builder.atomic_rmw("max", address_of(context, builder, signature, arguments), arguments[2], "acq_rel")
        return builder.icmp_signed("<", before, arguments[2])

    return types.boolean(counters, types.intp, types.int64), generate


@intrinsic
def _yield(_: Context) -> Definition:
    """Offer the core to another thread."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])

    return types.none(), generate
