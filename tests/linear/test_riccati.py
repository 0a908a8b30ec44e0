"""The Riccati solver against python-control."""

import control
import numpy as np

from gym_lyapunov import linearize
from gym_lyapunov.linear.riccati import riccati_gains
from gym_lyapunov.plants.crane import crane


def test_a_stack_of_riccati_equations_against_python_control():
    model = linearize(crane())
    a = model.A
    b = model.B
    q = 10 ** np.random.default_rng(0).uniform(-4, 4, (20, 4, 1)) * np.eye(4)
    expected = [control.dlqr(a, b, each, 2)[0] for each in q]
    np.testing.assert_allclose(riccati_gains(a, b, q, np.full((20, 1, 1), 2.0)), expected, rtol=1e-6, atol=1e-8)
