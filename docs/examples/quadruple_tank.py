"""Johansson's quadruple tank (2000), at its minimum-phase setting. Levels are in cm and pump inputs in volts."""

import numpy as np


def dynamics(x, u, split1, split2):
    """Each pump feeds its own lower tank and, through the rest of its split, the upper tank on the other side."""
    areas, holes = np.array([28, 32, 28, 32]), np.array([0.071, 0.057, 0.071, 0.057])
    out = holes * np.sqrt(2 * 981 * x)
    left, right = 3.33 * u[0], 3.35 * u[1]
    inflow = np.array([out[2] + split1 * left, out[3] + split2 * right, (1 - split2) * right, (1 - split1) * left])
    return (inflow - out) / areas
