"""`simulate`: run a controller on a plant or a task, and record it."""

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, count, finite_array, located, number, require_known
from gym_lyapunov.loop import Recorder
from gym_lyapunov.loop.closed_loop import ClosedLoop
from gym_lyapunov.loop.process import LoopSetup, Perturbation, Process
from gym_lyapunov.loop.trajectory import Trajectory
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.integration.selection import can_be_refined
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoint, find_operating_point

MAX_DELAY = 1000


def simulate(
    plant: Plant | Task,
    controller: Controller,
    start: ArrayLike | None = None,
    horizon: float | None = None,
    *,
    scenario: str | None = None,
    bias: ArrayLike = 0.0,
    noise: ArrayLike = 0.0,
    delay: int = 0,
    seed: int = 0,
) -> Trajectory:
    """Run a controller for `horizon` seconds: from one start, from each row of several, or through a `scenario`.

    `plant` is a `Plant`, or a `Task`, which also gives its sensors and the default horizon. The parameters are nominal,
    and a scenario takes the middle of its ranges. The other keywords are a `Perturbation`'s, and `seed` picks the
    sensors' noise too. The run goes on past a state limit; `within_limits` tells.
    """
    if not isinstance(controller, Controller):
        raise InputError("simulate needs a controller. Use load_controller for a file and to_controller for a model.")
    task, plant = (None, plant) if isinstance(plant, Plant) else (plant, plant.plant)
    controller.require_fit(plant)
    if (start is None) == (scenario is None) or (task is None and start is None):
        raise InputError("give either a start or, with a task, the name of one of its scenarios")
    batch = np.array(start, dtype=object).shape[:-1][:1]  # the shape () for one start
    if start is not None:
        cases = finite_array("the start", start, (*batch, plant.n_states)).reshape(-1, plant.n_states)
    if task is None:
        loop_setup = LoopSetup.bare(plant, plant.signals_for(controller.measured))
        require_known("sensor", loop_setup.sensors, [*plant.states, *loop_setup.outputs, *plant.params])
    else:
        task.require_readings(controller)
        loop_setup = task.loop_setup
        horizon = task.horizon if horizon is None else horizon
        cases = task.case_set.nominal_cases(cases) if scenario is None else task.case_set.typical_case(scenario)[None]
        loop_setup.case_layout.split(cases).noise[:] = np.random.default_rng(seed).random((len(cases), 1))
    steps = round(number("horizon", horizon, plant.dt) / plant.dt)
    perturbation = Perturbation(
        bias=_one_for_each("bias", bias, plant.n_inputs),
        noise=_one_for_each("noise", noise, len(loop_setup.sensors)),
        delay=count("delay", delay, 0, MAX_DELAY),
        seed=seed,
    )
    if plant.sampling is None:
        plant = plant.sampled_for(cases, rest_input=controller.rest_input, steps=steps)
    rest = OperatingPoint(controller.rest_state, controller.rest_input)
    if task is not None and (controller.targets or len(rest.x) != plant.n_states):
        rest = task.operating_point
    elif len(rest.x) != plant.n_states:  # it was made on another model
        rest = find_operating_point(plant, controller.nominal_targets)
    while True:
        runs = Recorder(ClosedLoop(Process(plant, loop_setup, perturbation), controller), rest).run(cases, steps)
        visited = runs.points()[np.logical_and.accumulate(runs.inside, axis=1)[:, 1:]]
        varied = loop_setup.case_layout.varied
        if not (can_be_refined(plant, plant.integrator) and len(visited)) or plant.is_accurate_along(visited, varied):
            return runs if batch else runs.run(0)
        with located("the run differs from SciPy's solution"):
            plant = plant.refined_along(visited, varied)


def _one_for_each(name: str, value: ArrayLike, size: int) -> np.ndarray:
    return finite_array(name, value if np.ndim(value) else [value] * size, (size,))
