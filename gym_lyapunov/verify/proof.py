"""`certify`: from a task and a controller to a certificate."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gym_lyapunov.analysis.simulation import repeat
from gym_lyapunov.controllers import Controller, load_controller
from gym_lyapunov.errors import positive
from gym_lyapunov.files import PathLike
from gym_lyapunov.symbolic import Op
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.verify.certificate import Cells, Certificate, Ellipsoid

if TYPE_CHECKING:
    from gym_lyapunov.verify.core import Core
    from gym_lyapunov.verify.loop import ClosedLoop

Progress = Callable[[str, float], None]
REGION_STATES = 3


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
    from gym_lyapunov.analysis.cases import final_cases  # these load SciPy and numba
    from gym_lyapunov.verify.cover import Prover
    from gym_lyapunov.verify.loop import ClosedLoop

    task, budget = load_task(task), positive("budget", budget)
    controller = controller if isinstance(controller, Controller) else load_controller(controller)
    controller.require_fit(task.plant)
    loop, n = ClosedLoop(task, controller), task.plant.n_states
    starts = np.unique(task.boxes[..., :n], axis=0)
    progress("Finding the core", 0.0)
    core, obstacle = _core(loop, controller)
    prover = core and Prover(loop, core)
    repeat(loop.step, loop.equilibrium[None], 1)  # like the prover, it compiles before the clock starts
    begun = time.monotonic()
    affordable = int(max(8, 1e9 * budget / 4 / loop.patience / len(loop.step.tape.code)))
    samples = final_cases(task).values[:, :n]
    samples = samples[np.sort(np.unique(samples, axis=0, return_index=True)[1])]
    failure = loop.counterexample(samples[:affordable])
    found: dict[str, Any] = {"share": 0.0}
    if core and prover:
        wanted = region and n <= REGION_STATES
        deadline = begun + budget * (0.1 if failure else 0.8 if wanted else 0.95)
        boxes, share, left = prover.start_set(starts, deadline, lambda done: progress("Proving the start set", done))
        if len(left) and not failure:
            failure = loop.counterexample(left[:: -(-len(left) // max(8, affordable // 8))])
        failure = None if share == 1 else failure
        found = {"share": share, "boxes": starts if share == 1 else boxes or None, **_core_fields(loop, core)}
        if wanted:
            found["cells"] = Cells.of(*prover.region(begun + budget, lambda done: progress("Growing the region", done)))
    outcome = "proved" if found["share"] == 1 else "refuted" if failure else "undecided"
    return Certificate(
        outcome=outcome,  # type: ignore[arg-type]
        summary=_summary(task, found, failure, obstacle),
        counterexample=failure and failure[0],
        assumptions=_assumptions(task, loop.size > n),
        states=tuple(task.plant.states),
        target=task.rest.x,
        plant_digest=task.plant.digest,
        controller_digest=controller.digest,
        seconds=round(time.monotonic() - begun, 2),
        start_set=starts,
        **found,
    )


def _core(loop: "ClosedLoop", controller: Controller) -> tuple["Core | None", str]:
    """The core, or why there is none and what to try."""
    from gym_lyapunov.verify.core import find_core
    from gym_lyapunov.verify.intervals import UNKNOWN

    if getattr(controller, "timed", False):
        return None, "The controller counts time or holds its actions. Train on the state alone, as design does."
    if unknown := sorted(Op(op).name.lower() for op in UNKNOWN.intersection(loop.step.tape.code[:, 0].tolist())):
        return None, f"The verifier has no bounds for {', '.join(unknown)}. Write the dynamics without that."
    if loop.radius >= 1:
        return None, f"The loop is not stable at rest (spectral radius {loop.radius:.6g}). Retune the controller."
    if (loop.equilibrium <= loop.limits[0]).any() or (loop.equilibrium >= loop.limits[1]).any():
        return None, "The loop rests on a state limit, or beyond it. Leave room between the target and the limits."
    if (core := find_core(loop)) is None:
        return None, "No contraction was found at rest. Smooth any jump there (sign, where), or add damping."
    if (too_far := _distance(loop, core) > loop.tolerance).any():
        i = int(too_far.argmax())
        name, offset = list(loop.task.plant.states)[i], core.centre[i] - loop.task.rest.x[i]
        return None, f"The loop rests with {name} {offset:+.4g} from the target, outside its band. Add integral action."
    return core, ""


def _distance(loop: "ClosedLoop", core: "Core") -> np.ndarray:
    return np.asarray((np.abs(core.centre[: loop.n] - loop.task.rest.x) + core.error[: loop.n]) * (1 + 1e-9))


def _core_fields(loop: "ClosedLoop", core: "Core") -> dict[str, Any]:
    """The core as a set of starts. A controller's first memory is an affine function of the start."""
    centre, transform = core.centre[: loop.n], core.transform / (0.999 * core.radius)
    first = loop.starts(centre)
    matrix = transform @ loop.begin.jacobian(first, columns=loop.n)
    return {
        "core": Ellipsoid(centre=centre, matrix=matrix, offset=transform @ (first - core.centre)),
        "distance": _distance(loop, core),
    }


def _summary(task: Task, found: dict[str, Any], failure: tuple[np.ndarray, str] | None, obstacle: str) -> str:
    if found["share"] == 1:
        near = max(found["distance"].max(), 1e-15)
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
    scheme = "as the dynamics give it" if plant.method == "discrete" else f"one {plant.method} step of the dynamics"
    params = ", ".join(f"{name} = {np.asarray(value).tolist()}" for name, value in plant.params.items())
    return (
        f"The plant is the sampled map: every {plant.dt:g} s, {scheme}, with the input held and within its limits.",
        "Limits are checked at the samples, not between them.",
        f"The parameters are nominal{': ' + params if params else ''}."
        + " The uncertain ranges are not covered." * bool(task.uncertain),
        "The controller sees the exact state, with no noise, delay, bias or model error."
        + " It starts from reset." * memory,
        "The formulas hold in real arithmetic. Rounding in a deployed controller, such as float32, is not covered.",
        "The proof rounds outward, and allows the C library's functions an error of 64 units in the last place.",
    )
