"""Stability and disk margins by python-control."""

import control
import numpy as np
import scipy


def held_and_delayed(a, b, dt, delays):
    """The sampled plant, with each input delayed by its own seconds (Astrom and Wittenmark's formulas)."""
    (n, m) = b.shape
    slots = int(max(delays) / dt) + 1

    def after(seconds):
        return scipy.linalg.expm(np.block([[a, b], [np.zeros((m, n + m))]]) * seconds)[:n]

    by_age = np.zeros((n, slots + 1, m))
    for place, delay in enumerate(delays):
        age = int(delay / dt)
        part = delay / dt % 1
        newer = after(dt * (1 - part))
        by_age[:, age, place] = newer[:, n + place]
        by_age[:, age + 1, place] = newer[:, :n] @ after(dt * part)[:, n + place]
    whole = np.eye(n + slots * m, k=-m)
    whole[: n + m] = 0
    whole[:n] = np.hstack([after(dt)[:, :n], by_age[:, 1:].reshape(n, -1)])
    return control.ss(whole, np.vstack([by_age[:, 0], np.eye(slots * m, m)]), np.eye(n, len(whole)), 0, dt)


def linearised(controller):
    """By central differences of its law, with the sign for negative feedback."""
    reading = controller.rest_reading
    n = len(controller.measured)
    memory = controller.take_over(reading, controller.rest_input)

    def law(change):
        u, following = controller.law(reading + np.r_[change[-n:], reading[n:] * 0], memory + change[:-n])
        return np.r_[following, -u]

    slopes = np.transpose([law(step) - law(-step) for step in 1e-6 * np.eye(len(memory) + n)]) / 2e-6
    k = len(memory)
    return control.ss(slopes[:k, :k], slopes[:k, k:], slopes[k:, :k], slopes[k:, k:], controller.dt)


def is_stable(controller, plant):
    return np.abs(control.feedback(linearised(controller) * plant, np.eye(plant.ninputs)).poles()).max() < 1


def disk_margin(controller, plant):
    """The least at any input, with the other loops closed."""
    loop = linearised(controller) * plant
    frequencies = np.geomspace(1e-3, np.pi / plant.dt * (1 - 1e-6), 400)
    others = [1 - own for own in np.eye(plant.ninputs)]
    each = [control.feedback(loop, np.diag(closed))[place, place] for place, closed in enumerate(others)]
    return min(control.disk_margins(one, frequencies)[1] for one in each)
