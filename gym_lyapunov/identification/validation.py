"""Judging models on data that they were not fitted to, and choosing among them.

The rows are dealt out to ten folds, in blocks that are longer than the residuals' memory. A model always simulates the
whole of a record, so holding a fold out only means that its outputs do not count in the fit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.identification.least_squares import (
    NormalEquations,
    compared,
    cost_of,
    linearised,
    normal_equations,
    priors_of,
    solved,
    summed,
)
from gym_lyapunov.identification.model import FittedModel, Role

N_FOLDS = 10
STIFFNESS = 0.02
"""The fraction of all the information that holds an unknown in place, where some rows alone say nothing of it."""
_BATCHES = 30  # whose means tell the residuals' correlation time
_TIMES_PER_BLOCK = 4
_WHITE_BELOW = 1.5  # samples of correlation time
_STANDARD_ERRORS = 2  # by which a held-out error must be higher to count as worse
_ALWAYS_WORSE = 0.5  # of the best's sum of squares
_NEVER_WORSE = 0.01  # likewise
_CONFIDENCE = 3.25  # standard errors: Student's t for 99% on ten folds, so that several parameters hold together
_LEAST_NOISE = 0.002  # of an output's standard deviation, so that even exact data leave a confounded pair uncertain
_WORTH_BEING_UNSURE = 2.0  # the factor on the error by which a model must gain if the test cannot tell its parameters


class CrossValidation(NamedTuple):
    """An estimate, and how well it predicts held-out rows.

    Attributes:
        estimate: The estimate.
        squares: The sum of the squared scaled errors in each fold.
        n_terms: The number of terms in all the sums.
        half_widths: For each free unknown, the half-width of a confidence interval, in its scale. It is the larger of
            that for white residuals and that from the jackknife over the folds, which allows for coloured ones.
        by_log: The normal equations of each log.
    """

    estimate: FittedModel
    squares: np.ndarray
    n_terms: int
    half_widths: np.ndarray
    by_log: list[NormalEquations]

    @property
    def n_unidentifiable(self) -> int:
        """The number of its parameters that the test could not tell."""
        estimate = self.estimate
        triples = zip(estimate.free_unknowns, estimate.coordinates[estimate.is_free], self.half_widths, strict=True)
        return sum(
            each.role is Role.PARAMETER and each.scale * half_width > each.widest(at)
            for each, at, half_width in triples
        )

    @property
    def error(self) -> float:
        """The root mean square, in standard deviations of the outputs."""
        return float(np.sqrt(self.squares.sum() / self.n_terms))


def residuals_of(estimate: FittedModel) -> np.ndarray:
    """Lay the scaled residuals of all records end to end. The result has the shape (rows, outputs)."""
    return np.vstack([compared(estimate, record, estimate.predict(record))[0] for record in estimate.records])


def correlation_time(residuals: np.ndarray) -> float:
    """Estimate over how many samples residuals are alike, which is 1 for white noise, by the means of batches."""
    length = max(len(residuals) // _BATCHES, 1)
    means = residuals[: len(residuals) // length * length].reshape(-1, length, residuals.shape[1]).mean(axis=1)
    variance = np.square(residuals).mean(axis=0) + np.finfo(float).tiny
    by_batches = length * np.square(means).mean(axis=0) / variance
    next_sample = (residuals[1:] * residuals[:-1]).mean(axis=0) / variance  # an oscillation has batch means of 0
    return float(max(by_batches.max(), 1 + 2 * next_sample.max()))


def leaves_only_noise(estimate: FittedModel) -> bool:
    """Tell whether an estimate's residuals are white or negligible, so that no other model could do better."""
    residuals = residuals_of(estimate)
    return correlation_time(residuals) < _WHITE_BELOW or np.square(residuals).mean() < estimate.model.negligible**2


def folds_for(estimate: FittedModel) -> list[np.ndarray]:
    """Give each row of each record the number of its fold, in blocks that suit an estimate's residuals."""
    residuals = residuals_of(estimate)
    length = int(np.clip(_TIMES_PER_BLOCK * (correlation_time(residuals) - 1), 1, len(residuals) // (2 * N_FOLDS) + 1))
    numbers = np.arange(len(residuals)) // length % N_FOLDS
    return np.split(numbers, np.cumsum([len(record) for record in estimate.records])[:-1])


def cross_validate(estimate: FittedModel, folds: Sequence[np.ndarray]) -> CrossValidation:
    """Cross-validate an estimate. Each fold's fit is one step of Gauss and Newton from that to all the rows.

    Each log gets its own step. The ranges will cover how runs differ, so no model should gain by imitating that.

    Args:
        estimate: Fitted to all the rows.
        folds: From `folds_for`.

    Returns:
        Its held-out errors, which are infinite if it cannot be simulated.
    """
    free = estimate.is_free
    size = int(free.sum())
    residuals = linearised(estimate, free)
    count = sum(int(each.measured.sum()) for each in residuals)
    by_log_and_fold = []
    for log in dict.fromkeys(record.log for record in estimate.records):
        own = [place for place, record in enumerate(estimate.records) if record.log == log]
        rows = [[folds[place] == fold for place in own] for fold in range(N_FOLDS)]
        by_log_and_fold.append([normal_equations([residuals[place] for place in own], size, each) for each in rows])
    by_log = list(map(summed, by_log_and_fold))
    whole = summed(by_log)
    if not np.isfinite(whole.matrix).all():
        return CrossValidation(estimate, np.full(N_FOLDS, np.inf), count, np.full(size, np.inf), by_log)

    holding = STIFFNESS * whole.matrix + np.diag(priors_of(estimate, free) ** 2)
    squares = np.zeros(N_FOLDS)
    for of_the_log, parts in zip(by_log, by_log_and_fold, strict=True):
        pull = of_the_log.gradient - whole.gradient / len(by_log)
        for fold, (matrix, gradient, cost) in enumerate(parts):
            step = solved(of_the_log.matrix - matrix + holding, gradient - pull)
            squares[fold] += cost + 2 * gradient @ step + step @ matrix @ step

    by_fold = map(summed, zip(*by_log_and_fold, strict=True))
    steps = [solved((1 + STIFFNESS) * whole.matrix - each.matrix, each.gradient) for each in by_fold]
    noise = max(whole.cost / max(count - size, 1), _LEAST_NOISE**2)
    variances = np.maximum((N_FOLDS - 1) * np.var(steps, axis=0), noise * np.diag(solved(whole.matrix, np.eye(size))))
    return CrossValidation(estimate, squares, count, _CONFIDENCE * np.sqrt(variances), by_log)


def cross_validate_together(estimates: Sequence[FittedModel]) -> list[CrossValidation]:
    """Cross-validate estimates of the same outputs, on the folds of the one that fits best."""
    folds = folds_for(min(estimates, key=cost_of))
    return [cross_validate(each, folds) for each in estimates]


def simplest(candidates: Sequence[CrossValidation]) -> CrossValidation:
    """Choose the candidate with the fewest unknowns among those that predict about as well as any.

    One with more parameters that the test cannot tell counts only if it predicts far better than those with fewer.
    """
    negligible = candidates[0].estimate.model.negligible
    enough = _WORTH_BEING_UNSURE * max(min(each.error for each in candidates), negligible)
    fewest = min(each.n_unidentifiable for each in candidates if each.error <= enough)
    candidates = [each for each in candidates if each.n_unidentifiable <= fewest]
    best = min(candidates, key=lambda each: each.error)
    least = best.squares.sum()

    def is_as_good(candidate: CrossValidation) -> bool:
        if not np.isfinite(candidate.error):
            return candidate is best
        excess = candidate.squares - best.squares
        by_chance = min(_STANDARD_ERRORS * excess.std(ddof=1) * np.sqrt(N_FOLDS), _ALWAYS_WORSE * least)
        return bool(excess.sum() <= max(by_chance, _NEVER_WORSE * least, negligible**2 * best.n_terms))

    return min(filter(is_as_good, candidates), key=lambda each: (each.estimate.is_free.sum(), each.error))
