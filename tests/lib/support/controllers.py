"""Controllers with given gains, one of each kind, and a tuning that is cut short."""

import itertools
from unittest import mock

import numpy as np
import pytest

from gym_lyapunov import OperatingPoint, load_task
from gym_lyapunov.controllers import LQR, PID, ActionMap, Features, Layer, Loop, Network, Supervisory, frame
from gym_lyapunov.controllers.network import Normaliser
from gym_lyapunov.envs import crane_subcontrollers
from gym_lyapunov.plants.crane import crane
from gym_lyapunov.synthesis.optimizer import evolution

PD_LOOPS = (Loop(state="x", input="u", kp=2, kd=2, rate="v"),)


def pi(task, kp=2.0, ki=3.0):
    """From the first input to the first target or, if there is none, the first state."""
    signal = next(iter(task.target or task.plant.states))
    name = next(iter(task.plant.inputs))
    return PID(**task.frame, loops=(Loop(state=signal, input=name, kp=kp, ki=ki),))


def gain_controller(plant, gain):
    rest = OperatingPoint(np.zeros(plant.n_states), np.zeros(plant.n_inputs))
    return LQR(**frame(plant, rest), gain=gain)


def network(plant, *layers, **fields):
    stack = tuple(Layer(weight=weight, bias=bias, activation=activation) for weight, bias, activation in layers)
    own = {} if "rest_state" in fields else frame(plant)
    return Network(**{**own, "features": Features.raw(plant.n_states), "layers": stack, **fields})


def briefly(tune, task):
    with mock.patch.multiple(evolution, _FEWEST_GENERATIONS=6, _MOST_GENERATIONS=6):
        return tune(task).controller


def every_kind():
    plant = crane()
    rng = np.random.default_rng(0)
    loops = (
        Loop(state="x", input="force", kp=2, ki=0.5, kd=3, filter=0.02),
        Loop(state="theta", rate="theta_dot", input="force", kp=4, kd=1),
    )
    pid = PID(**frame(plant), loops=loops)
    experts = crane_subcontrollers(plant)

    def layers(*sizes, kind):
        return [
            (rng.normal(size=(b, a)) / 2, rng.normal(size=b) / 9, kind if b > 1 else "none")
            for a, b in itertools.pairwise(sizes)
        ]

    timed = Features.raw(4, load_task("crane-tight").changed(horizon=2).scorecard)
    return {
        "pid": pid,
        "lqr": LQR.design(plant, np.ones(4), 1),
        "fuzzy": experts[0],
        "supervisory": Supervisory.over(
            [experts[0], pid], rng.uniform(0.1, 1, (3, 3, 2)), {"x": (-1, 1), "theta": (-0.7, 0.7)}
        ),
        "network": network(
            plant, *layers(4, 16, 8, 1, kind="tanh"), normaliser=Normaliser(mean=[0.1] * 4, std=[0.3] * 4, clip=5)
        ),
        "correction": network(plant, *layers(4, 8, 1, kind="relu"), action_map=ActionMap(mode="correct", parts=(pid,))),
        "timed": network(
            plant,
            *layers(7, 8, 1, kind="tanh"),
            features=timed,
            hold=3,
            action_map=ActionMap(mode="blend", parts=experts),
        ),
    }


KINDS = every_kind()
each_kind = pytest.mark.parametrize("kind", KINDS)
STATES = (np.random.default_rng(0).normal(size=(1000, 4)) * np.geomspace(1e-3, 20, 1000)[:, None]).astype(np.float32)
np.random.default_rng(1).shuffle(STATES)


def outputs(controller, states):
    controller.reset()
    return np.array([controller(state) for state in states])
