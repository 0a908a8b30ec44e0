"""No score is reported until its hardest runs have been repeated on the user's own function."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.cases import final_cases
from gym_lyapunov.analysis.responses import response
from gym_lyapunov.analysis.scoring import Score, score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import JsonObject
from gym_lyapunov.loop import Trajectory
from gym_lyapunov.plants.fidelity import require_same_values
from gym_lyapunov.plants.reference import Reference, StalledError
from gym_lyapunov.symbolic import trace
from gym_lyapunov.tasks import Task

_AGREEMENT = 0.005  # in satisfaction
_RUN_ERROR = 1e-3  # of a state's scale: runs further apart than this have their integrator checked
_AT_REST = 1e-3  # of a state's scale: once the model moves less than this, there is nothing more to compare
_MOST_CALLS = 150_000  # of the user's function in one run, which is some seconds
_MOST_CHECKED = 256  # points of a run at which the trace is compared with direct calls


class Confirmed(NamedTuple):
    """A score that the user's function bears out, and the task, perhaps refined, on which it was found."""

    task: Task
    score: Score


class Continuous(NamedTuple):
    """A score on the differential equation itself, or why that could not be simulated."""

    score: Score | None
    refusal: str = ""

    def as_json(self) -> JsonObject:
        return {"refused": self.refusal} if self.score is None else self.score.as_json()


class _Disagreement(NamedTuple):
    how: str
    points: np.ndarray  # the run, as rows of (x, u, uncertain parameters)


def confirmed_score(task: Task, controller: Controller, seed: int = 0) -> Confirmed:
    """Score and replay, refining the integrator until the two agree."""
    result = score(task, controller, final_cases(task, seed))
    refined = replayed(task, controller, result.hardest_cases)
    return Confirmed(task, result) if refined is task else confirmed_score(refined, controller, seed)


def replayed(task: Task, controller: Controller, cases: np.ndarray) -> Task:
    """The task itself if SciPy's solver on the user's function bears out these runs, or else one that is finer.

    Under an integrator that the user fixed, the model is what was asked for, and only its trace is checked.
    """
    for case in cases:
        while found := _disagreement(task, controller, case):
            with located(f"plant: under SciPy's solver, {found.how}"):
                task = task.with_plant(task.plant.refined_along(found.points, list(task.uncertain)))
    return task


def on_the_continuous_plant(task: Task, controller: Controller, seed: int = 0) -> Continuous | None:
    """Where the user fixed the integrator of a differential equation, the score under an accurate one."""
    plant = task.plant
    if plant.fixed_integrator is None or plant.method == "discrete":
        return None
    try:
        accurate = task.changed(plant=replace(plant, method="rk4", substeps=None), baselines={})
        return Continuous(confirmed_score(accurate, controller, seed).score)
    except InputError as error:
        return Continuous(None, str(error))


def _disagreement(task: Task, controller: Controller, case: np.ndarray) -> _Disagreement | None:
    plant, params = task.plant, case[task.plant.n_states :]
    model = _until_rest(task, response(task, controller, case, task.scored_steps))
    points = model.points(params)
    with located("plant: dynamics"):
        require_same_values(plant.physics, points[:: -(-len(points) // _MOST_CHECKED)], list(task.uncertain))
    if plant.fixed_integrator is not None:
        return None
    try:
        true = _true_run(task, controller, case, len(model.u))
    except StalledError:
        return _Disagreement("a run stalls", points)
    if true.within_limits and len(true.u) < len(model.u):  # of so long a run, the rest is checked sample by sample
        if not plant.is_accurate_along(points, list(task.uncertain)):
            return _Disagreement("a run takes another course", points)
        model = model.first(len(true.u))
    how = _difference(task, params, model, true)
    return None if how is None else _Disagreement(how, true.points(params))


def _until_rest(task: Task, run: Trajectory) -> Trajectory:
    """The run up to a limit, or until it barely moves and every band is decided."""
    if not run.within_limits:
        return run.first(int(run.inside.argmin()))
    active = (np.abs(run.x - run.x[-1]) > _AT_REST * task.scaling.x).any(axis=1)
    last = np.flatnonzero(active).max(initial=0)
    for item, measure in zip(task.objectives.values(), _measures(task, run), strict=True):
        if item.settles and np.isfinite(measure):
            last = max(last, round(measure / task.plant.dt))
    return run.first(min(last + 2, len(run.u)))


def _true_run(task: Task, controller: Controller, case: np.ndarray, steps: int) -> Trajectory:
    """This loop is written out by hand on purpose: it is the independent check on `ClosedLoop`."""
    plant = task.plant
    start, values = np.split(case, [plant.n_states])
    reference = Reference(plant.physics, list(task.uncertain), plant.dt, plant.state_limits, task.scaling.x)
    law, memory = trace(controller.law, plant.n_states, controller.n_memory), controller.initial(start)
    states, inside = [start], [True]
    inputs: list[np.ndarray] = []
    while len(inputs) < steps and inside[-1] and reference.calls < _MOST_CALLS:
        result = law(states[-1], memory)
        u, memory = result[: plant.n_inputs], result[plant.n_inputs :]
        motion = reference.solve(states[-1], u, values)
        states.append(motion.path[-1])
        inputs.append(u)
        inside.append(bool(plant.inside(motion.extremes).all()))
    return Trajectory(plant, np.array(states), np.array(inputs), np.array(inputs), np.array(inside), task.rest_of(case))


def _measures(task: Task, run: Trajectory) -> np.ndarray:
    """Each objective's measure of a recorded run, which is taken to stay as it ends."""
    card, measures = task.scorecard, []
    for item in task.objectives.values():
        errors = run.errors(item.signal)
        if not item.settles:
            samples = card.steps + (item.signal in card.states)
            errors = np.pad(errors[:samples], (0, max(samples - len(errors), 0)), mode="edge")
        if item.rate in card.inputs:
            errors = np.r_[0.0, errors]
        measures.append(item.measure(errors, card.dt))
    return np.array(measures)


def _difference(task: Task, params: np.ndarray, model: Trajectory, true: Trajectory) -> str | None:
    """How the true run differs from the model's, in a way that matters."""
    if model.within_limits != true.within_limits:
        return "a run keeps the limits" if true.within_limits else "a run exceeds a limit"
    if not true.within_limits:
        return None
    degrees = [task.scorecard.satisfaction(_measures(task, run)) for run in (model, true)]
    for name, simulated, replayed in zip(task.objectives, *degrees, strict=True):
        if abs(simulated - replayed) > _AGREEMENT:
            return f"the objective {name} scores {replayed:.3f} and not {simulated:.3f}"
    # An unstable or chaotic loop drifts apart whatever the integrator, so the error of single samples decides.
    apart = (np.abs(model.x - true.x) > _RUN_ERROR * task.scaling.x).any()
    if apart and not task.plant.is_accurate_along(true.points(params), list(task.uncertain)):
        return "a run takes another course"
    return None
