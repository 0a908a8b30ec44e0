"""The pictures of a design's report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gym_lyapunov.analysis.margins.check import MarginCheck
from gym_lyapunov.analysis.scoring.case_samples import tuning_cases
from gym_lyapunov.analysis.scoring.responses import responses
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import counted_measures
from gym_lyapunov.arrays import thinned
from gym_lyapunov.controllers import FuzzySystem, Supervisory
from gym_lyapunov.envs.task_rewards import fuzzy_rules
from gym_lyapunov.loop import Trajectory
from gym_lyapunov.report import plots, response_plots, wording
from gym_lyapunov.report.loop_plots import bode_and_nyquist
from gym_lyapunov.report.response_table import response_table
from gym_lyapunov.report.result import Entry, Learning, NetworkTraining, Picture, ShownStart
from gym_lyapunov.report.style import colours, picture, styled
from gym_lyapunov.symbolic import Vector, array
from gym_lyapunov.tasks import Task

_SHOWN_TIME = 1.6  # times the slowest settling
_RECOVERED = 0.3  # a signal has recovered once its error stays below this fraction of its peak
_MOST_PORTRAIT_RUNS = 24
_MOST_COLUMNS = 4  # cases in one picture of responses
_BLEND_WEIGHTS = np.arange(1, 10) / 10

Entries = Mapping[str, Entry]


class Painter:
    """Draws a report's pictures. Each method gives those on one subject, or none where that does not apply.

    Args:
        task: The task whose runs are drawn, in its own units.
    """

    def __init__(self, task: Task) -> None:
        self._task = task

    @styled()
    def responses(self, entries: Entries, starts: Sequence[ShownStart]) -> list[Picture]:
        """Draw each controller's responses over time.

        Args:
            entries: The compared controllers, by name.
            starts: The cases to show.

        Returns:
            A picture for every four cases.
        """
        task = self._task
        cases = np.array([start.case for start in starts])
        every = {name: responses(task, entry.law, cases, task.scored_steps) for name, entry in entries.items()}
        caption = "Green: the bands. Dotted: each objective's good and bad. Dashed red: limits."
        if task.scenarios:
            caption += " Black: the set-points and the loads. Each scenario is shown in its hardest case."
        if not task.plant.acts_at_once:
            caption += " Inputs are as commanded, before their slew and dead time."
        if task.plant.resolution is not None:
            caption += " An input with few levels is drawn thin, under its moving mean."
        working = {name: entry for name, entry in entries.items() if entry.score.min_satisfaction > 0} or entries
        if len(working) < len(entries):
            caption += " A controller that scores 0 may leave the axes."
        pictures = []
        for first in range(0, len(starts), _MOST_COLUMNS):
            rows = {wording.case(task, starts[row].case): row for row in range(len(starts))[first:][:_MOST_COLUMNS]}
            runs = {title: {name: own.run(row) for name, own in every.items()} for title, row in rows.items()}
            judged = {title: starts[row].objectives for title, row in rows.items()}
            figure = response_plots.responses(task, runs, judged, _shown_time(task, working, every), working)
            table = response_table(task, runs, with_header=not first)
            pictures.append(picture("Responses", caption, figure)._replace(table=table))
        return pictures

    @styled()
    def loops(self, checks: Mapping[str, MarginCheck]) -> list[Picture]:
        """Draw the Bode and Nyquist curves of each controller's loop.

        Args:
            checks: The margins of each controller, by its name.

        Returns:
            One picture, or none if no controller can be linearised.
        """
        task = self._task
        loops = {name: check.linear for name, check in checks.items() if check.linear is not None}
        if not loops:
            return []
        caption = "The loop gain at the input and corner with the least disk margin."
        if task.plant.n_inputs > 1:
            inputs = ", ".join(f"{margins.input} for {name}" for name, margins in loops.items())
            caption += f" That input is {inputs}."
        if task.uncertain:
            caption += " Thin lines are the nominal plant."
        if task.asked_margins is not None:
            caption += " A Nyquist curve must stay out of the shaded disk."
        figure = bode_and_nyquist(loops, colours(checks), task.asked_margins)
        return [picture("Bode and Nyquist curves", caption, figure)]

    @styled()
    def portraits(self, entries: Entries) -> list[Picture]:
        """Draw each controller's phase portrait on the nominal plant, with its proved region.

        Args:
            entries: The compared controllers, by name.

        Returns:
            One picture, or none if the plant has only one state or the task has scenarios.
        """
        task = self._task
        if task.plant.n_states == 1 or task.scenarios:
            return []
        starts = np.unique(tuning_cases(task).values[:, : task.plant.n_states], axis=0)
        cases = task.case_set.nominal_cases(thinned(starts, _MOST_PORTRAIT_RUNS))
        runs = {name: responses(task, entry.law, cases, task.steps) for name, entry in entries.items()}
        proofs = {name: entry.certificate for name, entry in entries.items() if entry.certificate is not None}
        caption = "Runs of the nominal plant from the start set."
        if task.plant.n_states == 3:
            caption += " The region is a slice, with the other state at its target."
        return [picture("Phase portraits", caption, plots.phase_portraits(task, runs, proofs))]

    @styled()
    def trade_off(self, entries: Entries, tightest: Sequence[str]) -> list[Picture]:
        """Draw the controllers' measures of two objectives against each other.

        Args:
            entries: The compared controllers, by name.
            tightest: The names of the objectives, with the two to draw first.

        Returns:
            One picture, or none if there is only one objective.
        """
        if len(self._task.objectives) == 1:
            return []
        measures = {name: list(entry.score.measures.values()) for name, entry in entries.items()}
        blends = _fixed_blends(self._task, entries)
        caption = "Lower is better, and green meets both objectives. Points on the far edges never settle."
        if blends:
            caption += " Numbers give the weight on the first subcontroller."
        shown = sorted(map(list(self._task.objectives).index, tightest[:2]))
        return [picture("Trade-off", caption, plots.trade_off(self._task, shown, measures, blends))]

    @styled()
    def learning_curve(self, learning: Learning | None) -> list[Picture]:
        """Draw each objective's satisfaction over the training.

        Args:
            learning: The record of the training, if there was any.

        Returns:
            One picture, or none if there is no curve.
        """
        if learning is None or not learning.curve:
            return []
        caption = "Satisfaction of each trial."
        if isinstance(learning.training, NetworkTraining):
            caption = "The deterministic policy on the tuning cases, with slightly narrower bands and limits."
        return [picture("Learning curve", caption, plots.learning_curve(self._task, learning))]

    @styled()
    def reward_surface(self) -> list[Picture]:
        """Draw the fuzzy term of the training reward, if the task's learner uses one."""
        if (rules := fuzzy_rules(self._task)) is None:
            return []
        caption = "The fuzzy term of the training reward."
        return [picture("Reward surface", caption, plots.reward_surface(self._task, rules))]

    @styled()
    def control_surfaces(self, entries: Entries) -> list[Picture]:
        """Draw the surface of each scikit-fuzzy system.

        Args:
            entries: The compared controllers, by name.

        Returns:
            A picture for each of their outputs.
        """
        pictures = []
        for name, entry in entries.items():
            if isinstance(system := entry.controller, FuzzySystem):
                for inference in system.inferences:
                    at_rest = system.antecedents(inference, system.rest_reading, system.initial(system.rest_reading))
                    caption = f"What the rules of {name} give for {inference.output.label}."
                    if len(at_rest) > 2:
                        caption += " Its other inputs are at rest."
                    pictures.append(picture("Control surface", caption, plots.control_surface(inference, at_rest)))
        return pictures


def _shown_time(task: Task, entries: Entries, runs: Mapping[str, Trajectory]) -> float:
    """The seconds to show: a while after every controller has settled or missed its deadline, and each peak is over."""
    if task.has_profiles:
        return task.horizon
    times = []
    for name, objective in task.objectives.items():
        if objective.settles:
            measures = [entry.score.measures[name] for entry in entries.values()]
            times += [objective.good, *(time if 0 < time < math.inf else objective.bad for time in measures)]
    if times and task.scenarios:
        working = [runs[name] for name, entry in entries.items() if entry.score.min_satisfaction > 0]
        peaks = [objective.signal for objective in task.objectives.values() if objective.kind == "peak"]
        times += [_time_of_recovery(run, signal) for run in working for signal in peaks if signal in task.set_points]
    return min(task.scored_steps * task.plant.dt, task.latest_event + _SHOWN_TIME * max(times, default=math.inf))


def _time_of_recovery(runs: Trajectory, signal: str) -> float:
    sizes = np.abs(runs.errors(signal))
    still_large = sizes > _RECOVERED * sizes.max(axis=1, keepdims=True)
    return float(np.where(still_large, runs.t - runs.event[:, None], 0.0).max())


def _fixed_blends(task: Task, entries: Entries) -> dict[float, list[float]]:
    """The measures of fixed weights on the first supervisor's two subcontrollers, if there is one."""
    supervisors = [entry.controller for entry in entries.values() if isinstance(entry.controller, Supervisory)]
    pairs = [each.subcontrollers for each in supervisors if len(each.subcontrollers) == 2]
    if not pairs:
        return {}
    even = Supervisory.over(pairs[0], [0.5, 0.5])
    cases = tuning_cases(task)

    def blend(weight: Vector) -> Supervisory:
        rules = even.rules.model_copy(update={"consequents": array([weight[0], 1 - weight[0]])})
        return even.model_copy(update={"rules": rules})

    outcomes = Scorer(task, blend, 1).run(cases.values, _BLEND_WEIGHTS[:, None])
    worst = counted_measures(task, cases, outcomes).max(axis=1)
    return dict(zip(_BLEND_WEIGHTS, worst.tolist(), strict=True))
