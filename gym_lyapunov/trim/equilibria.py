"""Trimming a plant: its equilibria on a target, by Newton's method from many starts."""

from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.errors import InputError, number, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.adapters.fidelity import window
from gym_lyapunov.symbolic import TINY, Traced
from gym_lyapunov.symbolic.angles import nearest_angle
from gym_lyapunov.trim.newton import find_zero
from gym_lyapunov.trim.operating_point import OperatingPoint

GUESS = "If you know of one, give its states or inputs roughly under guess."
_ATTEMPTS = 24  # starts of Newton's method
_DECADES = 4  # over which an entry without limits is scattered
_SAME_POINT = 1e-5  # of each entry's range; a double root is found only to about sqrt(machine epsilon)
_SINGULAR = 1e-9  # the least singular value that counts, relative to the largest
_TIE_DIGITS = 9  # so that rounding errors do not break a tie


def find_operating_point(
    plant: Plant, target: Mapping[str, float] | None = None, guess: Mapping[str, float] | None = None
) -> OperatingPoint:
    """Trim a plant: find the equilibrium within its limits at which the named signals have the given values.

    Args:
        plant: The plant, with its nominal parameters.
        target: Values of some states or outputs, in the plant's own units. By default, every state is 0.
        guess: Rough values of states or inputs, from which the search starts too.

    Returns:
        The equilibrium. Of several, it is the one with the fewest unstable modes, and then with the least input.

    Raises:
        InputError: If the search finds none within the limits.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import Plant, find_operating_point
        >>> tank = Plant(lambda x, u: u - np.sqrt(x), dt=0.1, states={"level": (0, 9)}, inputs={"inflow": (0, 3)})
        >>> find_operating_point(tank, {"level": 4}).u.round(6)
        array([2.])
    """
    return find_operating_points(plant, target, guess)[0]


def find_operating_points(
    plant: Plant, target: Mapping[str, float] | None = None, guess: Mapping[str, float] | None = None
) -> list[OperatingPoint]:
    """Every separate equilibrium that the search of `find_operating_point` meets.

    Args:
        plant: The plant, with its nominal parameters.
        target: Values of some states or outputs. By default, every state is 0.
        guess: Rough values of states or inputs, from which the search starts too.

    Returns:
        At least one equilibrium, the easiest to hold first.
    """
    require_plant(plant)
    fixed = dict(target or dict.fromkeys(plant.states, 0.0))
    outputs = plant.outputs_among(fixed)
    if not set(fixed) <= set(plant.states):
        kind = "state or output" if plant.readout.names else "state"
        require_known(kind, fixed, [*plant.states, *plant.readout.names])
    limits = {**plant.states, **dict.fromkeys(outputs, (-np.inf, np.inf)), **plant.inputs}
    solutions = solve_equilibria(plant.equilibrium_equations((), outputs), limits, fixed, guess or {})
    points = [OperatingPoint(signals[: plant.n_states], signals[-plant.n_inputs :]) for signals in solutions]
    if len(points) == 1:
        return points
    points.sort(key=lambda point: _difficulty(plant, point))
    return _within_one_turn(points) if plant.wrap else points


def _within_one_turn(points: list[OperatingPoint]) -> list[OperatingPoint]:
    """The first of each group of equilibria that differ only by whole turns."""
    distinct: list[OperatingPoint] = []
    for point in points:
        differences = (np.r_[nearest_angle(point.x - other.x, 0.0), point.u - other.u] for other in distinct)
        if not any(np.allclose(each, 0.0, atol=_SAME_POINT) for each in differences):
            distinct.append(point)
    return distinct


def require_plant(plant: object) -> None:
    """Refuse anything else in place of a `Plant`. The usual slip is to pass the task.

    Args:
        plant: What was passed.
    """
    if not isinstance(plant, Plant):
        raise InputError(
            f"expected a Plant, not a {type(plant).__name__}. A task has its plant as task.plant, and its "
            "equilibrium as task.operating_point."
        )


def _difficulty(plant: Plant, point: OperatingPoint) -> tuple[int, float, float]:
    """An equilibrium is easier to hold with fewer unstable modes, then with less input, then nearer to zero."""
    jacobian = plant.physics.traced().jacobian(point.x, point.u, columns=plant.n_states)
    modes = np.linalg.eigvals(np.nan_to_num(jacobian))
    growth = np.abs(modes) - 1 if plant.method == "discrete" else modes.real * plant.dt
    n_unstable = int((growth.round(_TIE_DIGITS) > 0).sum())
    effort = np.linalg.norm(point.u / np.ptp(plant.input_limits, axis=0))
    distance = np.linalg.norm(point.x / np.ptp(window(plant.state_limits), axis=0))
    return n_unstable, round(float(effort), _TIE_DIGITS), float(distance)


def solve_equilibria(
    equations: Traced, limits: Mapping[str, Sequence[float]], fixed: Mapping[str, float], guessed: Mapping[str, float]
) -> list[np.ndarray]:
    """Find the separate equilibria within limits, by Newton's method from many starts.

    The search starts at zero, or mid-range where zero is not inside the limits, and takes minimum-norm Newton steps, so
    an entry that the physics leaves free stays at that start. Further starts are scattered over the limits.

    Args:
        equations: `signals -> residuals`, which vanish at an equilibrium.
        limits: Each signal's (low, high) limits by name, in the order in which `equations` takes them.
        fixed: The values at which some signals are held, by name.
        guessed: Rough values of other signals, by name. They make the second start.

    Returns:
        The signals at each equilibrium that was found, of shape (len(limits),). There is at least one.

    Raises:
        InputError: If a fixed value is outside its limits, or the search finds no equilibrium within them.
    """
    names = list(limits)
    low, high = np.array(list(limits.values())).T
    unbounded_width = 2 * np.maximum(1.0, np.abs(np.clip(0.0, low, high)))
    width = np.where(np.isfinite(high - low), high - low, unbounded_width)
    middle_without_low = np.where(np.isfinite(high), high - width / 2, 0.0)
    middle = np.where(np.isfinite(low), low + width / 2, middle_without_low)
    guess = np.where((low < 0) & (high > 0), 0.0, middle)
    for name, value in fixed.items():
        guess[names.index(name)] = number(name, value, *limits[name])
    free = np.array([name not in fixed for name in names])
    rng = np.random.default_rng(0)
    hint = ""
    found: list[np.ndarray] = []
    for attempt in range(_ATTEMPTS):
        scatter = rng.uniform(-0.5, 0.5, len(names)) * width
        scatter *= np.where(np.isinf(high - low), 10.0 ** rng.integers(0, _DECADES), 1.0)
        start = np.where(free, np.clip(middle + scatter, low, high), guess) if attempt else guess
        if attempt == 1 and guessed:
            start = np.where(free, [guessed.get(name, value) for name, value in zip(names, guess, strict=True)], guess)
        point = find_zero(equations, start, free, width)
        if point is None or any((np.abs(point - known) < _SAME_POINT * width).all() for known in found):
            continue
        outside = np.flatnonzero((point < low) | (point > high))
        if len(outside):
            hint = hint or f" It would need {names[outside[0]]} = {point[outside[0]]:.4g}, outside its limits."
            continue
        found.append(point)
        if len(found) == 1:
            # Fix the entries that can move along a continuum of equilibria, or each start would find another one.
            guess = point
            free = free & ~_undetermined(equations, point, free, width)
            if equations.tape.is_linear(np.flatnonzero(free).tolist()):
                break
    if not found:
        where = ", ".join(f"{name} = {value:g}" for name, value in fixed.items())
        raise InputError(
            f"the search found no equilibrium with {where}.{hint} "
            "Choose a target that it can hold, name fewer states in the target, or widen the limits. "
            f"Check too that the states are in the function's order. {GUESS}"
        )
    return found


def _undetermined(equations: Traced, point: np.ndarray, free: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Which of the free entries have a part in the null space of the Jacobian."""
    jacobian = np.nan_to_num(equations.jacobian(point) * width * free)
    jacobian /= np.maximum(np.abs(jacobian).max(axis=1, keepdims=True), TINY)
    determined = np.diag(np.linalg.pinv(jacobian, _SINGULAR) @ jacobian)
    return np.asarray(determined < 1 - _SINGULAR)
