"""The core: an ellipsoid around the equilibrium on which the loop is a contraction.

If every Jacobian on the ellipsoid has a norm of at most rho < 1, and the centre moves by at most (1 - rho) times
the radius, the ellipsoid maps into itself. By Banach's theorem every run in it converges to one fixed point.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from gym_lyapunov.symbolic import Tape
from gym_lyapunov.verify.certificate import Ellipsoid
from gym_lyapunov.verify.forms import SMOOTH, UNDEFINED, Forms, evaluate, make_forms
from gym_lyapunov.verify.loop import ClosedLoop

MARGIN = 1 + 1e-9
"""Covers the rounding of matrix products and norms, and the error of the inverse, which `_metrics` checks."""
_MOST_ORTHANTS = 2**8
_KEPT_RADIUS = 0.999  # leaves room for the rounding in a certificate's own test of a start


class Core(NamedTuple):
    """The states with |transform (x - centre)| <= radius. `inverse` is the transform's, to within rounding."""

    centre: np.ndarray
    transform: np.ndarray
    inverse: np.ndarray
    radius: float
    rate: float
    error: np.ndarray  # how far each entry of the true fixed point can be from the centre

    @property
    def extent(self) -> np.ndarray:
        """The half-widths of a box around the ellipsoid."""
        return np.asarray(self.radius * np.linalg.norm(self.inverse, axis=1) * MARGIN)


def find_core(loop: ClosedLoop) -> Core | None:
    """The largest core found over a few metrics, each from a Lyapunov equation of the linearised loop."""
    if loop.radius >= 1:
        return None
    for aligned in (False, True):
        found = [core for metric in _metrics(loop) if (core := _largest(loop, *metric, aligned))]
        if found:
            return max(
                found,
                key=lambda core: loop.size * np.log(core.radius) - np.linalg.slogdet(core.transform * loop.scale)[1],
            )
    return None


def resting_inputs(loop: ClosedLoop, core: Core) -> np.ndarray:
    """The rows (low, high) of the inputs at the true fixed point."""
    forms = _over_box(loop.sample.tape, core.centre, core.error)
    return np.asarray(forms.ranges[loop.sample.tape.outputs[loop.size + 2 * loop.n :]].T)


def starts_in_core(loop: ClosedLoop, core: Core) -> Ellipsoid | None:
    """Plant states from which the loop, with its first memory, starts inside the core.

    The first memory is enclosed by an affine function of the start, and what that may miss is taken off the radius.
    """
    n, tape = loop.n, loop.begin.tape
    centre, extent = core.centre[:n], core.extent[:n]
    forms = _over_box(tape, core.centre, np.r_[extent, np.zeros(loop.size - n)])
    if (forms.status[tape.outputs] == UNDEFINED).any():
        return None
    first = forms.centres[tape.outputs].mean(axis=1)
    missed = np.ptp(forms.centres[tape.outputs], axis=1) + forms.radii[tape.outputs].sum(axis=1)
    radius = _KEPT_RADIUS * core.radius - np.linalg.norm(np.abs(core.transform) @ missed)
    if not radius > 0:
        return None
    transform = core.transform / radius
    slopes = forms.middles[tape.outputs, :n] / extent
    return Ellipsoid(centre=centre, matrix=transform @ slopes, offset=transform @ (first - core.centre))


def _over_box(tape: Tape, centre: np.ndarray, extent: np.ndarray) -> Forms:
    forms = make_forms(tape.n_registers, len(centre), len(centre))
    evaluate(tape, forms, centre, np.diag(extent), np.outer([-np.inf, np.inf], np.ones(len(centre))))
    return forms


def _metrics(loop: ClosedLoop) -> list[tuple[np.ndarray, np.ndarray]]:
    metrics, eye = [], np.eye(loop.size)
    for share in (0.15, 0.5, 1.0):
        try:
            cost = solve_discrete_lyapunov(loop.linear.T / (loop.radius + share * (1 - loop.radius)), eye)
            upper = np.linalg.cholesky((cost + cost.T) / 2).T
        except np.linalg.LinAlgError:
            continue
        transform, inverse = upper / loop.scale, loop.scale[:, None] * np.linalg.inv(upper)
        rounding = loop.size * 2.0**-52 * np.abs(transform) @ np.abs(inverse)
        if np.linalg.norm(np.abs(transform @ inverse - eye) + rounding) < (MARGIN - 1) / 10:
            metrics.append((transform, inverse))
    return metrics


def _largest(loop: ClosedLoop, transform: np.ndarray, inverse: np.ndarray, aligned: bool) -> Core | None:
    centre, reach = loop.equilibrium, np.linalg.norm(inverse, axis=1)
    room = np.minimum(centre - loop.limits[0], loop.limits[1] - centre)
    largest = (np.minimum(0.99 * room, 2 * loop.scale) / reach).min()
    if largest <= 0 or (aligned and 2**loop.size > _MOST_ORTHANTS):
        return None
    moved = _displacement(loop, transform)
    for radius in largest * 0.7 ** np.arange(60):
        trial = Core(centre, transform, inverse, float(radius), 1.0, reach)
        rate = _rate(loop, trial, aligned)
        if rate < 1 and moved * MARGIN <= (1 - rate) * radius:
            return trial._replace(rate=rate, error=moved / (1 - rate) * reach * MARGIN**2)
    return None


def _displacement(loop: ClosedLoop, transform: np.ndarray) -> float:
    """A bound on how far one step moves the centre, in the metric."""
    tape, centre = loop.step.tape, loop.equilibrium
    forms = make_forms(tape.n_registers, 1, 1)
    evaluate(tape, forms, centre, np.zeros((loop.size, 1)), np.array([centre, centre]))
    if (forms.status[tape.outputs] != SMOOTH).any():
        return np.inf
    return float(
        np.linalg.norm(np.abs(transform) @ np.abs(forms.ranges[tape.outputs] - centre[:, None]).max(axis=1)) * MARGIN
    )


def _rate(loop: ClosedLoop, core: Core, aligned: bool) -> float:
    """A bound on the Jacobian's norm over a cover of the ellipsoid.

    The cover is one box along the ellipsoid's own axes or, if `aligned`, the orthants of its bounding box. Those
    keep apart the linear pieces that meet at the centre of a fuzzy rule table. The bound is infinite if a step from
    the cover may exceed a limit, between the samples too.
    """
    tape, centre, rate = loop.sample.tape, core.centre, 0.0
    following, lowest, highest, _ = np.split(tape.outputs, loop.size + loop.n * np.arange(3))
    extent = core.extent + np.abs(centre) * 2.0**-50
    cover = [(centre, core.inverse * core.radius * MARGIN, np.array([centre - extent, centre + extent]))]
    if aligned:
        corners = (centre + extent * signs for signs in itertools.product([-1.0, 1.0], repeat=loop.size))
        cover = [
            ((centre + corner) / 2, np.diag(0.51 * extent), np.sort([centre, corner], axis=0)) for corner in corners
        ]
    forms = make_forms(tape.n_registers, 2 * loop.size, loop.size)
    for middle, span, bounds in cover:
        evaluate(tape, forms, middle, np.hstack([span, core.inverse]), bounds)
        if (forms.status[following] != SMOOTH).any() or (forms.status[tape.outputs] == UNDEFINED).any():
            return np.inf
        least, most = loop.limits[:, : loop.n]
        if (forms.ranges[lowest, 0] < least).any() or (forms.ranges[highest, 1] > most).any():
            return np.inf
        slopes, radii = (part[following, loop.size :] for part in (forms.middles, forms.radii))
        spread = np.abs(core.transform) @ (radii + loop.size * 2.0**-52 * np.abs(slopes))
        rate = max(rate, (np.linalg.norm(core.transform @ slopes, 2) + np.linalg.norm(spread, 2)) * MARGIN)
        if rate >= 1:
            break
    return float(rate)
