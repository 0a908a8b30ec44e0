"""The replay of a score's hardest runs on the user's own function, which must agree before the score is reported."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.analysis.scoring.responses import objective_errors, response
from gym_lyapunov.analysis.scoring.scores import Score, score
from gym_lyapunov.arrays import thinned
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import JsonObject
from gym_lyapunov.loop import ClosedLoop, Process, Trajectory
from gym_lyapunov.plants.adapters.fidelity import require_same_values
from gym_lyapunov.plants.integration.reference import Reference, StalledError
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.angles import nearest_angle
from gym_lyapunov.tasks import Task

_AGREEMENT = 0.005  # the most by which the satisfactions of a run and of its replay may differ
_RUN_ERROR = 1e-3  # of a state's scale: runs further apart than this have their integrator checked
_AT_REST = 1e-3  # of a state's scale: once the model moves less than this, there is nothing more to compare
_MOST_CALLS = 40_000  # of the user's function in one run, which is about a second
_MOST_CHECKED = 256  # points of a run at which the trace is compared with direct calls


class Confirmed(NamedTuple):
    """A score that the replay on the user's function agrees with.

    Attributes:
        task: The task on which it was found, whose integrator may have been refined.
        score: The score.
        was_accurate: As in `Replayed`.
    """

    task: Task
    score: Score
    was_accurate: bool


class Replayed(NamedTuple):
    """The outcome of a replay.

    Attributes:
        task: The very task that was given if all runs agree, or else one with a finer integrator.
        was_accurate: Whether the given integrator met its tolerance on any runs that differed. They then differed only
            because they lie on the very edge of a band or a limit.
    """

    task: Task
    was_accurate: bool


class Continuous(NamedTuple):
    """A score on the differential equation itself, or why that could not be simulated.

    Attributes:
        score: The score under an accurate integrator, or None if there is none.
        refusal: The message of the error that prevented it.
    """

    score: Score | None
    refusal: str = ""

    def as_json(self) -> JsonObject:
        """The "continuous" entry of result.json."""
        return {"refused": self.refusal} if self.score is None else self.score.as_json()


class _Disagreement(NamedTuple):
    how: str
    points: np.ndarray  # the run, as rows of (x, u, varied parameters)


def confirmed_score(task: Task, controller: Controller, seed: int = 0) -> Confirmed:
    """Score a controller and replay its hardest runs, refining the integrator until the two agree.

    Args:
        task: The task to score on.
        controller: The controller that closes the loop.
        seed: Picks the cases inside the ranges.

    Returns:
        The score, and the task with that integrator.

    Raises:
        InputError: If the controller does not fit the task, or the replay cannot be made to agree.
    """
    result = score(task, controller, final_cases(task, seed))
    refined, was_accurate = replayed(task, controller, result.hardest_cases)
    if refined is task:
        return Confirmed(task, result, was_accurate)
    again = confirmed_score(refined, controller, seed)
    return again._replace(was_accurate=was_accurate and again.was_accurate)


def replayed(task: Task, controller: Controller, cases: np.ndarray) -> Replayed:
    """Repeat runs with SciPy's solver on the user's function, and refine the integrator where they differ.

    Under an integrator that the user fixed, the model is what was asked for, and only its trace is checked.

    Args:
        task: The task to score on.
        controller: The controller that closes the loop.
        cases: Of shape (n_cases, case size).

    Returns:
        The task on which all runs agree.

    Raises:
        InputError: If the trace differs from the function, or no integrator is fine enough.
    """
    was_accurate = True
    for case in cases:
        while found := _disagreement(task, controller, case):
            with located(f"plant: under SciPy's solver, {found.how}"):
                was_accurate = was_accurate and task.plant.is_accurate_along(found.points, task.varied)
                task = task.with_plant(task.plant.refined_along(found.points, task.varied))
    return Replayed(task, was_accurate)


def on_the_continuous_plant(task: Task, controller: Controller, seed: int = 0) -> Continuous | None:
    """Score a controller under an accurate integrator, if the user fixed another one.

    Args:
        task: The task to score on.
        controller: The controller that closes the loop.
        seed: Picks the cases inside the ranges.

    Returns:
        That score, or why there is none. None if the plant is discrete or its integrator is not fixed.
    """
    plant = task.plant
    if plant.fixed_integrator is None or plant.method == "discrete":
        return None
    try:
        accurate = task.changed(plant=replace(plant, method="rk4", substeps=None), baselines={})
        return Continuous(confirmed_score(accurate, controller, seed).score)
    except InputError as error:
        return Continuous(None, str(error))


def _disagreement(task: Task, controller: Controller, case: np.ndarray) -> _Disagreement | None:
    """How the replay of one case differs from the model's run, if it does."""
    plant = task.plant
    model = _until_settled(task, response(task, controller, case, task.scored_steps))
    points = model.points()
    with located("plant: dynamics"):
        require_same_values(plant.physics, thinned(points, _MOST_CHECKED), task.varied)
    if plant.fixed_integrator is not None:
        return None
    try:
        true = _true_run(task, controller, case, model)
    except StalledError:
        return _Disagreement("a run stalls", points)
    if true.within_limits and len(true.u) < len(model.u):  # of so long a run, the remainder is checked sample by sample
        if not plant.is_accurate_along(points, task.varied):
            return _Disagreement("a run takes another course", points)
        model = model.first(len(true.u))
    how = _difference(task, model, true)
    return None if how is None else _Disagreement(how, true.points())


def _until_settled(task: Task, run: Trajectory) -> Trajectory:
    """The run up to a limit, or until it barely moves and every band is decided."""
    if not run.within_limits:
        return run.first(int(run.inside.argmin()))
    active = (np.abs(run.x - run.x[-1]) > _AT_REST * task.scaling.x).any(axis=1)
    active |= (run.references != run.references[-1]).any(axis=1)
    active[1:] |= (run.changing != run.changing[-1]).any(axis=1)
    last = np.flatnonzero(active).max(initial=0)
    for item, measure in zip(task.objectives.values(), _measures(task, run), strict=True):
        if item.settles and np.isfinite(measure):
            last = max(last, round((float(run.event) + measure) / task.plant.dt))
    return run.first(min(last + 2, len(run.u)))


def _true_run(task: Task, controller: Controller, case: np.ndarray, model: Trajectory) -> Trajectory:
    """The model's run again, with SciPy's solver on the user's functions in place of the traced plant.

    A sensor errs just as it did in the model's run. Otherwise one count of its resolution would set the two apart.
    For the same reason, an input takes the level that it took there, plus any difference in the command.
    """
    plant = task.plant
    loop = ClosedLoop(Process(task.plant, task.loop_setup), controller)
    process = loop.process
    first = loop.layout.split(trace(loop.initial, len(case))(case))
    names = list(dict.fromkeys([*task.varied, *model.changing_names]))
    parameters = np.reshape([model.parameter(name) for name in names], (len(names), len(model.u))).T
    delay_errors = process.delay_errors(first.process)
    calls = 0

    @cache
    def reference(fraction: float) -> Reference:
        return Reference(plant.physics, names, fraction * plant.dt, plant.state_limits, task.scaling.x)

    def advance(fraction: float, x: Vector, u: Vector) -> tuple[Vector, ...]:
        nonlocal calls
        calls -= reference(fraction).calls
        motion = reference(fraction).solve(x, u, parameters[step])
        calls += reference(fraction).calls
        return motion.path[-1], *motion.extremes

    def outputs(chosen: Sequence[str], x: Vector, u: Vector, sample: int) -> Vector:
        own = parameters[min(sample, len(parameters) - 1)]
        return plant.readout(chosen, x, u, plant.physics.params_at(names, own))

    lags = dict(zip(task.sensed, process.sensors.lengths, strict=True))
    read = [(place, name) for place, name in enumerate(plant.signals_for(controller.measured)) if name in task.signals]
    law = trace(controller.law, model.reading.shape[1], controller.n_memory)
    memory = model_memory = first.memory
    queue = process.layout.split(first.process).queue
    states_and_outputs = [model.states_and_outputs[0]]
    inside = [True]
    inputs: list[tuple[Vector, Vector]] = []
    while (step := len(inputs)) < len(model.u) and inside[-1] and calls < _MOST_CALLS:
        reading = model.reading[step].copy()
        for place, name in read:
            then = max(step - lags[name], 0)
            departure = states_and_outputs[then] - model.states_and_outputs[then]
            own = departure[task.signals.index(name)]
            reading[place] += nearest_angle(own, 0.0) if name in task.wrap else own
        u, memory = np.split(law(reading, memory), [plant.n_inputs])
        if plant.resolution is not None:
            model_command, model_memory = np.split(law(model.reading[step], model_memory), [plant.n_inputs])
            u = model.u[step] + u - model_command
        lines, queue = process.actuated_plant.commanded(queue, u)
        moved = process.actuated_plant.move(states_and_outputs[-1][: plant.n_states], lines, advance, delay_errors)
        states_and_outputs.append(np.concatenate([moved.x, outputs(task.outputs, moved.x, moved.applied, step + 1)]))
        inputs.append((u, moved.applied))
        extremes = process.extremes(moved, lambda x, given: outputs(list(plant.limits), x, given, len(inputs) - 1))
        inside.append(bool(plant.within_limits(np.array(extremes)).all()))
    u, applied = np.swapaxes(inputs, 0, 1)
    return replace(
        model.first(len(u)),
        states_and_outputs=np.array(states_and_outputs),
        inside=np.array(inside),
        u=u,
        applied=applied,
    )


def _measures(task: Task, run: Trajectory) -> np.ndarray:
    """Each objective's measure of a recorded run, which is taken to stay as it ends."""
    card = task.scorecard
    event = round(float(run.event) / card.dt)
    measures = []
    for item, errors in zip(task.objectives.values(), objective_errors(task, run), strict=True):
        if not item.settles:
            samples = card.steps + (item.signal in card.states)
            errors = np.pad(errors[:samples], (0, max(samples - len(errors), 0)), mode="edge")
        if item.definition.from_the_event:
            errors = errors[min(event, len(errors) - 1) :]
        if item.definition.counts_the_first_move and item.signal in card.inputs:
            errors = np.r_[0.0, errors]
        measures.append(item.measure(errors, card.dt, stepwise=item.signal in card.inputs))
    return np.array(measures)


def _difference(task: Task, model: Trajectory, true: Trajectory) -> str | None:
    """How the true run differs from the model's, in a way that matters."""
    if model.within_limits != true.within_limits:
        return "a run keeps the limits" if true.within_limits else "a run exceeds a limit"
    if not true.within_limits:
        return None
    satisfactions = [task.scorecard.satisfaction(_measures(task, run)) for run in (model, true)]
    for name, simulated, replayed in zip(task.objectives, *satisfactions, strict=True):
        if abs(simulated - replayed) > _AGREEMENT:
            return f'the objective "{name}" scores {replayed:.3f} and not {simulated:.3f}'
    # An unstable or chaotic loop drifts apart whatever the integrator, so the error of single samples decides.
    apart = (np.abs(model.x - true.x) > _RUN_ERROR * task.scaling.x).any()
    if apart and not task.plant.is_accurate_along(true.points(), task.varied):
        return "a run takes another course"
    return None
