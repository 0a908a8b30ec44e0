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

_STRIDES, _FINAL_STEPS = 8, 5  # Newton steps on the way from the nominal case, and then at the case's own
_MOST_ANCHORS = 16
_ON_THE_WAY = np.array([1.0, 0.75, 0.5, 0.25])  # from the nominal case to each other
_RIDGE = 1e-12  # keeps the steps finite where equations repeat or are empty
_INDEPENDENT = 1e-9  # the least singular value that counts, against the largest
_AT_REST = 1e-8  # the scaled drift that counts as none


class _Anchor(NamedTuple):
    """An equilibrium from which Newton's method sets off for the cases that are nearest to it."""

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
    drift = trim.plant.equilibrium_equations(trim.varied, trim.outputs)
    jacobian = np.nan_to_num(drift.jacobian(nominal, trim.nominal_params, columns=len(nominal))) * trim.scale
    sizes = np.where(jacobian.any(axis=1), np.abs(jacobian).max(axis=1), 1.0)
    stays = (np.abs(drift(np.tile(nominal, (len(samples), 1)), samples[:, :n_varied])) <= _AT_REST * sizes).all()
    if stays and not always:
        return None
    moved = np.eye(len(nominal))[[trim.signals.index(name) for name in trim.moved]]
    anchors = [_Anchor(trim.nominal_conditions, nominal)]
    solver = _newton(drift, trim, anchors, moved, sizes)

    def free(held: Collection[str]) -> np.ndarray:
        return np.array([name not in held for name in trim.signals], dtype=np.float64)

    def solvable(held: Collection[str], solver: Traced = solver) -> bool:
        return bool(solver(samples, np.tile(free(held), (len(samples), 1)))[:, -1].all())

    # Where an equilibrium moves far or steeply, the way from the nominal one is lost. A wider search then finds it.
    way = np.vstack([anchors[0].conditions + fraction * (samples - anchors[0].conditions) for fraction in _ON_THE_WAY])
    while required and len(anchors) < _MOST_ANCHORS:
        lost = way[~_found(trim.plant, solver(way, np.tile(free(required), (len(way), 1))))]
        if not len(lost) or (anchor := _searched(trim, drift, lost[0], required)) is None:
            break
        anchors.append(anchor)
        solver = _newton(drift, trim, anchors, moved, sizes)

    # A load can make the whole target impossible to hold, above all the origin.
    held = {*required, *wanted}
    if not solvable(held):
        held = set(required)
        for name in wanted:
            held = held | {name} if solvable(held | {name}) else held

    # Where it could rest anywhere along some directions, as with a spare input, it does not move along those.
    idle = scipy.linalg.null_space(np.vstack([jacobian / sizes[:, None], np.diag(1 - free(held))]), _INDEPENDENT).T
    if len(idle):
        pinned = trace(lambda z, p: (drift(z, p), idle @ ((z - nominal) / trim.scale)), len(nominal), n_varied)
        pinned_solver = _newton(pinned, trim, anchors, moved, np.r_[sizes, np.ones(len(idle))])
        if solvable(held, pinned_solver):
            drift = pinned
            solver = pinned_solver

    def solve(conditions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        result = solver(conditions, free(held))
        return np.where(result[-1], result[:-1], nominal), result[-1:]

    return EquilibriumMap(nominal, trace(solve, samples.shape[1]), free(held) != 0, drift)


def _found(plant: Plant, results: np.ndarray) -> np.ndarray:
    """Which of a solver's results are at rest within the limits."""
    x = results[:, : plant.n_states]
    u = results[:, -1 - plant.n_inputs : -1]
    return np.asarray((results[:, -1] != 0) & plant.admits(x, u))


def _searched(trim: Trim, drift: Traced, conditions: np.ndarray, held: Collection[str]) -> _Anchor | None:
    """Of the equilibria that many starts find for one case, the nearest to the nominal one."""
    params, targets = np.split(conditions, [len(trim.varied)])
    values = dict(zip(trim.signals, trim.nominal, strict=True)) | dict(zip(trim.moved, targets, strict=True))
    limits = {**dict.fromkeys(trim.signals, (-np.inf, np.inf)), **trim.plant.states, **trim.plant.inputs}
    in_this_case = trace(lambda point: drift(point, params), len(limits))
    try:
        points = solve_equilibria(in_this_case, limits, {name: values[name] for name in held}, trim.guess)
    except InputError:
        return None
    return _Anchor(
        conditions, min(points, key=lambda point: float(np.linalg.norm((point - trim.nominal) / trim.scale)))
    )


def _nearest(anchors: Sequence[_Anchor], conditions: ca.SX) -> tuple[ca.SX, ca.SX]:
    """That anchor's conditions and signals. Each cause is measured against how far the anchors lie apart in it."""
    spread = np.ptp([anchor.conditions for anchor in anchors], axis=0)
    weights = np.divide(1.0, spread, out=np.zeros(len(spread)), where=spread > 0)
    distances = [ca.sumsqr((conditions - anchor.conditions) * weights) for anchor in anchors]
    least = distances[0]
    chosen = ca.SX(np.concatenate(anchors[0]))
    for anchor, distance in zip(anchors[1:], distances[1:], strict=True):
        chosen = ca.if_else(distance < least, ca.SX(np.concatenate(anchor)), chosen)
        least = ca.fmin(least, distance)
    return chosen[: len(spread)], chosen[len(spread) :]


def _newton(drift: Traced, trim: Trim, anchors: Sequence[_Anchor], moved: np.ndarray, sizes: np.ndarray) -> Traced:
    """`(parameters, targets, 1 for each signal that may move) -> signals, 1 if at rest`, by the shortest Newton steps.

    It is traced, because an env draws its cases inside the compiled rollout. `moved` picks the targets' signals.
    """
    n_varied = len(anchors[0].conditions) - len(moved)
    start = trim.nominal
    scale = trim.scale
    picks = ca.sparsify(ca.DM(moved.T))
    z = ca.SX.sym("z", len(start))
    p = ca.SX.sym("p", n_varied)
    free = ca.SX.sym("free", len(start))
    targets = ca.SX.sym("targets", len(moved))
    residual = drift.differentiable(ca.vertcat(z, p)) / sizes
    jacobian = ca.jacobian(residual, z) @ ca.diag(free * scale)
    gram = Elimination(jacobian @ jacobian.T + _RIDGE * ca.SX.eye(len(sizes)))
    step = ca.Function("step", [z, p, free], [z - scale * (jacobian.T @ gram.solve(residual))])
    conditions, point = _nearest(anchors, ca.vertcat(p, targets))
    first_params, first_targets = ca.vertsplit(conditions, [0, n_varied, n_varied + len(moved)])
    if len(anchors) > 1:  # an anchor may have let a signal move that is to stay on its target
        point = ca.if_else(free, point, ca.SX(start))
    for fraction in map(float, [*np.arange(1, _STRIDES + 1) / _STRIDES, *[1.0] * _FINAL_STEPS]):
        if len(moved):
            point = point * (1 - moved.sum(axis=0)) + picks @ (fraction * targets + (1 - fraction) * first_targets)
        point = step(point, first_params + fraction * (p - first_params), free)
    converged = ca.sumsqr(ca.substitute(residual, z, point)) < _AT_REST**2
    return Traced.of(ca.vertcat(p, targets, free), ca.vertcat(point, converged))
