"""The range of each parameter: how sure the fit is of it, and how much it differs between runs."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.identification.least_squares import NormalEquations, linearised, normal_equations, solved, summed
from gym_lyapunov.identification.model import DELAY_SCALE, FittedModel, Role, Unknown
from gym_lyapunov.identification.validation import STIFFNESS, CrossValidation

_NEW_RUN = 3.4  # standard deviations between runs: the 90% prediction interval from three, which also serves for two
_N_PARTS = 3  # of a single log
_LEAST_DELAY_FRACTION = 0.2  # the range takes the place of the margins' delay error, and so must be no smaller
_LEAST_DELAY_SAMPLES = 0.5
_CONFOUNDED = 0.99  # a correlation


class ParameterRange(NamedTuple):
    """A parameter with its range.

    Attributes:
        value: The estimate.
        low: The lower end.
        high: The upper end.
        by_part: Its value in each log or, if there is only one, in each third of that.
        is_identifiable: Whether the test could tell it. If not, its range is cut off.
        is_confounded: Whether it is not, because another unknown can take its place in the data.
        effect: How far the outputs move over its range, for ranking.
        is_a_delay: Whether it is a dead time.
    """

    value: float
    low: float
    high: float
    by_part: tuple[float, ...]
    is_identifiable: bool
    is_confounded: bool
    effect: float
    is_a_delay: bool


def ranges_of(validation: CrossValidation) -> dict[str, ParameterRange]:
    """Find the range of each parameter and dead time.

    It covers the confidence interval, and the spread between the logs or else between the thirds of the only one.

    Args:
        validation: A cross-validated estimate.

    Returns:
        The ranges by name.
    """
    estimate = validation.estimate
    unknowns = estimate.free_unknowns
    whole = summed(validation.by_log).matrix
    parts = validation.by_log if len(validation.by_log) > 1 else _thirds(estimate)
    shifts = np.array([-solved(each.matrix + STIFFNESS * whole, each.gradient) for each in parts])
    spread = np.abs(shifts).max(axis=0)
    if len(validation.by_log) > 1:
        spread = np.maximum(spread, _NEW_RUN * shifts.std(axis=0, ddof=1))
    covariance = solved(whole, np.eye(len(whole)))
    deviations = np.sqrt(np.abs(np.diag(covariance)))
    correlations = np.abs(covariance / np.outer(deviations, deviations) - np.eye(len(whole)))
    correlations *= [each.role in (Role.PARAMETER, Role.DELAY) for each in unknowns]

    found = {}
    for place, (unknown, coordinate) in enumerate(zip(unknowns, estimate.coordinates[estimate.is_free], strict=True)):
        if unknown.role not in (Role.PARAMETER, Role.DELAY):
            continue
        most = unknown.widest(coordinate)
        uncertainty = unknown.scale * validation.half_widths[place]
        least = _least_half_width(unknown, coordinate)
        half_width = min(max(uncertainty, unknown.scale * spread[place], least), most)
        ends = _values(unknown, coordinate + np.array([-half_width, half_width]))
        if uncertainty > most and unknown.prior:  # nothing then speaks against the user's own guess
            ends += _values(unknown, np.array([unknown.first]))
        is_confounded = uncertainty > most and correlations[place].max() > _CONFOUNDED
        found[unknown.name] = ParameterRange(
            value=float(unknown.value(coordinate)),
            low=min(ends),
            high=max(ends),
            by_part=_values(unknown, coordinate + (unknown.scale * shifts[:, place]).clip(-2 * most, 2 * most)),
            is_identifiable=bool(max(uncertainty, unknown.scale * np.abs(shifts[:, place]).max()) <= most),
            is_confounded=bool(is_confounded),
            effect=half_width / unknown.scale * math.sqrt(whole[place, place]),
            is_a_delay=unknown.role is Role.DELAY,
        )
    return found


def _thirds(estimate: FittedModel) -> list[NormalEquations]:
    residuals = linearised(estimate, estimate.is_free)
    ends = np.cumsum([len(record) for record in estimate.records])
    numbers = np.arange(ends[-1]) * _N_PARTS // ends[-1]
    size = int(estimate.is_free.sum())
    return [normal_equations(residuals, size, np.split(numbers == part, ends[:-1])) for part in range(_N_PARTS)]


def _values(unknown: Unknown, coordinates: np.ndarray) -> tuple[float, ...]:
    least = 0.0 if unknown.role is Role.DELAY else -np.inf
    return tuple(np.maximum(unknown.value(coordinates), least).tolist())


def _least_half_width(unknown: Unknown, coordinate: float) -> float:
    if unknown.sign:
        return -math.log1p(-unknown.repeatability)
    if unknown.role is Role.DELAY:
        return max(_LEAST_DELAY_FRACTION * coordinate, _LEAST_DELAY_SAMPLES * unknown.scale / DELAY_SCALE)
    return unknown.repeatability * abs(coordinate)
