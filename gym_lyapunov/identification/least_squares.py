"""Fitting a model's unknowns by least squares on its simulated outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.identification.model import FittedModel
from gym_lyapunov.identification.records import Record
from gym_lyapunov.symbolic import HUGE

_RIDGE = 1e-12  # of the diagonal, so that the normal equations have a Cholesky factor
_CONVERGED = 0.05  # a gain in the sum of squares, as a multiple of its mean term, which is far from significant
_SMALLEST_STEP = 1e-7  # in scales
_USUAL_EVALUATIONS = 40


class Residuals(NamedTuple):
    """Those of one record, in standard deviations of each output. They are 0 where nothing was measured.

    Attributes:
        values: The prediction minus the data, of shape (rows, outputs).
        jacobian: By the scaled free unknowns that the record depends on, of shape (rows, outputs, those).
        columns: The places of those among all the free ones.
        measured: Where the values count, in their shape.
    """

    values: np.ndarray
    jacobian: np.ndarray
    columns: np.ndarray
    measured: np.ndarray


class NormalEquations(NamedTuple):
    """J'J, J'r and r'r, for some residuals r with the Jacobian J."""

    matrix: np.ndarray
    gradient: np.ndarray
    cost: float


def compared(estimate: FittedModel, record: Record, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compare a prediction with a record. Beyond the level at which a sensor has saturated, any prediction is right.

    Args:
        estimate: Its model says which outputs are predicted.
        record: The record.
        predicted: Of shape (rows, those outputs).

    Returns:
        The scaled residuals, and the weight by which each follows its prediction.
    """
    outputs = estimate.model.outputs
    y = record.y[:, outputs]
    low, high = record.saturation[:, outputs]
    is_hidden = np.isnan(y) | ((y >= high) & (predicted > high)) | ((y <= low) & (predicted < low))
    weights = ~is_hidden / estimate.model.experiment.output_scales[outputs]
    return weights * np.where(is_hidden, 0.0, predicted - y), weights


@np.errstate(all="ignore")
def cost_of(estimate: FittedModel) -> float:
    """Add up the squares of an estimate's scaled residuals. The sum is infinite if its simulation fails."""
    total = sum(np.square(compared(estimate, each, estimate.predict(each))[0]).sum() for each in estimate.records)
    return float(total) if total < HUGE else np.inf


def error_of(estimate: FittedModel) -> float:
    """Give the root mean square of an estimate's scaled residuals."""
    return float(np.sqrt(cost_of(estimate) / sum(map(len, estimate.records)) / len(estimate.model.outputs)))


@np.errstate(all="ignore")
def linearised(estimate: FittedModel, free: np.ndarray, coordinates: np.ndarray | None = None) -> list[Residuals]:
    """Linearise the residuals of each record.

    Args:
        estimate: The estimate.
        free: Which of its unknowns to differentiate by.
        coordinates: Where to do so, by default at its own.

    Returns:
        The residuals of each record.
    """
    coordinates = estimate.coordinates if coordinates is None else coordinates
    scales = estimate.scales
    column_of = np.cumsum(free) - 1
    found = []
    for record in estimate.records:
        places = estimate.places(record)
        own_free = places[free[places]]
        predicted, jacobian = estimate.model.differentiate(coordinates[places], record, np.flatnonzero(free[places]))
        values, weights = compared(estimate, record, predicted)
        jacobian = jacobian * weights[..., None]
        jacobian *= scales[own_free]
        found.append(Residuals(values, jacobian, column_of[own_free], ~np.isnan(record.y[:, estimate.model.outputs])))
    return found


@np.errstate(all="ignore")
def normal_equations(
    residuals: Sequence[Residuals], size: int, rows: Sequence[np.ndarray] | None = None
) -> NormalEquations:
    """Add up the normal equations of some records.

    Args:
        residuals: Those of each record.
        size: The number of free unknowns.
        rows: Which rows of each record count, as booleans. By default all do.

    Returns:
        The sums.
    """
    matrix = np.zeros((size, size))
    gradient = np.zeros(size)
    cost = 0.0
    for number, own in enumerate(residuals):
        kept = slice(None) if rows is None else rows[number]
        values = own.values[kept].ravel()
        jacobian = own.jacobian[kept].reshape(len(values), len(own.columns))
        matrix[np.ix_(own.columns, own.columns)] += jacobian.T @ jacobian
        gradient[own.columns] += values @ jacobian
        cost += values @ values
    return NormalEquations(matrix, gradient, float(cost))


def summed(parts: Sequence[NormalEquations]) -> NormalEquations:
    """Add up the normal equations of separate rows."""
    matrices, gradients, costs = zip(*parts, strict=True)
    return NormalEquations(np.sum(matrices, axis=0), np.sum(gradients, axis=0), sum(costs))


def priors_of(estimate: FittedModel, free: np.ndarray) -> np.ndarray:
    """Collect the `prior` of each free unknown."""
    return np.array([each.prior for each in estimate.unknowns.values()])[free]


def solved(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve normal equations that may be singular."""
    return np.asarray(np.linalg.solve(_regular(matrix), right))


def fitted(
    estimate: FittedModel,
    free: np.ndarray | None = None,
    evaluations: int = _USUAL_EVALUATIONS,
    rows: Sequence[np.ndarray] | None = None,
) -> FittedModel:
    """Minimise the sum of squares, by SciPy's trust-region method within the bounds.

    Args:
        estimate: Where to start.
        free: Which unknowns may move, beyond not being fixed. By default all may.
        evaluations: The most simulations of each record.
        rows: Which rows of each record count, as booleans. By default all do.

    Returns:
        The better estimate, or the same if it cannot be simulated.
    """
    moving = estimate.is_free if free is None else estimate.is_free & free
    size = int(moving.sum())
    if not size:
        return estimate
    start = estimate.coordinates
    table = np.array([(each.first, each.scale, each.low, each.high) for each in estimate.unknowns.values()])
    first, scales, low, high = table[moving].T
    priors = priors_of(estimate, moving)
    factors: dict[bytes, np.ndarray] = {}

    def moved(step: np.ndarray) -> np.ndarray:
        coordinates = start.copy()
        coordinates[moving] += scales * step
        return coordinates

    def factor(step: np.ndarray) -> np.ndarray:
        """[J r] with as few rows as give the same normal equations, so that a long log costs SciPy no more."""
        if step.tobytes() not in factors:
            coordinates = moved(step)
            matrix, gradient, cost = normal_equations(linearised(estimate, moving, coordinates), size, rows)
            pull = priors * (coordinates[moving] - first) / scales
            equations = NormalEquations(matrix + np.diag(priors**2), gradient + priors * pull, cost + pull @ pull)
            factors[step.tobytes()] = _square_root(equations)
        return factors[step.tobytes()]

    no_step = np.zeros(size)
    if not np.isfinite(factor(no_step)).all():
        return estimate
    # SciPy moves a start off its bound, and takes the size of that move for its first trust region.
    bounds = np.array([low - start[moving], high - start[moving]]) / scales + [[-_SMALLEST_STEP], [_SMALLEST_STEP]]
    result = scipy.optimize.least_squares(
        lambda step: factor(step)[:, -1],
        no_step,
        lambda step: factor(step)[:, :-1].copy(),
        tuple(bounds),
        ftol=_CONVERGED / sum(map(len, estimate.records)),
        xtol=_SMALLEST_STEP,
        max_nfev=evaluations,
    )
    return estimate.at(moved(result.x))


def _regular(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix + np.diag(_RIDGE * (np.diag(matrix) + _RIDGE)))


def _square_root(equations: NormalEquations) -> np.ndarray:
    """Infinite where the simulation has failed, so that SciPy takes a shorter step."""
    matrix, gradient, cost = equations
    size = len(gradient)
    root = np.zeros((size + 1, size + 1))
    if not cost + np.trace(matrix) < HUGE**2:
        return root + np.inf
    lower = np.linalg.cholesky(_regular(matrix))
    root[:size, :size] = lower.T
    root[:size, size] = scipy.linalg.solve_triangular(lower, gradient, lower=True, check_finite=False)
    root[size, size] = np.sqrt(np.maximum(cost - root[:size, size] @ root[:size, size], 0.0))
    return root
