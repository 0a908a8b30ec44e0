"""How the rest point moves with the parameters and the targets, so that each case is measured about its own."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np
import scipy

from gym_lyapunov.loop.agenda import Agenda, RestMap
from gym_lyapunov.symbolic import Traced, trace
from gym_lyapunov.symbolic.elimination import Elimination

_STRIDES, _FINAL_STEPS = 8, 5  # Newton steps on the way from the nominal case, and then at the case's own
_RIDGE = 1e-12  # keeps the steps finite where equations repeat or are empty
_INDEPENDENT = 1e-9  # the least singular value that counts, against the largest
_AT_REST = 1e-8  # the scaled drift that counts as none


class Signals(NamedTuple):
    """The states, the outputs and the inputs."""

    names: Sequence[str]
    outputs: Sequence[str]
    nominal: np.ndarray
    scale: np.ndarray


def rest_map(
    agenda: Agenda, signals: Signals, samples: np.ndarray, required: Collection[str], wanted: Sequence[str]
) -> RestMap | None:
    """None if the rest point never moves. A case that cannot rest at all keeps the nominal point.

    Args:
        samples: Rows of (varied parameters, moved targets) that stand for all cases.
        required: The signals that stay on their targets.
        wanted: Those that do so too where the plant allows it, the most wanted first.
    """
    nominal, n_varied = signals.nominal, len(agenda.varied)
    if not (agenda.varied or agenda.scenarios):
        return None
    drift, nominal_params = agenda.plant.drift(agenda.varied, signals.outputs), agenda.nominal(agenda.varied)
    slopes = np.nan_to_num(drift.jacobian(nominal, nominal_params, columns=len(nominal))) * signals.scale
    sizes = np.where(slopes.any(axis=1), np.abs(slopes).max(axis=1), 1.0)
    stays = (np.abs(drift(np.tile(nominal, (len(samples), 1)), samples[:, :n_varied])) <= _AT_REST * sizes).all()
    if stays and not agenda.scenarios:
        return None
    moved = np.eye(len(nominal))[[signals.names.index(name) for name in agenda.moved]]
    solver = _newton(drift, signals, nominal_params, moved, sizes)

    def free(held: Collection[str]) -> np.ndarray:
        return np.array([name not in held for name in signals.names], dtype=np.float64)

    def solvable(held: Collection[str], solver: Traced = solver) -> bool:
        return bool(solver(samples, np.tile(free(held), (len(samples), 1)))[:, -1].all())

    # A load can make the whole target impossible to hold, above all the origin.
    held = {*required, *wanted}
    if not solvable(held):
        held = set(required)
        for name in wanted:
            held = held | {name} if solvable(held | {name}) else held

    # Where it could rest anywhere along some directions, as with a spare input, it does not move along those.
    idle = scipy.linalg.null_space(np.vstack([slopes / sizes[:, None], np.diag(1 - free(held))]), _INDEPENDENT).T
    if len(idle):
        pinned = trace(lambda z, p: (drift(z, p), idle @ ((z - nominal) / signals.scale)), len(nominal), n_varied)
        pinned_solver = _newton(pinned, signals, nominal_params, moved, np.r_[sizes, np.ones(len(idle))])
        if solvable(held, pinned_solver):
            drift, solver = pinned, pinned_solver

    def solve(causes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        result = solver(causes, free(held))
        return np.where(result[-1], result[:-1], nominal), result[-1:]

    return RestMap(nominal, trace(solve, samples.shape[1]), free(held) != 0, drift)


def _newton(drift: Traced, signals: Signals, nominal: np.ndarray, moved: np.ndarray, sizes: np.ndarray) -> Traced:
    """`(parameters, targets, 1 for each signal that may move) -> signals, 1 if at rest`, by the shortest Newton steps.

    It is traced, because an env draws its cases inside the compiled rollout. `moved` picks the targets' signals.
    """
    start, scale, picks = signals.nominal, signals.scale, ca.sparsify(ca.DM(moved.T))
    z, p, free = ca.SX.sym("z", len(start)), ca.SX.sym("p", len(nominal)), ca.SX.sym("free", len(start))
    targets = ca.SX.sym("targets", len(moved))
    residual = drift.differentiable(ca.vertcat(z, p)) / sizes
    jacobian = ca.jacobian(residual, z) @ ca.diag(free * scale)
    gram = Elimination(jacobian @ jacobian.T + _RIDGE * ca.SX.eye(len(sizes)))
    step = ca.Function("step", [z, p, free], [z - scale * (jacobian.T @ gram.solve(residual))])
    point = ca.SX(start)
    for share in map(float, [*np.arange(1, _STRIDES + 1) / _STRIDES, *[1.0] * _FINAL_STEPS]):
        if len(moved):
            point = point * (1 - moved.sum(axis=0)) + picks @ (share * targets + (1 - share) * (moved @ start))
        point = step(point, nominal + share * (p - nominal), free)
    converged = ca.sumsqr(ca.substitute(residual, z, point)) < _AT_REST**2
    return Traced.of(ca.vertcat(p, targets, free), ca.vertcat(point, converged))
