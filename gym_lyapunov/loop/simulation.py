"""Recording a closed loop's runs."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, count, finite_array, located, number
from gym_lyapunov.loop.closed import ClosedLoop
from gym_lyapunov.loop.process import Disturbance, Process
from gym_lyapunov.loop.trajectory import Trajectory
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.integrators import Exact
from gym_lyapunov.symbolic import Layout, Vector, array, trace
from gym_lyapunov.symbolic.repetition import record

MAX_DELAY = 1000


class Timed(Protocol):
    """A plant with a horizon, such as a `Task`."""

    @property
    def plant(self) -> Plant: ...

    @property
    def horizon(self) -> float: ...


class _Recorded(NamedTuple):
    x: Vector
    u: Vector
    applied: Vector
    inside: Vector


def simulate(
    plant: Plant | Timed,
    controller: Controller,
    start: ArrayLike,
    horizon: float | None = None,
    *,
    bias: ArrayLike = 0.0,
    noise: ArrayLike = 0.0,
    delay: int = 0,
    seed: int = 0,
) -> Trajectory:
    """Run a controller for `horizon` seconds from one start, or from each row of several.

    `plant` is a `Plant`, or a `Task`, which also gives the default horizon. The keywords are a `Disturbance`'s.
    The run goes on past a state limit; `within_limits` tells.
    """
    if not isinstance(plant, Plant):
        horizon = plant.horizon if horizon is None else horizon
        plant = plant.plant
    if not isinstance(controller, Controller):
        raise InputError("simulate needs a controller. Use load_controller for a file and to_controller for a model.")
    controller.require_fit(plant)
    several = np.array(start, dtype=object).shape[:-1][:1]
    starts = finite_array("the start", start, (*several, plant.n_states)).reshape(-1, plant.n_states)
    steps = round(number("horizon", horizon, plant.dt) / plant.dt)
    disturbance = Disturbance(
        bias=_one_for_each("bias", bias, plant.n_inputs),
        noise=_one_for_each("noise", noise, plant.n_states),
        delay=count("delay", delay, 0, MAX_DELAY),
        seed=seed,
    )
    if plant.sampling is None:
        plant = plant.sampled_for(starts, rest_input=controller.rest_input, steps=steps)
    rest = np.concatenate([controller.rest_state, controller.rest_input])
    while True:
        runs = run_loop(ClosedLoop(Process(plant, disturbance=disturbance), controller), starts, steps, rest)
        visited = runs.points()[np.logical_and.accumulate(runs.inside, axis=1)[:, 1:]]
        nothing_to_refine = plant.fixed_integrator is not None or isinstance(plant.integrator, Exact)
        if nothing_to_refine or not len(visited) or plant.is_accurate_along(visited):
            return runs if several else runs.run(0)
        with located("the run differs from SciPy's solution"):
            plant = plant.refined_along(visited)


def run_loop(loop: ClosedLoop, cases: np.ndarray, steps: int, rest: np.ndarray) -> Trajectory:
    """The run from each row of `cases`."""
    process, plant = loop.process, loop.process.plant
    recorded = Layout(_Recorded, x=plant.n_states, u=plant.n_inputs, applied=plant.n_inputs, inside=1)

    def step(state: Vector) -> tuple[Vector, ...]:
        following, sample = loop.step(state)
        return following, *_Recorded(sample.x, sample.u, sample.applied, array([process.keeps_limits(sample)]))

    states = trace(loop.initial, process.case_size)(cases)
    history = recorded.split(record(trace(step, loop.layout.size), states, steps, recorded.size))
    starts = loop.true_state(states)
    x = np.concatenate([starts[:, None], history.x], axis=1)
    inside = np.column_stack([plant.inside(starts), history.inside[..., 0] != 0])
    return Trajectory(plant, x, history.u, history.applied, inside, rest)


def _one_for_each(name: str, value: ArrayLike, size: int) -> np.ndarray:
    return finite_array(name, value if np.ndim(value) else [value] * size, (size,))
