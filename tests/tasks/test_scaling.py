"""The scales of a task's signals."""

import numpy as np
import pytest
from support.simple_plants import double_integrator

from gym_lyapunov import InputError, Task


def test_scales_follow_the_units():
    def scaled(k):
        plant = double_integrator(limit=k)
        plant = type(plant)(plant.dynamics, dt=0.05, states=dict.fromkeys("xv", (-np.inf, np.inf)), inputs=plant.inputs)
        return Task(
            plant,
            horizon=10,
            start={"x": k},
            objectives={"fast": {"settle": "x", "band": 0.05 * k, "good": 1, "bad": 8}},
        ).scaling

    np.testing.assert_allclose(scaled(1e4).x, 1e4 * scaled(1).x, rtol=1e-6)
    with pytest.raises(InputError, match="objectives: Field required"):
        Task(double_integrator(), horizon=1)
