"""Closed-loop simulation, in compiled batches."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.base import Law
from gym_lyapunov.errors import InputError, count, finite_array, located, number, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.integrators import Exact
from gym_lyapunov.rewards import Objective
from gym_lyapunov.symbolic import Traced, array, trace
from gym_lyapunov.tasks import Task

_MODULUS, _MULTIPLIER = 2147483647.0, 48271.0  # Park and Miller's generator, whose products are exact in float64


@dataclass(frozen=True)
class Disturbance:
    """What stands between a controller and its plant.

    Attributes:
        bias: Added to each input after its limits.
        noise: The half-width of uniform noise on each measured state.
        delay: The samples by which inputs arrive late. Until then the rest input acts.
    """

    bias: Any = 0.0
    noise: Any = 0.0
    delay: int = 0
    seed: int = 0

    def initial(self, controller: Law, x: Any) -> Any:
        """The loop's memory at the start: the controller's, the inputs on their way, and the noise generator."""
        generator = [float(np.random.default_rng(self.seed).integers(1, int(_MODULUS)))] * bool(np.any(self.noise))
        return array([*controller.initial(x), *np.tile(controller.rest_input, self.delay), *generator])

    def loop(self, plant: Plant, controller: Law, x: Any, memory: Any) -> tuple[Any, Any, Any]:
        """One sample: the commanded input, the input that reaches the plant, and the next memory."""
        own, queue, generator = np.split(memory, np.cumsum([controller.n_memory, self.delay * plant.n_inputs]))
        if len(generator):
            draws = []
            for _ in x:
                generator = np.fmod(generator * _MULTIPLIER, _MODULUS)
                draws.append(2 * generator[0] / _MODULUS - 1)
            x = x + array(draws) * self.noise
        u, own = controller.law(x, own)
        u = np.clip(u, *plant.input_limits)
        arriving, queue = np.split(np.concatenate([queue, u]), [plant.n_inputs])
        return u, arriving + self.bias, np.concatenate([own, queue, generator])


def repeat(step: Traced, points: np.ndarray, steps: int, recorded: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Feed a function its own outputs `steps` times, from each row of `points`.

    Its last `recorded` outputs are kept for each step and not fed back; inputs beyond those fed back stay fixed.
    Gives the final points and that history.
    """
    from joblib import cpu_count

    from gym_lyapunov.symbolic.machine import iterate

    points = np.array(points, dtype=np.float64, order="C")
    history = np.zeros((len(points), steps if recorded else 0, recorded))
    if not history.size and not (len(points) and steps):
        return points, history
    tape, carried = step.tape, step.n_out - recorded
    threads = min(cpu_count(), max(1, len(points) // 16), max(1, len(points) * steps * len(tape.code) // 2_000_000))
    with ThreadPoolExecutor(threads) as pool:  # the kernel releases the interpreter lock
        shares = np.array_split(points, threads), np.array_split(history, threads)
        list(pool.map(lambda part, record: iterate(tape, part, steps, carried, record), *shares))
    return points, history


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A run. With several starts, `x`, `u` and the results gain a leading axis."""

    plant: Plant
    t: np.ndarray  # (steps + 1,) seconds
    x: np.ndarray  # (steps + 1, n_states)
    u: np.ndarray  # (steps, n_inputs), as commanded
    rest: np.ndarray  # the controller's rest state, then its rest input
    inside: np.ndarray  # (steps + 1,): whether the limits held at each sample, and on the way to it

    @property
    def within_limits(self) -> Any:
        return self.inside.all(axis=-1)

    def first(self, steps: int) -> "Trajectory":
        """The beginning of the run."""
        x, u, inside = self.x[..., : steps + 1, :], self.u[..., :steps, :], self.inside[..., : steps + 1]
        return replace(self, t=self.t[: steps + 1], x=x, u=u, inside=inside)

    def points(self, params: np.ndarray) -> np.ndarray:
        """A single run as rows of (x, u, these parameters)."""
        return np.hstack([self.x[:-1], self.u, np.tile(params, (len(self.u), 1))])

    def __getitem__(self, signal: str) -> np.ndarray:
        """One state or input by name."""
        place, n = self._place(signal), self.plant.n_states
        return self.x[..., place] if place < n else self.u[..., place - n]

    def _place(self, signal: str) -> int:
        names = [*self.plant.states, *self.plant.inputs]
        require_known("state or input", [signal], names)
        return names.index(signal)

    def metrics(self, signal: str, band: float) -> dict[str, Any]:
        """The `step_metrics` of one signal about its rest value."""
        return step_metrics(self[signal], self.plant.dt, band, self.rest[self._place(signal)])


def step_metrics(y: Any, dt: float, band: float, target: float = 0.0) -> dict[str, Any]:
    """The measures of a response, with time along its last axis, in its own units and seconds.

    Gives settle, overshoot, peak, rms and rate as objectives define them, and the final offset. A response that
    ends outside its band has not settled: its `settle` is infinite.
    """
    errors = np.moveaxis(np.asarray(y, dtype=np.float64), -1, 0) - target
    kinds: list[dict[str, Any]] = [
        {"settle": "y", "band": band},
        *({k: "y"} for k in ("overshoot", "peak", "rms", "rate")),
    ]
    objectives = [Objective(**kind, good=0, bad=1) for kind in kinds]
    return {**{item.kind: item.measure(errors, dt) for item in objectives}, "offset": errors[-1]}


def simulate(
    plant: Plant | Task,
    controller: Controller,
    start: Any,
    horizon: float | None = None,
    *,
    bias: Any = 0.0,
    noise: Any = 0.0,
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
    n, m = plant.n_states, plant.n_inputs
    several = np.array(start, dtype=object).shape[:-1][:1]
    starts = finite_array("the start", start, (*several, n)).reshape(-1, n)
    steps = round(number("horizon", horizon, plant.dt) / plant.dt)
    bias = finite_array("bias", bias if np.ndim(bias) else [bias] * m, (m,))
    noise = finite_array("noise", noise if np.ndim(noise) else [noise] * n, (n,))
    disturbance = Disturbance(bias, noise, count("delay", delay, 0, 1000), seed)
    if plant.sampling is None:
        plant = plant.sampled_for(starts, rest_input=controller.rest_input, steps=steps)
    while True:
        run, arrived = _run(plant, controller, disturbance, starts, (), steps)
        visited = np.concatenate([run.x[:, :-1], arrived], axis=-1)[
            np.logical_and.accumulate(run.inside, axis=1)[:, 1:]
        ]
        if (
            isinstance(plant.integrator, Exact)
            or plant.fixed_integrator
            or not len(visited)
            or plant.is_accurate_along(visited)
        ):
            return run if several else _only(run)
        with located("the run differs from SciPy's solution"):
            plant = plant.refined_along(visited)


def simulate_case(task: Task, controller: Controller, case: np.ndarray, horizon: float | None = None) -> Trajectory:
    """The run from one case of a task, just as it is scored: a start state, then the uncertain parameters."""
    return replace(_only(simulate_cases(task, controller, case[None], horizon)), rest=task.rest_of(case))


def simulate_cases(task: Task, controller: Controller, cases: np.ndarray, horizon: float | None = None) -> Trajectory:
    steps = round((horizon or task.horizon) / task.plant.dt)
    return _run(task.plant, controller, Disturbance(), cases, list(task.uncertain), steps)[0]


def _only(runs: Trajectory) -> Trajectory:
    return replace(runs, x=runs.x[0], u=runs.u[0], inside=runs.inside[0])


def _run(
    plant: Plant, controller: Controller, disturbance: Disturbance, cases: np.ndarray, names: Sequence[str], steps: int
) -> tuple[Trajectory, np.ndarray]:
    """The runs from rows of (x, the named parameters), and the inputs that reached the plant."""
    n, m, sampled = plant.n_states, plant.n_inputs, plant.sampled(names, peaks=True)

    def sample(x: np.ndarray, memory: np.ndarray, constants: np.ndarray) -> tuple[np.ndarray, ...]:
        u, arriving, memory = disturbance.loop(plant, controller, x, memory)
        following, low, high = np.split(sampled.advance(x, arriving, constants), 3)
        inside = plant.inside(following) & plant.inside(low) & plant.inside(high)
        return following, memory, following, u, arriving, inside

    points = trace(lambda x, p: (x, disturbance.initial(controller, x), sampled.constants(p)), n, len(names))(cases)
    fixed = sampled.constants.n_out
    _, history = repeat(trace(sample, n, points.shape[1] - n - fixed, fixed), points, steps, n + 2 * m + 1)
    states, u, arrived, inside = np.split(history, [n, n + m, n + 2 * m], axis=-1)
    x = np.concatenate([cases[:, None, :n], states], axis=1)
    inside = np.c_[plant.inside(cases[:, :n]), inside[..., 0] != 0]
    rest = np.concatenate([controller.rest_state, controller.rest_input])
    return Trajectory(plant, np.arange(steps + 1) * plant.dt, x, u, rest, inside), arrived
