"""The lag y' = gain u + load - y under a PI, and its runs as worked out with NumPy alone."""

import numpy as np

from gym_lyapunov import PID, Plant, Task
from gym_lyapunov.analysis.scoring.responses import response

DT = 0.1
KP = 1.5
KI = 2.0
PEAK = {"peak": {"peak": "y", "good": 0.1, "bad": 9}}


def lag_plant(outputs=None, limits=None, **actuator):
    return Plant(
        lambda x, u, gain, load: gain * u + load - x,
        dt=DT,
        params={"gain": 1.0, "load": 0.0, **({"lag": 0.2} if actuator.get("delay") == "lag" else {})},
        states={"y": (-9, 9)},
        inputs={"u": {"limits": (-8, 8), **actuator}},
        outputs=outputs,
        limits=limits or {},
    )


def lag_task(scenario, objectives=PEAK, plant=None, **fields):
    given = {"horizon": 12, "target": {"y": 0}, "scenarios": {"it": scenario}, "objectives": objectives}
    return Task(plant or lag_plant(), **{**given, **fields})


def pi(task, kp=KP, ki=KI):
    """Without feedforward, so that `by_hand` is its whole law."""
    interface = task.frame
    slopes = interface.feedforward.slopes.copy()
    slopes[:, -1] = 0
    feedforward = interface.feedforward.model_copy(update={"slopes": slopes})
    loop = {"state": next(iter(task.target)), "input": next(iter(task.plant.inputs)), "kp": kp, "ki": ki}
    return PID(**{**interface, "feedforward": feedforward}, loops=[loop])


def typical_run(task, controller=None):
    return response(task, controller or pi(task), task.case_set.typical_case("it"), task.steps)


def by_hand(targets=0.0, loads=0.0, gain=1.0, origin=0.0, steps=120):
    """From steady operation at `origin`. Gives y at each sample, and u in each step."""
    decay = np.exp(-DT)
    y = [origin]
    u = []
    integral = origin / gain
    for target, load in zip(*(np.broadcast_to(each, steps) for each in (targets, loads)), strict=True):
        u.append(KP * (target - y[-1]) + integral)
        integral += KI * DT * (target - y[-1])
        y.append(decay * y[-1] + (1 - decay) * (gain * u[-1] + load))
    return np.array(y), np.array(u)


def closed_loop():
    """The matrices A and B of (y, integral), with the load as the input."""
    decay = np.exp(-DT)
    return np.array([[decay - (1 - decay) * KP, 1 - decay], [-KI * DT, 1]]), np.array([1 - decay, 0])
