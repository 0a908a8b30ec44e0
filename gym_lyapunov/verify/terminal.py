"""The terminal set: an ellipsoid around the equilibrium on which the loop is a contraction.

If every Jacobian on the ellipsoid has a norm of at most rho < 1, and the centre moves by at most (1 - rho) times
the radius, the ellipsoid maps into itself. By Banach's theorem every run in it converges to one fixed point.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.arrays import unbounded
from gym_lyapunov.controllers import Network
from gym_lyapunov.symbolic import Tape
from gym_lyapunov.verify.claims import nominal_tolerance
from gym_lyapunov.verify.forms import SMOOTH, UNDEFINED, MeanValueForms, evaluate, make_forms
from gym_lyapunov.verify.intervals import EPSILON
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.proved_sets import Ellipsoid

MARGIN = 1 + 1e-9
"""Covers the rounding of matrix products and norms, and the error of the inverse, which `_metrics` checks."""
TIMED = "The controller counts time or holds its actions. Train on the state alone, or prove it to the horizon."
_MOST_ORTHANTS = 2**8  # boxes in a cover of the ellipsoid
_DECAY_FRACTIONS = (0.15, 0.5, 1.0)  # each metric is made for a rate this far from the spectral radius towards 1
_MOST_OF_THE_CLEARANCE = 0.99  # the first ellipsoid that is tried extends at most this fraction of the way to a limit
_MOST_SCALES = 2  # and at most this many times each state's scale
_SHRINKING = 0.7 ** np.arange(60)  # the radii that are tried, as fractions of the first
_HALF_WITH_OVERLAP = 0.51  # so that rounding leaves no gap between orthants
_KEPT_RADIUS = 0.999  # leaves room for the rounding in a certificate's own test of a start


class TerminalSet(NamedTuple):
    """An invariant ellipsoid `|transform @ (x - centre)| <= radius` on which the nominal loop is a contraction.

    Attributes:
        centre: The computed equilibrium, of shape (n,).
        transform: The weighting matrix, of shape (n, n).
        inverse: Its inverse, to within rounding.
        radius: The radius in that norm.
        rate: An upper bound on the contraction factor of one step.
        least_radius: The radius of the smallest ellipsoid that is known to be invariant, and so to contain the true
            fixed point.
    """

    centre: np.ndarray
    transform: np.ndarray
    inverse: np.ndarray
    radius: float
    rate: float
    least_radius: float

    @property
    def extent(self) -> np.ndarray:
        """The half-widths of a box around the ellipsoid."""
        return np.asarray(self.radius * np.linalg.norm(self.inverse, axis=1) * MARGIN)


class ObstacleError(Exception):
    """Something rules out a proof before any flowpipe is computed. The message says what."""


def require_stable(loop: NominalLoop) -> None:
    """Check that the linearised loop is stable.

    Args:
        loop: The nominal loop.

    Raises:
        ObstacleError: If its spectral radius is 1 or more.
    """
    if loop.radius >= 1 and loop.fixed_point is None:
        raise ObstacleError("No equilibrium was found near the target. Check the controller's rest input.")
    if loop.radius >= 1:
        raise ObstacleError(
            f"The loop is not stable at rest (spectral radius {loop.radius:.6g}). Retune the controller."
        )


def terminal_set(loop: NominalLoop) -> TerminalSet:
    """Find a terminal set whose fixed point lies within the settle bands.

    Args:
        loop: The nominal loop.

    Returns:
        The largest set that was found.

    Raises:
        ObstacleError: If the controller depends on time, no contraction is found, or the equilibrium is unstable,
            not strictly within the state limits, or outside a band.
    """
    if isinstance(loop.controller, Network) and loop.controller.timed:
        raise ObstacleError(TIMED)
    require_stable(loop)
    if (loop.equilibrium <= loop.limits[0]).any() or (loop.equilibrium >= loop.limits[1]).any():
        raise ObstacleError(
            "The loop rests on a state limit, or beyond it. Leave room between the target and the limits."
        )
    terminal = _largest_of_all(loop)
    if terminal is None:
        raise ObstacleError("No contraction was found at rest. Smooth any jump there (sign, where), or add damping.")
    distances = steady_state_errors(loop, terminal)
    for name, distance, tolerance in zip(loop.task.signals, distances, nominal_tolerance(loop.task), strict=True):
        if not distance <= tolerance:
            error = loop.task.unit(name).text(distance)
            raise ObstacleError(f"The loop rests with {name} {error} off, outside its band. Add integral action.")
    return terminal


def _largest_of_all(loop: NominalLoop) -> TerminalSet | None:
    """The largest found over a few metrics, each from a Lyapunov equation of the linearised loop."""

    def log_volume(terminal: TerminalSet) -> float:
        return float(loop.size * np.log(terminal.radius) - np.linalg.slogdet(terminal.transform * loop.scale)[1])

    for aligned in (False, True):
        attempts = [_largest(loop, transform, inverse, aligned) for transform, inverse in _metrics(loop)]
        found = [terminal for terminal in attempts if terminal is not None]
        if found:
            return max(found, key=log_volume)
    return None


def errors_within(loop: NominalLoop, terminal: TerminalSet, radius: float) -> np.ndarray:
    """Enclose the signals' errors over one step from an ellipsoid.

    Args:
        loop: The nominal loop.
        terminal: Gives the ellipsoid's centre and shape.
        radius: The ellipsoid's radius.

    Returns:
        The range of each signal's error, of shape (signals, 2).
    """
    tape = loop.sample.tape
    forms = make_forms(tape.n_registers, loop.size, loop.size)
    evaluate(tape, forms, terminal.centre, terminal.inverse * radius * MARGIN, unbounded(loop.size))
    return np.array(forms.ranges[loop.outputs.split(tape.outputs).errors])


def steady_state_errors(loop: NominalLoop, terminal: TerminalSet) -> np.ndarray:
    """Bound the signals' errors at the true fixed point.

    Args:
        loop: The nominal loop.
        terminal: Its terminal set.

    Returns:
        An upper bound on the absolute error of each signal, in its own units.
    """
    return np.asarray(np.abs(errors_within(loop, terminal, terminal.least_radius)).max(axis=1))


def starts_within(loop: NominalLoop, terminal: TerminalSet) -> Ellipsoid | None:
    """Find plant states from which the loop starts inside the terminal set.

    The controller's initial memory is enclosed by an affine function of the plant's state, and the error of that
    function is subtracted from the radius.

    Args:
        loop: The nominal loop.
        terminal: Its terminal set.

    Returns:
        An ellipsoid of such states, or None if none can be shown.
    """
    n = loop.n
    tape = loop.begin.tape
    centre = terminal.centre[:n]
    extent = terminal.extent[:n]
    forms = _over_box(tape, terminal.centre, np.r_[extent, np.zeros(loop.size - n)])
    if (forms.status[tape.outputs] == UNDEFINED).any():
        return None
    first = forms.centres[tape.outputs].mean(axis=1)
    missed = np.ptp(forms.centres[tape.outputs], axis=1) + forms.radii[tape.outputs].sum(axis=1)
    radius = _KEPT_RADIUS * terminal.radius - np.linalg.norm(np.abs(terminal.transform) @ missed)
    if not radius > 0:
        return None
    transform = terminal.transform / radius
    jacobian = forms.middles[tape.outputs, :n] / extent
    return Ellipsoid(centre=centre, matrix=transform @ jacobian, offset=transform @ (first - terminal.centre))


def _over_box(tape: Tape, centre: np.ndarray, extent: np.ndarray) -> MeanValueForms:
    forms = make_forms(tape.n_registers, len(centre), len(centre))
    evaluate(tape, forms, centre, np.diag(extent), unbounded(len(centre)))
    return forms


def lyapunov_factor(linear: np.ndarray, radius: float, fraction: float) -> np.ndarray:
    """Solve a discrete Lyapunov equation for a norm in which a stable linear loop contracts.

    Args:
        linear: The loop's matrix, of shape (n, n).
        radius: Its spectral radius, which is below 1.
        fraction: Sets the contraction rate to `radius + fraction * (1 - radius)`.

    Returns:
        The upper triangular U for which each step multiplies `|U @ x|` by at most that rate.
    """
    lyapunov_matrix = scipy.linalg.solve_discrete_lyapunov(
        linear.T / (radius + fraction * (1 - radius)), np.eye(len(linear))
    )
    return np.linalg.cholesky((lyapunov_matrix + lyapunov_matrix.T) / 2).T


def _metrics(loop: NominalLoop) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pairs (transform, inverse) to try. One whose inverse is too inexact for `MARGIN` is left out."""
    metrics = []
    eye = np.eye(loop.size)
    for fraction in _DECAY_FRACTIONS:
        try:
            upper = lyapunov_factor(loop.linear, loop.radius, fraction)
        except np.linalg.LinAlgError:
            continue
        transform = upper / loop.scale
        inverse = loop.scale[:, None] * np.linalg.inv(upper)
        rounding = loop.size * EPSILON * np.abs(transform) @ np.abs(inverse)
        if np.linalg.norm(np.abs(transform @ inverse - eye) + rounding) < (MARGIN - 1) / 10:
            metrics.append((transform, inverse))
    return metrics


def _largest(loop: NominalLoop, transform: np.ndarray, inverse: np.ndarray, aligned: bool) -> TerminalSet | None:
    """The largest terminal set in one metric, among a sequence of shrinking radii."""
    centre = loop.equilibrium
    half_widths = np.linalg.norm(inverse, axis=1)
    clearance = np.minimum(centre - loop.limits[0], loop.limits[1] - centre)
    largest = (np.minimum(_MOST_OF_THE_CLEARANCE * clearance, _MOST_SCALES * loop.scale) / half_widths).min()
    if largest <= 0 or (aligned and 2**loop.size > _MOST_ORTHANTS):
        return None
    moved = _displacement(loop, transform)
    for radius in largest * _SHRINKING:
        trial = TerminalSet(centre, transform, inverse, float(radius), 1.0, 0.0)
        rate = _contraction_rate(loop, trial, aligned)
        if rate < 1 and moved * MARGIN <= (1 - rate) * radius:
            return trial._replace(rate=rate, least_radius=moved / (1 - rate) * MARGIN**2)
    return None


def _displacement(loop: NominalLoop, transform: np.ndarray) -> float:
    """A bound on how far one step moves the centre, in the metric."""
    tape = loop.step.tape
    centre = loop.equilibrium
    forms = make_forms(tape.n_registers, 1, 1)
    evaluate(tape, forms, centre, np.zeros((loop.size, 1)), np.array([centre, centre]))
    if (forms.status[tape.outputs] != SMOOTH).any():
        return np.inf
    moves = np.abs(forms.ranges[tape.outputs] - centre[:, None]).max(axis=1)
    return float(np.linalg.norm(np.abs(transform) @ moves) * MARGIN)


def _contraction_rate(loop: NominalLoop, terminal: TerminalSet, aligned: bool) -> float:
    """A bound on the Jacobian's norm over a cover of the ellipsoid.

    The cover is one box along the ellipsoid's own axes or, if `aligned`, the orthants of its bounding box. Those
    keep apart the linear pieces that meet at the centre of a fuzzy rule table. The bound is infinite if a step from
    the cover may exceed a limit, between the samples too.
    """
    tape = loop.sample.tape
    centre = terminal.centre
    rate = 0.0
    following, lowest, highest, _ = loop.outputs.split(tape.outputs)
    extent = terminal.extent + np.abs(centre) * 4 * EPSILON
    cover = [(centre, terminal.inverse * terminal.radius * MARGIN, np.array([centre - extent, centre + extent]))]
    if aligned:
        corners = (centre + extent * signs for signs in itertools.product([-1.0, 1.0], repeat=loop.size))
        cover = [
            ((centre + corner) / 2, np.diag(_HALF_WITH_OVERLAP * extent), np.sort([centre, corner], axis=0))
            for corner in corners
        ]
    forms = make_forms(tape.n_registers, 2 * loop.size, loop.size)
    for middle, span, bounds in cover:
        evaluate(tape, forms, middle, np.hstack([span, terminal.inverse]), bounds)
        if (forms.status[following] != SMOOTH).any() or (forms.status[tape.outputs] == UNDEFINED).any():
            return np.inf
        least, most = loop.task.plant.signal_limits
        if (forms.ranges[lowest, 0] < least).any() or (forms.ranges[highest, 1] > most).any():
            return np.inf
        jacobian = forms.middles[following, loop.size :]
        radii = forms.radii[following, loop.size :]
        spread = np.abs(terminal.transform) @ (radii + loop.size * EPSILON * np.abs(jacobian))
        rate = max(rate, (np.linalg.norm(terminal.transform @ jacobian, 2) + np.linalg.norm(spread, 2)) * MARGIN)
        if rate >= 1:
            break
    return float(rate)
