"""How the equilibrium moves with the parameters and the targets, so that each case is measured about its own."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np
import scipy

from gym_lyapunov.errors import InputError
from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Traced, trace
from gym_lyapunov.symbolic.elimination import Elimination
from gym_lyapunov.trim.equilibria import solve_equilibria
from gym_lyapunov.trim.operating_point import EquilibriumMap
from gym_lyapunov.trim.problem import Trim

_CONTINUATION_STEPS = 8  # Newton steps while the conditions move from an anchor's to the case's
_FINAL_STEPS = 5  # further Newton steps at the case's own conditions
_MOST_ANCHORS = 16
_PATH_FRACTIONS = np.array([1.0, 0.75, 0.5, 0.25])  # of the way from the nominal conditions to each sample
_RIDGE = 1e-12  # keeps the steps finite where equations repeat or are empty
_INDEPENDENT = 1e-9  # the least singular value that counts, relative to the largest
_RESIDUAL_TOLERANCE = 1e-8  # the scaled residual that counts as zero


class _Anchor(NamedTuple):
    """A known equilibrium, from which Newton's method starts for the conditions that are nearest to it."""

    conditions: np.ndarray  # the varied parameters, and then the moved targets
    signals: np.ndarray


def equilibrium_map(
    trim: Trim, samples: np.ndarray, required: Collection[str], wanted: Sequence[str], always: bool = False
) -> EquilibriumMap | None:
    """Trace the equilibrium as a function of the operating conditions. Where there is none, it gives the nominal one.

    Args:
        trim: The problem.
        samples: Rows of conditions that stand for all.
        required: The signals that stay on their set-points.
        wanted: Those that do so too where the plant allows it, the most wanted first.
        always: Whether to give a map even if the equilibrium is the same for all samples.

    Returns:
        The map, or None if none is needed.
    """
    if not (trim.varied or always):
        return None
    nominal = trim.nominal
    n_varied = len(trim.varied)
    equations = trim.plant.equilibrium_equations(trim.varied, trim.outputs)
    jacobian = np.nan_to_num(equations.jacobian(nominal, trim.nominal_params, columns=len(nominal))) * trim.scale
    sizes = np.where(jacobian.any(axis=1), np.abs(jacobian).max(axis=1), 1.0)
    residuals = equations(np.tile(nominal, (len(samples), 1)), samples[:, :n_varied])
    never_moves = (np.abs(residuals) <= _RESIDUAL_TOLERANCE * sizes).all()
    if never_moves and not always:
        return None
    moved = np.eye(len(nominal))[[trim.signals.index(name) for name in trim.moved]]
    anchors = [_Anchor(trim.nominal_conditions, nominal)]
    solver = _newton_solver(equations, trim, anchors, moved, sizes)

    def free(held: Collection[str]) -> np.ndarray:
        return np.array([name not in held for name in trim.signals], dtype=np.float64)

    def solvable(held: Collection[str], solver: Traced = solver) -> bool:
        return bool(solver(samples, np.tile(free(held), (len(samples), 1)))[:, -1].all())

    # Continuation fails where the equilibrium moves far or steeply. A search from many starts then adds an anchor.
    origin = anchors[0].conditions
    path = np.vstack([origin + fraction * (samples - origin) for fraction in _PATH_FRACTIONS])
    while required and len(anchors) < _MOST_ANCHORS:
        results = solver(path, np.tile(free(required), (len(path), 1)))
        failed = path[~_found(trim.plant, results)]
        if not len(failed) or (anchor := _search_for_anchor(trim, equations, failed[0], required)) is None:
            break
        anchors.append(anchor)
        solver = _newton_solver(equations, trim, anchors, moved, sizes)

    # A load can make the whole target impossible to hold, above all the origin.
    held = {*required, *wanted}
    if not solvable(held):
        held = set(required)
        for name in wanted:
            held = held | {name} if solvable(held | {name}) else held

    # Where the equilibrium is not unique, as with a spare input, it is pinned along the null space.
    constraints = np.vstack([jacobian / sizes[:, None], np.diag(1 - free(held))])
    null_space = scipy.linalg.null_space(constraints, _INDEPENDENT).T
    if len(null_space):
        pinned = trace(
            lambda z, p: (equations(z, p), null_space @ ((z - nominal) / trim.scale)), len(nominal), n_varied
        )
        pinned_solver = _newton_solver(pinned, trim, anchors, moved, np.r_[sizes, np.ones(len(null_space))])
        if solvable(held, pinned_solver):
            equations = pinned
            solver = pinned_solver

    def solve(conditions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        result = solver(conditions, free(held))
        return np.where(result[-1], result[:-1], nominal), result[-1:]

    return EquilibriumMap(nominal, trace(solve, samples.shape[1]), free(held) != 0, equations)


def _found(plant: Plant, results: np.ndarray) -> np.ndarray:
    """Whether each row of a solver's results is an equilibrium within the limits."""
    x = results[:, : plant.n_states]
    u = results[:, -1 - plant.n_inputs : -1]
    return np.asarray((results[:, -1] != 0) & plant.admits(x, u))


def _search_for_anchor(trim: Trim, equations: Traced, conditions: np.ndarray, held: Collection[str]) -> _Anchor | None:
    """Search from many starts under one row of conditions, and keep the equilibrium nearest to the nominal one."""
    params, targets = np.split(conditions, [len(trim.varied)])
    values = dict(zip(trim.signals, trim.nominal, strict=True)) | dict(zip(trim.moved, targets, strict=True))
    limits = {**dict.fromkeys(trim.signals, (-np.inf, np.inf)), **trim.plant.states, **trim.plant.inputs}
    in_this_case = trace(lambda point: equations(point, params), len(limits))
    try:
        points = solve_equilibria(in_this_case, limits, {name: values[name] for name in held}, trim.guess)
    except InputError:
        return None
    nearest = min(points, key=lambda point: float(np.linalg.norm((point - trim.nominal) / trim.scale)))
    return _Anchor(conditions, nearest)


def _nearest(anchors: Sequence[_Anchor], conditions: ca.SX) -> tuple[ca.SX, ca.SX]:
    """The conditions and signals of the nearest anchor. Each condition is scaled by the anchors' spread in it."""
    spread = np.ptp([anchor.conditions for anchor in anchors], axis=0)
    weights = np.divide(1.0, spread, out=np.zeros(len(spread)), where=spread > 0)
    distances = [ca.sumsqr((conditions - anchor.conditions) * weights) for anchor in anchors]
    least = distances[0]
    chosen = ca.SX(np.concatenate(anchors[0]))
    for anchor, distance in zip(anchors[1:], distances[1:], strict=True):
        chosen = ca.if_else(distance < least, ca.SX(np.concatenate(anchor)), chosen)
        least = ca.fmin(least, distance)
    return chosen[: len(spread)], chosen[len(spread) :]


def _newton_solver(
    equations: Traced, trim: Trim, anchors: Sequence[_Anchor], moved: np.ndarray, sizes: np.ndarray
) -> Traced:
    """Trace a solver `(parameters, targets, 1 for each signal that may move) -> signals, 1 if it converged`.

    It takes a fixed number of minimum-norm Newton steps, by continuation from the nearest anchor. It is traced, because
    an env draws its cases inside the compiled rollout. Each row of `moved` selects the signal of one target, and
    `sizes` scales the equations.
    """
    n_varied = len(anchors[0].conditions) - len(moved)
    start = trim.nominal
    scale = trim.scale
    target_selector = ca.sparsify(ca.DM(moved.T))
    z = ca.SX.sym("z", len(start))
    p = ca.SX.sym("p", n_varied)
    free = ca.SX.sym("free", len(start))
    targets = ca.SX.sym("targets", len(moved))
    residual = equations.differentiable(ca.vertcat(z, p)) / sizes
    jacobian = ca.jacobian(residual, z) @ ca.diag(free * scale)
    gram = Elimination(jacobian @ jacobian.T + _RIDGE * ca.SX.eye(len(sizes)))
    step = ca.Function("step", [z, p, free], [z - scale * (jacobian.T @ gram.solve(residual))])
    conditions, point = _nearest(anchors, ca.vertcat(p, targets))
    anchor_params, anchor_targets = ca.vertsplit(conditions, [0, n_varied, n_varied + len(moved)])
    if len(anchors) > 1:  # an anchor may have let a signal move that is to stay on its target
        point = ca.if_else(free, point, ca.SX(start))
    ramp = np.arange(1, _CONTINUATION_STEPS + 1) / _CONTINUATION_STEPS
    for fraction in map(float, [*ramp, *[1.0] * _FINAL_STEPS]):
        if len(moved):
            others = point * (1 - moved.sum(axis=0))
            point = others + target_selector @ (fraction * targets + (1 - fraction) * anchor_targets)
        point = step(point, anchor_params + fraction * (p - anchor_params), free)
    converged = ca.sumsqr(ca.substitute(residual, z, point)) < _RESIDUAL_TOLERANCE**2
    return Traced.of(ca.vertcat(p, targets, free), ca.vertcat(point, converged))
