"""The report of a design run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_lyapunov.analysis.cases import has_every_corner, tuning_cases
from gym_lyapunov.analysis.scoring import score
from gym_lyapunov.analysis.simulation import simulate_case, simulate_cases
from gym_lyapunov.controllers import Controller, Supervisory
from gym_lyapunov.envs.task import fuzzy_rules
from gym_lyapunov.files import PathLike
from gym_lyapunov.report import plots, wording
from gym_lyapunov.report.pages import write_page
from gym_lyapunov.report.style import Picture, picture, styled
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify import Certificate


def write_report(
    path: PathLike,
    task: Task,
    result: Mapping[str, Any],
    controllers: Mapping[str, Controller],
    proofs: Mapping[str, Certificate],
) -> None:
    with styled():
        pictures = [_responses(task, result, controllers)]
        if task.plant.n_states > 1:
            pictures.append(_portraits(task, controllers, proofs))
        if len(task.objectives) > 1:
            pictures.append(_trade_off(task, result, controllers))
        training = _training(task, result["learning"]) if "learned" in controllers else []
    write_page(
        path,
        "design",
        task=task,
        result=result,
        controllers=controllers,
        proofs=proofs,
        pictures=pictures,
        training=training,
        every_corner=has_every_corner(task),
    )


def _responses(task: Task, result: Mapping[str, Any], controllers: Mapping[str, Controller]) -> Picture:
    names, runs, judged = [*task.plant.states, *task.uncertain], {}, {}
    settles = [(name, item) for name, item in task.objectives.items() if item.band]
    times = [row["measures"][name] or item.bad for row in result["controllers"].values() for name, item in settles]
    longest = task.scored_steps * task.plant.dt
    end = min(longest, 1.6 * max([*times, *(item.good for _, item in settles)])) if settles else task.horizon
    for start in result["starts"]:
        title, case = "from " + wording.point(names, start["case"], task.rest.x.tolist()), np.array(start["case"])
        runs[title] = {name: simulate_case(task, item, case, longest) for name, item in controllers.items()}
        judged[title] = start["objectives"]
    caption = "Green: the bands. Dotted: each objective's good and bad. Dashed red: limits."
    return picture("Responses", caption, plots.responses(task, runs, judged, end))


def _portraits(task: Task, controllers: Mapping[str, Controller], proofs: Mapping[str, Certificate]) -> Picture:
    starts = np.unique(tuning_cases(task).values[:, : task.plant.n_states], axis=0)
    starts = starts[:: -(-len(starts) // 24)]
    cases = np.hstack([starts, np.tile(task.nominal, (len(starts), 1))])
    runs = {name: simulate_cases(task, item, cases) for name, item in controllers.items()}
    caption = "Runs of the nominal plant from the start set."
    caption += " The region is a slice, with the other state at its target." * (task.plant.n_states == 3)
    return picture("Phase portraits", caption, plots.phase_portraits(task, runs, proofs))


def _trade_off(task: Task, result: Mapping[str, Any], controllers: Mapping[str, Controller]) -> Picture:
    rows = result["controllers"].items()
    measures = {name: [np.inf if value is None else value for value in row["measures"].values()] for name, row in rows}
    pairs = [
        item.subcontrollers
        for item in controllers.values()
        if isinstance(item, Supervisory) and len(item.subcontrollers) == 2
    ]
    blends = {
        weight: list(
            score(task, Supervisory.over(pairs[0], [weight, 1 - weight]), tuning_cases(task)).measures.values()
        )
        for weight in (np.arange(1, 10) / 10 if pairs else ())
    }
    caption = "Lower is better, and green meets both objectives. Points on the far edges never settle."
    caption += " Numbers give the weight on the first subcontroller." * bool(blends)
    return picture("Trade-off", caption, plots.trade_off(task, measures, blends))


def _training(task: Task, learning: Mapping[str, Any]) -> list[Picture]:
    pictures = []
    if learning["curve"]:
        caption = (
            "Satisfaction of each trial."
            if "rules" in learning
            else "The deterministic policy on the tuning cases, before any refinement."
        )
        pictures.append(
            picture("Learning curve", caption, plots.learning_curve(task, learning["curve"], learning.get("chosen_at")))
        )
    if (rules := fuzzy_rules(task)) is not None:
        pictures.append(
            picture("Reward surface", "The fuzzy term of the training reward.", plots.reward_surface(task, rules))
        )
    return pictures
