"""A neural state-space model, as `fit` writes it into a spec."""

import numpy as np

from gym_lyapunov.symbolic import Value, Vector


def dynamics(
    x: Vector,
    u: Vector,
    gain: Value,
    speed: Value,
    center: Vector,
    scale: Vector,
    linear: Vector,
    hidden: Vector,
    output: Vector,
) -> Vector:
    """A linear model plus a network with one hidden layer, on z = (the scaled states, the scaled inputs, 1).

    Args:
        x: The outputs, and then the hidden states.
        u: The inputs.
        gain: A factor on the scaled inputs.
        speed: A factor on all rates, per second.
        center: The value of each state and input that is scaled to 0.
        scale: The change of each that is scaled to 1.
        linear: The matrix from z to the scaled rates.
        hidden: The matrix from z to the hidden units.
        output: The matrix from those to the scaled rates.

    Returns:
        dx/dt per second.
    """
    n = len(x)
    scaled = (np.concatenate([x, u]) - center) / scale
    z = np.concatenate([scaled[:n], gain * scaled[n:], [1.0]])
    return np.asarray(speed * scale[:n] * (linear @ z + output @ np.tanh(hidden @ z)))
