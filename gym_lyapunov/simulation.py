"""Closed-loop simulation of a controller on a plant or a task."""

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, count, finite_array, located, number, require_known
from gym_lyapunov.loop import Recorder
from gym_lyapunov.loop.closed_loop import ClosedLoop
from gym_lyapunov.loop.process import Process
from gym_lyapunov.loop.setup import LoopSetup, Perturbation
from gym_lyapunov.loop.trajectory import Trajectory
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.integration.selection import can_be_refined
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoint, find_operating_point

MAX_DELAY = 1000  # samples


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
    """Simulate a controller in closed loop, from one initial state, from several, or through a scenario.

    The parameters are nominal, and a scenario takes the middle of its ranges. The run goes on past a limit, and
    `within_limits` on the result tells whether it crossed one.

    Args:
        plant: A `Plant`, or a `Task`, which also gives its sensors and the default horizon.
        controller: The controller to run.
        start: The initial state, of shape (n_states,), or one for each run, of shape (runs, n_states).
        horizon: The length of a run in seconds. Only a task has a default.
        scenario: The name of one of the task's scenarios, in place of `start`.
        bias: A constant that is added to each input after its limits: one number, or one for each input.
        noise: The half-width of extra uniform noise on the measurements: one number, or one for each sensor.
        delay: Extra dead time on every input, in whole samples.
        seed: The seed of that noise, and of the task's sensor noise and random signals.

    Returns:
        The recorded run. With several starts, its arrays have a first axis for the runs.

    Raises:
        InputError: If the controller does not fit the plant, if not exactly one of `start` and `scenario` is given, or
            if no integrator is accurate along the run.

    Example:
        >>> from gym_lyapunov import LQR, Plant, simulate
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> run = simulate(lag, LQR.design(lag, Q=[[1]], R=[[1]]), start=[2], horizon=5)
        >>> run.x.shape, round(float(run["y"][-1]), 2), bool(run.within_limits)
        ((51, 1), 0.0, True)
    """
    if not isinstance(controller, Controller):
        raise InputError("simulate needs a controller. Use load_controller for a file and to_controller for a model.")
    task = None
    if not isinstance(plant, Plant):
        task = plant
        plant = task.plant
    controller.require_fit(plant)
    controller.require_same_levels(plant)
    if (start is None) == (scenario is None) or (task is None and start is None):
        raise InputError("give either a start or, with a task, the name of one of its scenarios")
    batch = np.array(start, dtype=object).shape[:-1][:1]  # the shape () for one start
    if start is not None:
        cases = finite_array("the start", start, (*batch, plant.n_states)).reshape(-1, plant.n_states)
    if task is None:
        measured = plant.signals_for(controller.measured)
        triples = zip(controller.measured, measured, controller.rest_reading.tolist(), strict=False)
        angles = {name: rest for own, name, rest in triples if own in (controller.wrap or ())}
        loop_setup = LoopSetup.bare(plant, measured, angles)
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
    operating_point = OperatingPoint(controller.rest_state, controller.rest_input)
    if task is not None and (controller.targets or len(operating_point.x) != plant.n_states):
        operating_point = task.operating_point
    elif len(operating_point.x) != plant.n_states:  # it was made on another model
        operating_point = find_operating_point(plant, controller.nominal_targets)
    while True:  # until the integrator is accurate along the runs themselves
        loop = ClosedLoop(Process(plant, loop_setup, perturbation), controller)
        runs = Recorder(loop, operating_point).run(cases, steps)
        inside_so_far = np.logical_and.accumulate(runs.inside, axis=1)
        visited = runs.points()[inside_so_far[:, 1:]]
        varied = loop_setup.case_layout.varied
        if not (can_be_refined(plant, plant.integrator) and len(visited)) or plant.is_accurate_along(visited, varied):
            return runs if batch else runs.run(0)
        with located("the run differs from SciPy's solution"):
            plant = plant.refined_along(visited, varied)


def _one_for_each(name: str, value: ArrayLike, size: int) -> np.ndarray:
    """Check an array of `size` entries. A single number stands for all of them."""
    return finite_array(name, value if np.ndim(value) else [value] * size, (size,))
