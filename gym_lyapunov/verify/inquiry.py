"""The course of a proof: a terminal set, a search for a failing start, the start set, and then a region."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from gym_lyapunov.analysis.cases import final_cases
from gym_lyapunov.analysis.responses import responses
from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.errors import InputError
from gym_lyapunov.progress import Progress, Share
from gym_lyapunov.symbolic import Op
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.certificate import Cells
from gym_lyapunov.verify.cover import Prover
from gym_lyapunov.verify.intervals import UNKNOWN
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.refutation import counterexample
from gym_lyapunov.verify.statement import Findings
from gym_lyapunov.verify.terminal import TerminalSet, distance_from_rest, find_terminal_set, starts_within

REGION_STATES, MOST_STATES = 3, 64

# Shares of the budget.
_SIMULATION = 0.25
_START_SET, _START_SET_BEFORE_A_REGION, _START_SET_IF_REFUTED = 0.95, 0.8, 0.1
_SURVEY = 0.1  # of what is left for the region

_INSTRUCTIONS_PER_SECOND = 1e9  # roughly, in plain simulation
_FEWEST_RUNS = 8
_SECOND_LOOK = 8  # the unproved parts of the start set get an eighth as many runs again
_SURVEYED_STEPS = 8  # of the run from each start of a region: the violent ones


class _ObstacleError(Exception):
    """No terminal set can be found. The message says why, and what to try."""


def inquire(
    task: Task, controller: Controller, budget: float, region: bool, progress: Progress, if_refuted: float | None
) -> Findings:
    loop = NominalLoop(task, controller)
    progress("Finding the terminal set", 0.0)
    if loop.size > MOST_STATES:
        return Findings(
            0.0, None, f"With its dead time the loop has {loop.size} states, and proofs take {MOST_STATES}."
        )
    prover, obstacle = None, ""
    try:
        prover = Prover(loop, _terminal_set(loop))
    except _ObstacleError as error:
        obstacle = str(error)
    begun = time.monotonic()

    work = _INSTRUCTIONS_PER_SECOND * _SIMULATION * budget
    runs = int(max(_FEWEST_RUNS, work / loop.patience / len(loop.sample.tape.code)))
    failure = counterexample(loop, _sampled_starts(task)[:runs])
    if prover is None:
        return Findings(time.monotonic() - begun, failure, obstacle)

    grows_a_region = region and task.ideal and loop.n <= REGION_STATES
    share_of_budget = _START_SET_BEFORE_A_REGION if grows_a_region else _START_SET
    if failure is not None:
        share_of_budget = _START_SET_IF_REFUTED
    cover = prover.start_set(task.starts, begun + share_of_budget * budget, partial(progress, "Proving the start set"))
    if failure is None and len(cover.left):
        stride = -(-len(cover.left) // max(_FEWEST_RUNS, runs // _SECOND_LOOK))
        failure = counterexample(loop, cover.left[::stride])
    findings = Findings(
        seconds=time.monotonic() - begun,
        failure=failure,
        share=cover.share,
        boxes=cover.proved,
        terminal_starts=starts_within(loop, prover.terminal),
        distance=distance_from_rest(loop, prover.terminal)[: loop.n],
    )
    if not grows_a_region:
        return findings

    deadline = begun + budget
    if findings.outcome == "refuted" and if_refuted is not None:
        deadline = time.monotonic() + if_refuted * budget
    cells, note = _region(prover, deadline, partial(progress, "Growing the region"))
    return replace(findings, seconds=time.monotonic() - begun, cells=cells, region_note=note)


def _sampled_starts(task: Task) -> np.ndarray:
    """The distinct starts on which controllers are scored, the corners first."""
    starts = final_cases(task).values[:, : task.plant.n_states]
    _, firsts = np.unique(starts, axis=0, return_index=True)
    return starts[np.sort(firsts)]


def _terminal_set(loop: NominalLoop) -> TerminalSet:
    if isinstance(loop.controller, Network) and loop.controller.timed:
        raise _ObstacleError(
            "The controller counts time or holds its actions. Train on the state alone, as design does."
        )
    if unknown := UNKNOWN.intersection(loop.sample.tape.code[:, 0].tolist()):
        names = ", ".join(sorted(Op(op).name.lower() for op in unknown))
        raise _ObstacleError(f"The verifier has no bounds for {names}. Write the dynamics without that.")
    if loop.radius >= 1 and loop.fixed_point is None:
        raise _ObstacleError("No equilibrium was found near the target. Check the controller's rest input.")
    if loop.radius >= 1:
        raise _ObstacleError(
            f"The loop is not stable at rest (spectral radius {loop.radius:.6g}). Retune the controller."
        )
    if (loop.equilibrium <= loop.limits[0]).any() or (loop.equilibrium >= loop.limits[1]).any():
        raise _ObstacleError(
            "The loop rests on a state limit, or beyond it. Leave room between the target and the limits."
        )
    terminal = find_terminal_set(loop)
    if terminal is None:
        raise _ObstacleError("No contraction was found at rest. Smooth any jump there (sign, where), or add damping.")
    distances = distance_from_rest(loop, terminal)
    for name, distance, tolerance in zip(loop.signals, distances, loop.tolerance, strict=True):
        if not distance <= tolerance:
            raise _ObstacleError(
                f"The loop rests with {name} {distance:.4g} off, outside its band. Add integral action."
            )
    return terminal


def _region(prover: Prover, deadline: float, progress: Share) -> tuple[Cells | None, str]:
    """The proved cells, and what to add to the assumptions.

    The integrator was chosen for the spec's starts. A region reaches far beyond those, and may need a finer one.
    """
    task, controller, note = prover.loop.task, prover.loop.controller, ""
    while True:
        now = time.monotonic()
        starts = np.vstack([prover.converging(now + _SURVEY * (deadline - now)), task.rest.x])
        points = np.vstack(list(responses(task, controller, task.nominal_cases(starts), _SURVEYED_STEPS).points()))
        if task.plant.is_accurate_along(points, task.varied):
            return Cells.of(*prover.region(starts, deadline, progress)), note
        try:
            task = task.with_plant(task.plant.refined_along(points, task.varied))
            loop = NominalLoop(task, controller)
            prover = Prover(loop, _terminal_set(loop))
        except _ObstacleError:
            return (
                None,
                "No region is grown, because no terminal set was found with the finer integrator that it needs.",
            )
        except InputError:
            return None, "No region is grown, because far from the starts no affordable integrator is accurate."
        sampling = f"{task.plant.integrator.description} and a grid of {len(task.plant.grid)} points"
        note = f"The region beyond the starts is proved with {sampling}."
