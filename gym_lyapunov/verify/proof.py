"""`certify`: from a task and a controller to a certificate."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gym_lyapunov.analysis.cases import final_cases, tuning_cases
from gym_lyapunov.analysis.replay import replayed
from gym_lyapunov.analysis.simulation import repeat, simulate_cases
from gym_lyapunov.controllers import Controller, load_controller
from gym_lyapunov.errors import InputError, positive
from gym_lyapunov.files import PathLike
from gym_lyapunov.symbolic import Op
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.verify.certificate import Cells, Certificate

if TYPE_CHECKING:
    from gym_lyapunov.verify.core import Core
    from gym_lyapunov.verify.cover import Prover
    from gym_lyapunov.verify.loop import ClosedLoop

Progress = Callable[[str, float], None]
REGION_STATES = 3
_REPLAYED_STARTS = 4
_SURVEYED_STEPS = 8  # of the run from each start of a region: the violent ones


def certify(
    task: Task | PathLike,
    controller: Controller | PathLike,
    budget: float = 60.0,
    region: bool = True,
    progress: Progress = lambda stage, share: None,
) -> Certificate:
    """Prove that from the task's starts the sampled, saturated loop stays within the limits and converges.

    Args:
        budget: Seconds for the search, not counting the first compilation.
        region: For up to three states, also prove as large a region as the rest of the budget allows.
        progress: Called with the stage and how much of it is done.
    """
    task, budget = load_task(task), positive("budget", budget)
    controller = controller if isinstance(controller, Controller) else load_controller(controller)
    controller.require_one_law(task.plant)
    starts = np.unique(tuning_cases(task).values[:, : task.plant.n_states], axis=0)
    furthest = starts[np.argsort(-np.linalg.norm((starts - task.rest.x) / task.scaling.x, axis=1))[:_REPLAYED_STARTS]]
    task = replayed(task, controller, np.hstack([furthest, np.tile(task.nominal, (len(furthest), 1))]))
    return prove(task, controller, budget, region, progress)


def prove(
    task: Task, controller: Controller, budget: float, region: bool, progress: Progress, if_refuted: float = 1.0
) -> Certificate:
    """`certify`, for a task on which this controller's runs have already been replayed.

    `if_refuted` is the share of the budget that a refuted controller's region is worth.
    """
    from gym_lyapunov.verify.core import starts_in_core  # these load SciPy and numba
    from gym_lyapunov.verify.cover import Prover
    from gym_lyapunov.verify.loop import ClosedLoop
    from gym_lyapunov.verify.refutation import counterexample

    loop, n = ClosedLoop(task, controller), task.plant.n_states
    starts = np.unique(task.boxes[..., :n], axis=0)
    progress("Finding the core", 0.0)
    core, obstacle = _core(loop, controller)
    prover = core and Prover(loop, core)
    repeat(loop.step, loop.equilibrium[None], 1)  # like the prover, it compiles before the clock starts
    begun = time.monotonic()
    affordable = int(max(8, 1e9 * budget / 4 / loop.patience / len(loop.sample.tape.code)))
    samples = final_cases(task).values[:, :n]
    samples = samples[np.sort(np.unique(samples, axis=0, return_index=True)[1])]
    failure = counterexample(loop, samples[:affordable])
    found: dict[str, Any] = {"share": 0.0}
    finer: tuple[str, ...] = ()
    if core and prover:
        wanted = region and n <= REGION_STATES
        deadline = begun + budget * (0.1 if failure else 0.8 if wanted else 0.95)
        boxes, share, left = prover.start_set(starts, deadline, lambda done: progress("Proving the start set", done))
        if len(left) and not failure:
            failure = counterexample(loop, left[:: -(-len(left) // max(8, affordable // 8))])
        failure = None if share == 1 else failure
        found = {"share": share, "boxes": starts if share == 1 else boxes or None}
        found |= {"core": starts_in_core(loop, core), "distance": _distance(loop, core)[:n]}
        if wanted:
            end = time.monotonic() + if_refuted * budget if failure and if_refuted < 1 else begun + budget
            found["cells"], finer = _region(prover, controller, end, progress)
    outcome = "proved" if found["share"] == 1 else "refuted" if failure else "undecided"
    return Certificate(
        outcome=outcome,  # type: ignore[arg-type]
        summary=_summary(task, found, failure, obstacle),
        counterexample=failure and failure[0],
        assumptions=_assumptions(task, loop.size > n) + finer,
        states=tuple(task.plant.states),
        target=task.rest.x,
        plant_digest=task.plant.digest,
        controller_digest=controller.digest,
        seconds=round(time.monotonic() - begun, 2),
        start_set=starts,
        bands=task.bands,
        integrator=task.plant.integrator.description,
        **found,
    )


def _region(
    prover: "Prover", controller: Controller, deadline: float, progress: Progress
) -> tuple[Cells | None, tuple[str, ...]]:
    """The proved cells, and what to add to the assumptions.

    The integrator was chosen for the spec's starts. A region reaches far beyond those, and may need a finer one.
    """
    from gym_lyapunov.verify.cover import Prover
    from gym_lyapunov.verify.loop import ClosedLoop

    task, added = prover.loop.task, ""
    while True:
        now, plant = time.monotonic(), task.plant
        starts = np.vstack([prover.converging(now + 0.1 * (deadline - now)), task.rest.x])
        cases = np.hstack([starts, np.tile(task.nominal, (len(starts), 1))])
        runs = simulate_cases(task, controller, cases, _SURVEYED_STEPS * plant.dt)
        points = np.concatenate([runs.x[:, :-1], runs.u], axis=-1).reshape(-1, plant.n_states + plant.n_inputs)
        if plant.is_accurate_along(points):
            cells = Cells.of(*prover.region(starts, deadline, lambda done: progress("Growing the region", done)))
            return cells, (added,) if added else ()
        try:
            task = task.with_plant(plant.refined_along(points))
        except InputError:
            return None, ("No region is grown, because far from the starts no affordable integrator is accurate.",)
        loop = ClosedLoop(task, controller)
        if (core := _core(loop, controller)[0]) is None:
            return None, ()
        prover, sampling = (
            Prover(loop, core),
            f"{task.plant.integrator.description} and a grid of {len(task.plant.grid)}",
        )
        added = f"The region beyond the starts is proved with {sampling} points."


def _core(loop: "ClosedLoop", controller: Controller) -> tuple["Core | None", str]:
    """The core, or why there is none and what to try."""
    from gym_lyapunov.verify.core import find_core
    from gym_lyapunov.verify.intervals import UNKNOWN

    if getattr(controller, "timed", False):
        return None, "The controller counts time or holds its actions. Train on the state alone, as design does."
    if unknown := sorted(Op(op).name.lower() for op in UNKNOWN.intersection(loop.sample.tape.code[:, 0].tolist())):
        return None, f"The verifier has no bounds for {', '.join(unknown)}. Write the dynamics without that."
    if loop.radius >= 1:
        return None, f"The loop is not stable at rest (spectral radius {loop.radius:.6g}). Retune the controller."
    if (loop.equilibrium <= loop.limits[0]).any() or (loop.equilibrium >= loop.limits[1]).any():
        return None, "The loop rests on a state limit, or beyond it. Leave room between the target and the limits."
    if (core := find_core(loop)) is None:
        return None, "No contraction was found at rest. Smooth any jump there (sign, where), or add damping."
    distance = _distance(loop, core)
    if not (near := distance <= loop.tolerance).all():
        place = int(near.argmin())
        name = [*loop.task.plant.states, *loop.task.plant.inputs][place]
        return None, f"The loop rests with {name} {distance[place]:.4g} off, outside its band. Add integral action."
    return core, ""


def _distance(loop: "ClosedLoop", core: "Core") -> np.ndarray:
    """How far each state, and then each input, can end from its rest value."""
    from gym_lyapunov.verify.core import MARGIN, resting_inputs

    states = np.abs(core.centre[: loop.n] - loop.task.rest.x) + core.error[: loop.n]
    return np.asarray(np.r_[states, np.abs(resting_inputs(loop, core) - loop.task.rest.u).max(axis=0)] * MARGIN)


def _summary(task: Task, found: dict[str, Any], failure: tuple[np.ndarray, str] | None, obstacle: str) -> str:
    if found["share"] == 1:
        near = found["distance"].max()
        proved = "Proved at nominal parameters" if task.uncertain else "Proved"
        return f"{proved}: every start keeps the limits and converges to within {1.06 * near:.1e} of the target."
    if failure:
        start = ", ".join(f"{name} = {value:.6g}" for name, value in zip(task.plant.states, failure[0], strict=True))
        return f"Refuted: in simulation from {start}, {failure[1]}. {obstacle}".strip()
    advice = obstacle or "Raise the budget, narrow the start ranges, or keep the runs further from the limits."
    percent = np.floor(1000 * found["share"]) / 10
    return f"Undecided: {percent:g}% of the start set is proved, and no failing start was found. {advice}"


def _assumptions(task: Task, memory: bool) -> tuple[str, ...]:
    plant = task.plant
    scheme = plant.integrator.description
    limits = f"Limits hold between the samples too, on a grid of {len(plant.grid)} points in each."
    if len(plant.grid) == 1:
        limits = "Limits hold at the samples. The plant as it is modelled has no peaks that matter between them."
    params = ", ".join(f"{name} = {np.asarray(value).tolist()}" for name, value in plant.params.items())
    return (
        f"The plant is the sampled map: every {plant.dt:g} s, {scheme}, with the input held and within its limits.",
        limits,
        f"The parameters are nominal{': ' + params if params else ''}."
        + " The uncertain ranges are not covered." * bool(task.uncertain),
        "The controller sees the exact state, with no noise, delay, bias or model error."
        + " It starts from reset." * memory,
        "The formulas hold in real arithmetic. Rounding in a deployed controller, such as float32, is not covered.",
        "The proof rounds outward, and allows the C library's functions an error of 64 units in the last place.",
    )
