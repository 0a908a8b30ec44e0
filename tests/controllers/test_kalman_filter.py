"""A user's own controller holds a `KalmanFilter`, and acts as the textbook's filter does."""

from typing import Literal

import control
import numpy as np
import pytest
from support.exported import InC, needs_c

from gym_lyapunov import Plant, load_controller, simulate
from gym_lyapunov.controllers import Controller, KalmanFilter, frame

POLE = 0.9
EFFECT = 0.5
PLANT = Plant(lambda x, u: POLE * x + EFFECT * u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs={"u": (-3, 3)})

# The filter's model has the state, and a constant disturbance at the input.
A = np.array([[POLE, EFFECT], [0, 1]])
B = np.array([[EFFECT], [0]])
C = np.array([[1.0, 0]])
GAIN = np.linalg.solve(A, control.dlqe(A, np.eye(2), C, 0.1 * np.eye(2), 1)[0])  # dlqe gives the predictor's


class SoftFeedback(Controller):
    kind: Literal["soft_feedback"] = "soft_feedback"
    estimator: KalmanFilter

    def _initial(self, reading):
        steady = self.steady(reading)
        return self.estimator.initial(steady, reading - steady.y, self.rest_input)

    def _law(self, reading, memory):
        steady = self.steady(reading)
        estimate = self.estimator.correct(steady, memory, reading - steady.y)
        u = self.limit(steady.u + estimate.disturbance_input - np.tanh(estimate.errors))
        return u, self.estimator.advance(steady, estimate, u)


def soft_feedback():
    estimator = KalmanFilter(
        delays=(0,),
        largest_moves=[0],
        a=[A],
        b=[B],
        c=[C],
        gain=[GAIN],
        start=[C.T],
        take_over=[[[1, 0], [(1 - POLE) / EFFECT, -1]]],
        holding=[[[0], [-1]]],
        ahead=[[[1]]],
        pending=np.zeros((1, 1, 0)),
    )
    return SoftFeedback(**frame(PLANT), estimator=estimator)


def by_hand(start, bias, steps):
    """The states and the inputs under a bias at the plant's input."""
    states = [start]
    inputs = []
    estimate = np.array([start, 0])
    for _ in range(steps):
        estimate = estimate + GAIN @ (states[-1] - C @ estimate)
        inputs.append(-estimate[1] - np.tanh(estimate[0]))
        estimate = A @ estimate + B[:, 0] * inputs[-1]
        states.append(POLE * states[-1] + EFFECT * (inputs[-1] + bias))
    return states, inputs


def test_it_runs_as_a_filter_written_by_hand_and_removes_the_offset_of_a_bias():
    states, _ = by_hand(2.0, 0.4, 80)
    run = simulate(PLANT, soft_feedback(), [2.0], 80, bias=0.4)
    np.testing.assert_allclose(run["x"], states, atol=1e-12)
    assert abs(run["x"][-1]) < 1e-6


@needs_c
def test_its_file_and_its_c_keep_the_filter():
    states, inputs = by_hand(2.0, 0.4, 20)
    soft_feedback().save("soft.json")
    stored = load_controller("soft.json")
    assert type(stored) is SoftFeedback
    for law in (stored, InC(stored)):
        law.reset()
        assert [law([state])[0] for state in states[:-1]] == pytest.approx(inputs, abs=1e-12)
