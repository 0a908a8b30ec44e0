"""The gradient of the loss on whole runs."""

import numpy as np
from support.vessel import controller_of, vessel_task

from gym_lyapunov import make_env
from gym_lyapunov.controllers import Layer
from gym_lyapunov.synthesis.runs import Draws
from gym_lyapunov.synthesis.trajectory_loss import TrajectoryLoss


def test_the_gradient_matches_finite_differences_through_delays_slew_and_an_estimator():
    task = vessel_task().changed(sensors={"pressure": {"delay": 0.14, "noise": 0.002}, "pump": {}, "flow": {}})
    model = make_env(task, base=controller_of("lqr"), gate=True, input_error=0.1).unwrapped.model
    layers = [
        Layer(weight=np.zeros((3, model.features.size)), bias=np.zeros(3), activation="tanh"),
        Layer(weight=np.zeros((1, 3)), bias=[0]),
    ]
    shortfall = TrajectoryLoss(model, layers)
    runs = Draws(model, 0)(0, 12, None)
    rng = np.random.default_rng(0)
    point, direction = rng.normal(size=(2, 3 * model.features.size + 7)) / 20
    above, below = (shortfall(runs, point + step * direction, 0.99).shortfall for step in (1e-7, -1e-7))
    slopes = shortfall(runs, point, 0.99).gradient @ direction
    assert np.abs(slopes).max() > 1
    np.testing.assert_allclose(slopes, (above - below) / 2e-7, rtol=1e-3, atol=1e-5)
