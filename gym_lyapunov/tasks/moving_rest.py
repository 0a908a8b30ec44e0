"""How far the rest point moves with the parameters, so that each case is measured about its own."""

from collections.abc import Collection, Sequence

import casadi as ca
import numpy as np

from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.symbolic import Traced, trace
from gym_lyapunov.symbolic.elimination import Elimination

_STRIDES, _FINAL_STEPS = 8, 5  # Newton steps on the way from the nominal parameters, and then at the case's own
_RIDGE = 1e-12  # keeps the steps finite where equations repeat or are empty
_AT_REST = 1e-8  # the scaled drift that counts as none


def rest_shift(
    plant: Plant,
    rest: Rest,
    scale: np.ndarray,
    names: Sequence[str],
    samples: np.ndarray,
    targeted: Collection[str],
    measured: Collection[str],
) -> Traced | None:
    """`the named parameters -> (x, u) at rest, less the nominal rest`, or None if it never moves.

    A signal that is both `targeted` and `measured` stays. A case that cannot rest at all keeps the nominal point.

    Args:
        scale: A size for each state and input.
        samples: Rows of parameter values that stand for all cases.
    """
    signals, nominal = [*plant.states, *plant.inputs], np.concatenate(rest)
    if not names:
        return None
    drift, nominal_params = plant.drift(names), np.array([plant.params[name] for name in names], dtype=np.float64)
    sizes = np.abs(np.nan_to_num(drift.jacobian(nominal, nominal_params, columns=len(nominal))) * scale).max(axis=1)
    sizes = np.where(sizes > 0, sizes, 1.0)
    if (np.abs(drift(np.tile(nominal, (len(samples), 1)), samples)) <= _AT_REST * sizes).all():
        return None
    solver = _newton(drift, nominal, nominal_params, scale, sizes)

    def solvable(held: np.ndarray) -> bool:
        return bool(solver(samples, np.tile(~held, (len(samples), 1)))[:, -1].all())

    # A load can make the whole target impossible to hold, above all the origin. The measured states then come first.
    held = np.array([name in targeted for name in signals])
    if not solvable(held):
        wanted = sorted(np.flatnonzero(held), key=lambda place: signals[place] not in measured)
        held = np.array([name in targeted and name in measured for name in signals])
        for place in wanted:
            with_this = held | (np.arange(len(signals)) == place)
            held = with_this if solvable(with_this) else held

    def shift(params: np.ndarray) -> np.ndarray:
        *point, converged = solver(params, 1.0 * ~held)
        return np.where(converged, np.array(point) - nominal, 0.0)

    return trace(shift, len(names))


def _newton(drift: Traced, start: np.ndarray, nominal: np.ndarray, scale: np.ndarray, sizes: np.ndarray) -> Traced:
    """`(parameters, 1 for each entry that may move) -> (x, u), 1 if it is at rest`, by the shortest Newton steps.

    It is traced, because an env draws its parameters inside the compiled rollout.
    """
    z, p, free = ca.SX.sym("z", len(start)), ca.SX.sym("p", len(nominal)), ca.SX.sym("free", len(start))
    residual = drift.differentiable(ca.vertcat(z, p)) / sizes
    jacobian = ca.jacobian(residual, z) @ ca.diag(free * scale)
    gram = Elimination(jacobian @ jacobian.T + _RIDGE * ca.SX.eye(len(sizes)))
    step = ca.Function("step", [z, p, free], [z - scale * (jacobian.T @ gram.solve(residual))])
    point = ca.SX(start)
    for share in [*np.arange(1, _STRIDES + 1) / _STRIDES, *[1.0] * _FINAL_STEPS]:
        point = step(point, nominal + float(share) * (p - nominal), free)
    converged = ca.sumsqr(ca.substitute(residual, z, point)) < _AT_REST**2
    return Traced.of(ca.vertcat(p, free), ca.vertcat(point, converged))
