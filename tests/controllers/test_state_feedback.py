"""LQR state feedback."""

import control
import numpy as np
import pytest
from support.controllers import KINDS
from support.simple_plants import SPRING_FIELDS, double_integrator

from gym_lyapunov import InputError, Plant, linearize
from gym_lyapunov.controllers import LQR
from gym_lyapunov.plants.crane import crane


def test_lqr_against_python_control_and_the_known_performance_bound():
    np.testing.assert_allclose(
        KINDS["lqr"].gain, control.dlqr(linearize(crane()).to_control(), np.eye(4), 1)[0], rtol=1e-7
    )
    np.testing.assert_allclose(KINDS["lqr"].gain, [[0.986, 1.825, 1.829, 0.993]], atol=1e-3)
    np.testing.assert_allclose(LQR.design(double_integrator(1e-4), np.eye(2), 1).gain, [[1, 3**0.5]], atol=1e-3)


def test_a_weight_of_zero_on_a_drifting_state_names_q():
    with pytest.raises(InputError, match=r"Q leaves a drifting .* Give p a weight"):
        LQR.design(Plant(lambda x, u: [x[1], u[0]], **SPRING_FIELDS), Q=[0, 1], R=1)
