"""`certify`: from a task and a controller to a certificate."""

import time
from functools import partial
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.analysis.scoring.replay import replayed
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import counted_measures
from gym_lyapunov.analysis.scoring.worst_corners import run_with_worst_corners
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, flag, positive
from gym_lyapunov.files import PathLike
from gym_lyapunov.progress import Progress, StageProgress, silent
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.certificate import Certificate
from gym_lyapunov.verify.proved_sets import Region
from gym_lyapunov.verify.statement import advice_for, certificate_of, why_no_proof

_MOST_REGION_STATES = 3
_LEAST_REGION_FRACTION = 0.15  # of the budget, which a region gets even if the proof left less


class Proof(NamedTuple):
    """An attempt at a proof.

    Attributes:
        certificate: What it showed.
        advice: What to try next, if that is undecided. Otherwise it is empty.
    """

    certificate: Certificate
    advice: str


def certify(
    task: Task | PathLike,
    controller: Controller | PathLike,
    budget: float = 60.0,
    region: bool = True,
    progress: Progress = silent,
    to_horizon: bool = False,
) -> Certificate:
    """Prove that in all of the task's cases the sampled, saturated loop keeps the limits and ends within its bands.

    Args:
        task: The task, its spec file, or the name of a built-in one.
        controller: The controller, its JSON file, or an ONNX network from the measurements to the inputs.
        budget: Roughly the seconds to spend on two cores. It counts work, so a busy machine gives the same outcome.
        region: For an ideal loop of up to three states, also prove as large a region of attraction as the rest of the
            budget allows.
        progress: Called with the stage and the fraction of it that is done.
        to_horizon: Prove only that up to the horizon the loop keeps the limits and no objective becomes bad. No region
            is grown then.

    Returns:
        The certificate, whose outcome is "proved", "refuted" or "undecided".

    Raises:
        InputError: If the budget is not positive, or the controller does not fit the task or holds another set-point.

    Example:
        >>> from gym_lyapunov import LQR, certify, load_task
        >>> task = load_task("cartpole")
        >>> controller = LQR.design(task.plant, Q=[100, 1], R=1e-3)
        >>> certify(task, controller, budget=1, region=False).label
        'proved'
    """
    task = load_task(task)
    work = Budget.of(positive("budget", budget))
    to_horizon = flag("to_horizon", to_horizon)
    controller = controller if isinstance(controller, Controller) else task.read_controller(controller)
    task.require_fit(controller)
    if others := task.other_targets(controller):
        name, value = next(iter(others.items()))
        raise InputError(
            f"after a reset the controller holds {name} = {task.unit(name).text(value)}, and the spec's target is "
            f"{task.unit(name).text(task.set_points[name])}, so the proof would not be of the code that it exports. "
            "List it under baselines, which builds the spec's target in."
        )
    suspects = _hardest_cases(task, controller)
    task = replayed(task, controller, suspects).task
    certificate = prove(task, controller, suspects, work, progress, to_horizon).certificate
    if not region or to_horizon or not can_have_a_region(task, controller):
        return certificate
    region_budget = Budget(max(work.left, _LEAST_REGION_FRACTION * work.total))
    return certificate.with_region(region_of(task, controller, region_budget, partial(progress, "Growing the region")))


def prove(
    task: Task,
    controller: Controller,
    suspects: np.ndarray,
    budget: Budget,
    progress: Progress,
    to_horizon: bool = False,
) -> Proof:
    """Run the verifier on the spec's own cases, without growing a region.

    Args:
        task: The plant and the spec.
        controller: A controller that fits the task.
        suspects: The controller's hardest cases, one in each row, which have already been replayed.
        budget: The work that may be done. It is charged in place.
        progress: Called with the stage and the fraction of it that is done.
        to_horizon: Whether the claim ends at the horizon, as for `certify`.

    Returns:
        The certificate, with advice if it is undecided.
    """
    from gym_lyapunov.verify.verifier import Verifier  # it loads SciPy and numba

    findings = Verifier(task, controller, to_horizon).findings(suspects, budget, progress)
    advice = advice_for(task, findings) if findings.outcome == "undecided" else ""
    return Proof(certificate_of(task, controller, findings), advice)


def can_have_a_region(task: Task, controller: Controller) -> bool:
    """Tell whether a region of attraction can be grown for a task.

    Args:
        task: The plant and the spec.
        controller: The controller that closes the loop.

    Returns:
        Whether the loop is ideal, the plant has at most three states, and the verifier takes the law.
    """
    return task.ideal and task.plant.n_states <= _MOST_REGION_STATES and not why_no_proof(controller)


def region_of(task: Task, controller: Controller, budget: Budget, progress: StageProgress) -> Region:
    """Grow a region of attraction at the nominal parameters, and time that.

    Args:
        task: A task for which `can_have_a_region` holds.
        controller: A controller that fits the task.
        budget: The work that may be done. It is charged in place.
        progress: Called with the fraction that is done.

    Returns:
        The region, for `Certificate.with_region`.
    """
    from gym_lyapunov.verify.region import grow_region

    begun = time.monotonic()
    region = grow_region(task, controller, budget, progress)
    return region._replace(seconds=time.monotonic() - begun)


def _hardest_cases(task: Task, controller: Controller) -> np.ndarray:
    """The scored cases in which some objective is at its worst, one in each row."""
    cases, outcomes = run_with_worst_corners(Scorer.of(task, controller), final_cases(task), steps=task.scored_steps)
    worst = counted_measures(task, cases, outcomes)[0].argmax(axis=0)
    return np.asarray(cases.values[np.unique(worst)])
