"""The report of a design run."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.analysis.cases import has_every_corner, tuning_cases
from gym_lyapunov.analysis.margins import MarginCheck
from gym_lyapunov.analysis.responses import response, responses
from gym_lyapunov.analysis.scoring import score
from gym_lyapunov.controllers import Supervisory
from gym_lyapunov.envs.task import fuzzy_rules
from gym_lyapunov.files import PathLike
from gym_lyapunov.report import plots, wording
from gym_lyapunov.report.loop_plots import bode_and_nyquist
from gym_lyapunov.report.pages import write_page
from gym_lyapunov.report.result import Comparison, DesignResult, Learning, NetworkTraining, ShownStart
from gym_lyapunov.report.style import Picture, colours, picture, styled
from gym_lyapunov.tasks import Task

_SHOWN_TIME = 1.6  # times the slowest settling
_MOST_PORTRAIT_RUNS, _MOST_COLUMNS = 24, 4
_BLEND_WEIGHTS = np.arange(1, 10) / 10


def write_report(path: PathLike, result: DesignResult) -> None:
    found, task = result.comparison, result.comparison.task
    checks = {name: entry.margins for name, entry in found.entries.items()}
    with styled():
        starts, pictures = found.starts, []
        shown = [
            _responses(found, starts[first : first + _MOST_COLUMNS]) for first in range(0, len(starts), _MOST_COLUMNS)
        ]
        if task.plant.n_states > 1 and not task.scenarios:
            pictures.append(_portraits(found))
        if len(task.objectives) > 1:
            pictures.append(_trade_off(found))
        loops = _loops(task, checks)
        training = [] if found.learning is None else _training(task, found.learning)
    write_page(
        path,
        "design",
        task=task,
        found=found,
        verdict=result.verdict,
        responses=shown,
        pictures=pictures,
        checks=checks,
        recommended=found.recommended,
        loops=loops,
        training=training,
        every_corner=has_every_corner(task),
    )


def _responses(found: Comparison, starts: Sequence[ShownStart]) -> Picture:
    task, runs, judged = found.task, {}, {}
    for start in starts:
        title, case = wording.case(task, start.case), np.array(start.case)
        runs[title] = {
            name: response(task, each.controller, case, task.scored_steps) for name, each in found.entries.items()
        }
        judged[title] = start.objectives
    caption = "Green: the bands. Dotted: each objective's good and bad. Dashed red: limits."
    if task.scenarios:
        caption += " Black: the set-points and the loads. Each scenario is shown in its hardest case."
    return picture("Responses", caption, plots.responses(task, runs, judged, _shown_time(found)))


def write_loop_page(path: PathLike, task: Task, checks: Mapping[str, MarginCheck]) -> None:
    """The report's part on margins alone."""
    with styled():
        loops = _loops(task, checks)
    write_page(path, "margins", task=task, checks=checks, recommended=None, loops=loops)


def _loops(task: Task, checks: Mapping[str, MarginCheck]) -> list[Picture]:
    loops = {name: check.linear for name, check in checks.items() if check.linear is not None}
    if not loops:
        return []
    caption = "The loop gain at the input and corner with the least disk margin."
    if task.uncertain:
        caption += " Thin lines are the nominal plant."
    if task.asked_margins is not None:
        caption += " A Nyquist curve must stay out of the shaded disk."
    return [picture("Bode and Nyquist curves", caption, bode_and_nyquist(loops, colours(checks), task.asked_margins))]


def _shown_time(found: Comparison) -> float:
    """Until a while after every controller has settled, or missed its deadline."""
    task, times = found.task, []
    if task.agenda.n_knots > 1:
        return task.horizon
    for name, objective in task.objectives.items():
        if objective.settles:
            measures = [entry.score.measures[name] for entry in found.entries.values()]
            times += [objective.good, *(time if 0 < time < math.inf else objective.bad for time in measures)]
    return min(task.scored_steps * task.plant.dt, _SHOWN_TIME * max(times, default=math.inf))


def _portraits(found: Comparison) -> Picture:
    task = found.task
    starts = np.unique(tuning_cases(task).values[:, : task.plant.n_states], axis=0)
    cases = task.nominal_cases(starts[:: -(-len(starts) // _MOST_PORTRAIT_RUNS)])
    runs = {name: responses(task, entry.controller, cases, task.steps) for name, entry in found.entries.items()}
    proofs = {name: entry.certificate for name, entry in found.entries.items() if entry.certificate is not None}
    caption = "Runs of the nominal plant from the start set."
    if task.plant.n_states == 3:
        caption += " The region is a slice, with the other state at its target."
    return picture("Phase portraits", caption, plots.phase_portraits(task, runs, proofs))


def _trade_off(found: Comparison) -> Picture:
    measures = {name: list(entry.score.measures.values()) for name, entry in found.entries.items()}
    blends = _fixed_blends(found)
    caption = "Lower is better, and green meets both objectives. Points on the far edges never settle."
    if blends:
        caption += " Numbers give the weight on the first subcontroller."
    return picture("Trade-off", caption, plots.trade_off(found.task, measures, blends))


def _fixed_blends(found: Comparison) -> dict[float, list[float]]:
    """The measures of fixed weights on the first supervisor's two subcontrollers, if there is one."""
    for entry in found.entries.values():
        if isinstance(entry.controller, Supervisory) and len(pair := entry.controller.subcontrollers) == 2:
            cases = tuning_cases(found.task)
            blends = {weight: Supervisory.over(pair, [weight, 1 - weight]) for weight in _BLEND_WEIGHTS}
            return {weight: list(score(found.task, blend, cases).measures.values()) for weight, blend in blends.items()}
    return {}


def _training(task: Task, learning: Learning) -> list[Picture]:
    pictures = []
    if learning.curve:
        caption = "Satisfaction of each trial."
        if isinstance(learning.training, NetworkTraining):
            caption = "The deterministic policy on the tuning cases, with slightly narrower bands and limits."
        pictures.append(picture("Learning curve", caption, plots.learning_curve(task, learning)))
    if (rules := fuzzy_rules(task)) is not None:
        caption = "The fuzzy term of the training reward."
        pictures.append(picture("Reward surface", caption, plots.reward_surface(task, rules)))
    return pictures
