"""The region of a loop with an integrator is large, and every start in it does converge."""

import numpy as np
import pytest

from gym_lyapunov import PID, Loop, Plant, Task, certify, simulate


@pytest.mark.slow
def test_most_of_the_true_region_is_proved_and_nothing_else():
    plant = Plant(
        lambda x, u: [x[1], -0.3 * x[1] - x[0] + 0.25 * x[0] ** 3 + u[0]],
        dt=0.05,
        states={"x": (-3, 3), "v": (-4, 4)},
        inputs={"u": (-1.5, 1.5)},
    )
    objectives = {"fast": {"settle": "x", "band": 0.01, "good": 5, "bad": 30}}
    task = Task(plant, horizon=40, start={"x": (-0.1, 0.1)}, objectives=objectives)
    pid = PID(**task.frame, loops=[Loop(state="x", input="u", rate="v", kp=3, ki=1, kd=2.5)])
    starts = np.random.default_rng(0).uniform([-3, -4], [3, 4], (1500, 2))
    runs = simulate(task, pid, starts)
    converges = runs.within_limits & (np.abs(runs.x[:, -1, 0]) < 0.01)
    proved = certify(task, pid, budget=3).contains(starts)
    assert converges[proved].all()
    assert proved.sum() > 0.8 * converges.sum()
