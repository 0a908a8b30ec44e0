"""Closed-loop runs and measures that use none of the package's tracing."""

import numpy as np
from scipy.integrate import solve_ivp


def plain_run(plant, controller, start, steps, **params):
    """A simulation that uses none of the tracing: the user's function, a textbook integrator and `controller(x)`."""

    def f(x, u):
        return np.array(plant.dynamics(x, u, **{**plant.params, **params}), dtype=float)

    controller.reset()
    xs = [np.array(start, dtype=float)]
    us = []
    h = plant.dt
    for _ in range(steps):
        x = xs[-1]
        us.append(u := controller(x))
        k1 = f(x, u)
        if plant.method == "rk4":
            k2 = f(x + h / 2 * k1, u)
            k3 = f(x + h / 2 * k2, u)
            k1 = (k1 + 2 * k2 + 2 * k3 + f(x + h * k3, u)) / 6
        xs.append(x + h * k1)
    return np.array(xs), np.array(us)


def true_run(f, controller, start, dt, steps, points=1):
    """f(x, u) under SciPy's LSODA, with `controller(x)` held over each sample. Gives `points` states a sample."""
    controller.reset()
    xs = [np.array(start, dtype=float)]
    for _ in range(steps):
        u = controller(xs[-1])
        times = np.linspace(0, dt, points + 1)[1:]
        solution = solve_ivp(lambda _, x, u=u: f(x, u), (0, dt), xs[-1], "LSODA", times, rtol=1e-10, atol=1e-13)
        xs += list(solution.y.T)
    return np.array(xs)


def settling_time(errors, band, dt):
    outside = np.flatnonzero(np.abs(errors) > band)
    return 0.0 if not len(outside) else np.inf if outside[-1] == len(errors) - 1 else (outside[-1] + 1) * dt
