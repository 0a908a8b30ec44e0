"""Checks that a trace is the user's function: that it keeps no state, and that both give the same values."""

import random
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.plants.adapters.physics import Physics

_REPEATS = 2000  # they miss a kick that comes in 1% of calls with a chance of 2e-9
_REPEAT_SECONDS = 1.0  # for functions that are slow to call
_WATCHED_CALLS = 20  # another thread or the garbage collector may draw or read the clock in one call, but not in each
_CLOCKS = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "process_time", "now"}
_INNER_POINTS = 48  # random points within the limits
_CORNERS = 16  # random corners of the limits
_DECADES = 3  # how far an unlimited state is probed
_RELATIVE_ERROR = 1e-6  # far above rounding, which differs because CasADi reorders and simplifies
_CANCELLATION = 1e-10  # of the size of an entry's terms: what rounding may leave where they cancel


def window(limits: np.ndarray) -> np.ndarray:
    """Make finite limits in which to draw points.

    Args:
        limits: The rows (low, high), of shape (2, n). They may be infinite.

    Returns:
        Finite rows (low, high). An infinite limit becomes -1 or 1, or lies 2 from the other limit if that is wider.
    """
    low, high = limits
    low = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2)
    return np.array([low, np.where(np.isfinite(high), high, np.maximum(low, -1) + 2)])


def check_within(physics: Physics, limits: np.ndarray) -> None:
    """Check that the dynamics have no noise or memory, and that their trace gives the same values.

    Args:
        physics: The dynamics.
        limits: The rows (low, high) of the states and inputs, of shape (2, n_states + n_inputs).

    Raises:
        InputError: If either check fails at a point within the limits.
    """
    rng = np.random.default_rng(0)
    low, high = window(limits)
    fractions = np.vstack([rng.random((_INNER_POINTS, len(low))), rng.integers(0, 2, (_CORNERS, len(low)))])
    points = np.vstack([low + fractions * (high - low), low, high])
    stretch = 10 ** (np.linspace(0, _DECADES, len(points))[:, None] * np.isinf(limits).any(axis=0))
    _require_no_memory(physics, points[0])
    require_same_values(physics, np.vstack([points, np.clip(points * stretch, *limits)]))


@np.errstate(all="ignore")
def require_same_values(physics: Physics, points: np.ndarray, names: Sequence[str] = ()) -> None:
    """Check that the trace gives the same values as direct calls of the user's function.

    Args:
        physics: The dynamics.
        points: Rows of (x, u, the named parameters).
        names: The parameters that vary.

    Raises:
        InputError: If they differ by more than rounding, or the trace would hide a NaN.
    """
    n = len(physics.states)
    m = len(physics.inputs)
    direct = np.zeros((len(points), n))
    overflowed = np.zeros(len(points), dtype=bool)
    for row, point in enumerate(points):
        try:
            with np.errstate(over="raise"):
                direct[row] = physics(point[:n], point[n : n + m], physics.params_at(names, point[n + m :]))
        except FloatingPointError:
            overflowed[row] = True
    traced = physics.traced(names)(points)
    defined = np.isfinite(direct).all(axis=1) & ~overflowed
    hidden = np.isnan(direct).any(axis=1) & np.isfinite(traced).all(axis=1)
    if hidden.any():
        raise InputError(
            f"{physics.place}: NumPy gives NaN at {_named(physics, points[hidden.argmax()])}, which the trace would "
            "hide. Guard the argument, as in np.sqrt(np.maximum(a, 0)), or narrow the limits."
        )
    terms = physics.traced(names).jacobian(points) * points[:, None]
    term_sizes = np.nan_to_num(np.abs(terms), posinf=0).sum(axis=2)
    differs = defined & ~np.isclose(traced, direct, _RELATIVE_ERROR, _CANCELLATION * term_sizes).all(axis=1)
    if differs.any():
        raise InputError(
            f"{physics.place}: the trace differs from a direct call at {_named(physics, points[differs.argmax()])}. "
            "The result must depend on x, u and the parameters alone, with no noise or memory. "
            "Multiply comparisons by 1.0 before you sum them, and do not test or rely on the arguments' types."
        )


def _named(physics: Physics, point: np.ndarray) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in zip(physics.states + physics.inputs, point))  # noqa: B905


@np.errstate(all="ignore")
def _require_no_memory(physics: Physics, point: np.ndarray) -> None:
    x, u = np.split(point, [len(physics.states)])
    first = physics(x, u, physics.params).tobytes()
    deadline = time.monotonic() + _REPEAT_SECONDS
    repeats = 0
    changes = False
    while repeats < _REPEATS and time.monotonic() < deadline and not changes:
        changes = physics(x, u, physics.params).tobytes() != first
        repeats += 1
    if all(_draws_random_numbers(physics, x, u) for _ in range(_WATCHED_CALLS)):
        cause = "it draws random numbers"
    elif all(_reads_the_clock(physics, x, u) for _ in range(_WATCHED_CALLS)):
        cause = "it reads the clock"
    elif changes or physics.trace_afresh().tape.digest() != physics.traced().tape.digest():
        cause = "the same call gave different results"
    else:
        return
    raise InputError(
        f"{physics.place}: {cause}. The result must depend on x, u and the parameters alone, with no noise or memory. "
        "Make what varies a parameter, and give its range under uncertain."
    )


def _draws_random_numbers(physics: Physics, x: np.ndarray, u: np.ndarray) -> bool:
    before = _global_generators()
    physics(x, u, physics.params)
    return before != _global_generators()


def _global_generators() -> tuple[object, ...]:
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), position


def _reads_the_clock(physics: Physics, x: np.ndarray, u: np.ndarray) -> bool:
    """Whether one call reads a clock. It runs in a thread of its own, so that a user's profiler is left alone."""
    called: set[str] = set()

    def note(frame: FrameType, event: str, function: object) -> None:
        if event == "c_call" and frame.f_globals.get("__name__") != "logging":
            called.add(getattr(function, "__name__", ""))

    @np.errstate(all="ignore")
    def watch() -> None:
        sys.setprofile(note)
        try:
            physics(x, u, physics.params)
        finally:
            sys.setprofile(None)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(watch).result()
    return not _CLOCKS.isdisjoint(called)
