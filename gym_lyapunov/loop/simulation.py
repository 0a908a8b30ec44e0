"""Recording a closed loop's runs."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, count, finite_array, located, number, require_known
from gym_lyapunov.loop.closed_loop import ClosedLoop
from gym_lyapunov.loop.process import LoopSetup, Perturbation, Process
from gym_lyapunov.loop.trajectory import Trajectory
from gym_lyapunov.plants import OperatingPoint, Plant
from gym_lyapunov.plants.integration.selection import can_be_refined
from gym_lyapunov.symbolic import Layout, Vector, array, trace
from gym_lyapunov.symbolic.repetition import record

MAX_DELAY = 1000


class Timed(Protocol):
    """A plant with its sensors, scenarios and horizon, such as a `Task`."""

    @property
    def plant(self) -> Plant: ...

    @property
    def horizon(self) -> float: ...

    @property
    def operating_point(self) -> OperatingPoint: ...

    @property
    def loop_setup(self) -> LoopSetup: ...

    def nominal_cases(self, starts: np.ndarray) -> np.ndarray: ...

    def typical_case(self, scenario: str) -> np.ndarray: ...

    def require_readings(self, controller: Controller) -> None: ...


class _Recorded(NamedTuple):
    levels: Vector
    shift: Vector
    inside: Vector
    u: Vector
    applied: Vector
    reading: Vector
    extremes: Vector


def simulate(
    plant: Plant | Timed,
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
        loop_setup, horizon = task.loop_setup, task.horizon if horizon is None else horizon
        cases = task.nominal_cases(cases) if scenario is None else task.typical_case(scenario)[None]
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
        rest = plant.rest(controller.nominal_targets)
    while True:
        runs = Recorder(ClosedLoop(Process(plant, loop_setup, perturbation), controller), rest).run(cases, steps)
        visited, varied = (
            runs.points()[np.logical_and.accumulate(runs.inside, axis=1)[:, 1:]],
            loop_setup.case_layout.varied,
        )
        if not (can_be_refined(plant, plant.integrator) and len(visited)) or plant.is_accurate_along(visited, varied):
            return runs if batch else runs.run(0)
        with located("the run differs from SciPy's solution"):
            plant = plant.refined_along(visited, varied)


class Recorder:
    """A loop, traced to record its runs. Signals are measured about `rest`, unless each case has its own."""

    def __init__(self, loop: ClosedLoop, rest: OperatingPoint) -> None:
        self._loop, process, case_layout = loop, loop.process, loop.process.case_layout
        outputs = process.plant.readout(process.loop_setup.outputs, rest.x, process.plant.params)
        self._nominal = np.concatenate([rest.x, outputs, rest.u])
        if case_layout.shifts and case_layout.equilibria is not None:
            self._nominal = case_layout.equilibria.nominal
        self._initial, self._seen = trace(loop.initial, case_layout.size), trace(self._levels, loop.layout.size)
        self._step = trace(self._sample, loop.layout.size)
        places = np.arange(self._step.n_out)
        self._layout = Layout(_Recorded, **{name: len(places[self._step.layout[name]]) for name in _Recorded._fields})

    def run(self, cases: np.ndarray, steps: int) -> Trajectory:
        """The run from each row of `cases`."""
        process, plant, nominal = self._loop.process, self._loop.process.plant, self._nominal
        states = self._initial(cases)
        history = self._layout.split(record(self._step, states, steps, self._layout.size))
        first_levels, first_shift = np.split(self._seen(states)[:, None], [len(nominal) - plant.n_inputs], -1)
        shift = np.concatenate([first_shift, history.shift], axis=1)
        return Trajectory(
            plant=plant,
            outputs=process.loop_setup.outputs,
            levels=np.concatenate([first_levels, history.levels], axis=1),
            rest=np.broadcast_to(nominal + shift if shift.size else nominal, (len(cases), steps + 1, len(nominal))),
            inside=np.column_stack([plant.inside(self._loop.true_state(states)), history.inside[..., 0] != 0]),
            u=history.u,
            applied=history.applied,
            reading=history.reading,
            extremes=history.extremes,
            parameters=process.case_layout.resolve_all(cases).after,
        )

    def _levels(self, state: Vector) -> tuple[Vector, Vector]:
        """The states and outputs, and how far the case's own equilibrium lies from the nominal one."""
        own = self._loop.layout.split(state).process
        shift = self._loop.process.shift(own)
        return self._loop.process.levels(own), np.zeros(0) if shift is None else shift

    def _sample(self, state: Vector) -> dict[str, Vector]:
        loop, process = self._loop, self._loop.process
        following, sample = loop.step(state)
        reading = process.reading(loop.layout.split(state).process, loop.controller)
        inside, extremes = array([process.keeps_limits(sample)]), np.concatenate([sample.lowest, sample.highest])
        recorded = _Recorded(*self._levels(following), inside, sample.u, sample.applied, reading, extremes)
        return {"state": following, **recorded._asdict()}


def _one_for_each(name: str, value: ArrayLike, size: int) -> np.ndarray:
    return finite_array(name, value if np.ndim(value) else [value] * size, (size,))
