"""Forward-mode derivatives of a run match those in closed form."""

import numpy as np

from gym_lyapunov.symbolic import array, trace
from gym_lyapunov.symbolic.tangent import Tangent


def test_the_derivatives_of_a_geometric_series():
    step = trace(lambda point: array([point[1] * point[0], point[0]]), 2)
    values, jacobian = Tangent(step, 1)(np.array([3.0, 0.9]), 30, np.array([1, 0]))
    k = np.arange(30)
    np.testing.assert_allclose(values[:, 0], 3 * 0.9**k)
    np.testing.assert_allclose(jacobian[:, 0], np.column_stack([3 * k * 0.9 ** (k - 1.0), 0.9**k]))
