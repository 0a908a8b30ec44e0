"""`simulate` with perturbations."""

import numpy as np
import pytest
from support.simple_plants import double_integrator

from gym_lyapunov import simulate
from gym_lyapunov.controllers import LQR, frame


def test_delay_and_noise():
    plant = double_integrator(limit=100)
    late = simulate(plant, LQR.design(plant, [1, 1], 1), [1, 0], 1, delay=2)
    np.testing.assert_allclose(np.diff(late["v"]) / 0.05, [0, 0, *late["u"][:-2]], atol=1e-12)
    noisy = simulate(plant, LQR(**frame(plant), gain=[[1, 0]]), [0, 0], 100, noise=[0.01, 0])
    noise = -noisy["u"] - noisy["x"][:-1]
    assert np.abs(noise).max() <= 0.01
    assert noise.std() == pytest.approx(0.01 / 3**0.5, rel=0.05)
