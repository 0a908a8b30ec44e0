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
from gym_lyapunov.verify.certificate import Ellipsoid
from gym_lyapunov.verify.claims import nominal_tolerance
from gym_lyapunov.verify.forms import SMOOTH, UNDEFINED, Forms, evaluate, make_forms
from gym_lyapunov.verify.intervals import EPSILON
from gym_lyapunov.verify.loop import NominalLoop

MARGIN = 1 + 1e-9
"""Covers the rounding of matrix products and norms, and the error of the inverse, which `_metrics` checks."""
TIMED = "The controller counts time or holds its actions. Train on the state alone, or prove it to the horizon."
_MOST_ORTHANTS = 2**8
_DECAY_SHARES = (0.15, 0.5, 1.0)  # each metric is made for a rate this far on the way from the loop's own to 1
_MOST_OF_THE_ROOM, _MOST_SCALES = 0.99, 2  # the first radius that is tried keeps the limits, and is of a useful size
_SHRINKING = 0.7 ** np.arange(60)  # the radii that are tried, as shares of the first
_HALF_WITH_OVERLAP = 0.51  # so that rounding leaves no gap between orthants
_KEPT_RADIUS = 0.999  # leaves room for the rounding in a certificate's own test of a start


class TerminalSet(NamedTuple):
    """The states with |transform (x - centre)| <= radius. `inverse` is the transform's, to within rounding."""

    centre: np.ndarray
    transform: np.ndarray
    inverse: np.ndarray
    radius: float
    rate: float
    least_radius: float  # of an ellipsoid that still maps into itself, and so holds the true fixed point

    @property
    def extent(self) -> np.ndarray:
        """The half-widths of a box around the ellipsoid."""
        return np.asarray(self.radius * np.linalg.norm(self.inverse, axis=1) * MARGIN)


class ObstacleError(Exception):
    """No terminal set can be found. The message says why, and what to try."""


def require_stable(loop: NominalLoop) -> None:
    if loop.radius >= 1 and loop.fixed_point is None:
        raise ObstacleError("No equilibrium was found near the target. Check the controller's rest input.")
    if loop.radius >= 1:
        raise ObstacleError(
            f"The loop is not stable at rest (spectral radius {loop.radius:.6g}). Retune the controller."
        )


def terminal_set(loop: NominalLoop) -> TerminalSet:
    """One in which the loop also rests within its bands."""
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
    distances = distance_from_rest(loop, terminal)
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
    """The range of each signal's error, in any step from the ellipsoid of this radius. Its shape is (signals, 2)."""
    tape = loop.sample.tape
    forms = make_forms(tape.n_registers, loop.size, loop.size)
    evaluate(
        tape,
        forms,
        terminal.centre,
        terminal.inverse * radius * MARGIN,
        unbounded(loop.size),
    )
    return np.array(forms.ranges[loop.outputs.split(tape.outputs).errors])


def distance_from_rest(loop: NominalLoop, terminal: TerminalSet) -> np.ndarray:
    """A bound on the size of each signal's error at the true fixed point."""
    return np.asarray(np.abs(errors_within(loop, terminal, terminal.least_radius)).max(axis=1))


def starts_within(loop: NominalLoop, terminal: TerminalSet) -> Ellipsoid | None:
    """Plant states from which the loop, with its first memory, starts inside the terminal set.

    The first memory is enclosed by an affine function of the start, and what that may miss is taken off the radius.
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
    slopes = forms.middles[tape.outputs, :n] / extent
    return Ellipsoid(centre=centre, matrix=transform @ slopes, offset=transform @ (first - terminal.centre))


def _over_box(tape: Tape, centre: np.ndarray, extent: np.ndarray) -> Forms:
    forms = make_forms(tape.n_registers, len(centre), len(centre))
    evaluate(tape, forms, centre, np.diag(extent), unbounded(len(centre)))
    return forms


def lyapunov_factor(linear: np.ndarray, radius: float, share: float) -> np.ndarray:
    """U, such that |U x| shrinks by a rate this `share` of the way from the spectral `radius` to 1."""
    cost = scipy.linalg.solve_discrete_lyapunov(linear.T / (radius + share * (1 - radius)), np.eye(len(linear)))
    return np.linalg.cholesky((cost + cost.T) / 2).T


def _metrics(loop: NominalLoop) -> list[tuple[np.ndarray, np.ndarray]]:
    metrics = []
    eye = np.eye(loop.size)
    for share in _DECAY_SHARES:
        try:
            upper = lyapunov_factor(loop.linear, loop.radius, share)
        except np.linalg.LinAlgError:
            continue
        transform = upper / loop.scale
        inverse = loop.scale[:, None] * np.linalg.inv(upper)
        rounding = loop.size * EPSILON * np.abs(transform) @ np.abs(inverse)
        if np.linalg.norm(np.abs(transform @ inverse - eye) + rounding) < (MARGIN - 1) / 10:
            metrics.append((transform, inverse))
    return metrics


def _largest(loop: NominalLoop, transform: np.ndarray, inverse: np.ndarray, aligned: bool) -> TerminalSet | None:
    centre = loop.equilibrium
    reach = np.linalg.norm(inverse, axis=1)
    room = np.minimum(centre - loop.limits[0], loop.limits[1] - centre)
    largest = (np.minimum(_MOST_OF_THE_ROOM * room, _MOST_SCALES * loop.scale) / reach).min()
    if largest <= 0 or (aligned and 2**loop.size > _MOST_ORTHANTS):
        return None
    moved = _displacement(loop, transform)
    for radius in largest * _SHRINKING:
        trial = TerminalSet(centre, transform, inverse, float(radius), 1.0, 0.0)
        rate = _rate(loop, trial, aligned)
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
    return float(
        np.linalg.norm(np.abs(transform) @ np.abs(forms.ranges[tape.outputs] - centre[:, None]).max(axis=1)) * MARGIN
    )


def _rate(loop: NominalLoop, terminal: TerminalSet, aligned: bool) -> float:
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
        least, most = loop.limits[:, : loop.n]
        if (forms.ranges[lowest, 0] < least).any() or (forms.ranges[highest, 1] > most).any():
            return np.inf
        slopes, radii = (part[following, loop.size :] for part in (forms.middles, forms.radii))
        spread = np.abs(terminal.transform) @ (radii + loop.size * EPSILON * np.abs(slopes))
        rate = max(rate, (np.linalg.norm(terminal.transform @ slopes, 2) + np.linalg.norm(spread, 2)) * MARGIN)
        if rate >= 1:
            break
    return float(rate)
