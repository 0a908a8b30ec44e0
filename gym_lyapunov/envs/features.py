"""What a policy sees of a task, and where its correction fades out or is switched off."""

from collections.abc import Callable

import numpy as np

from gym_lyapunov.controllers import Controller, Features
from gym_lyapunov.controllers.filter_bank import FilterBank, FilteredSensor
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.objectives.kind import LEAST_TOLERANCE
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.repetition import record
from gym_lyapunov.tasks import Task

START_SLACK = 0.01  # of each signal's scale: a start this near to one of the spec's counts as that
_N_FILTERS = 4
_LONGEST_FILTER = 0.1  # of the horizon, which is about the time that a good loop takes to settle
_GATE_SIZE = 0.05  # the scaled error at which half of a correction acts
_UNMOVED = 1e-6  # a scaled feature that stays within this at every operating point counts as zero there
_ROUNDING = 1e-6  # of a set-point or a measured parameter, which an export may hold in float32
_NOISE_REACH = 6  # standard deviations, which a sensor's noise is taken never to exceed
_NOTHING = 1e-9  # a value that never exceeds this is rounding, and gets a scale of 1


def features_of(task: Task, base: Controller | None, card: Scorecard | None, memory: bool = False) -> Features:
    """Choose what a policy observes, and how that is scaled.

    Args:
        task: The task.
        base: The controller that the policy corrects, if any.
        card: The objectives whose progress is observed too, or None for no progress.
        memory: Whether the policy gets a bank of filters on the sensors, in an ideal loop too. It cannot have a `base`.

    Returns:
        Features on the state in an ideal loop. In any other they are on the estimate of `base` or, without one, on the
        sensors and set-points.
    """
    if task.ideal and not memory:
        return Features(center=task.operating_point.x, scale=task.scaling.x, scorecard=card)
    if base is not None:
        sizes = _estimate_scale(task, base)
        return Features(center=np.zeros(len(sizes)), scale=sizes, scorecard=card, sees="estimate")
    interface = task.frame
    scales = task.scales
    spans = np.abs(task.corner_points.params - task.plant.parameter_values(task.varied)).max(axis=0)
    scales |= {name: span for name, span in zip(task.varied, spans, strict=True) if span}
    scale = [scales.get(name, 1.0) for name in (*interface.measured, *interface.targets)]
    filters = filter_bank(task) if memory else None
    center = interface.rest_reading
    return Features(center=center, scale=np.array(scale), scorecard=card, sees="sensors", filters=filters)


def filter_bank(task: Task) -> FilterBank:
    """Choose the filters that are a policy's memory.

    Args:
        task: The task.

    Returns:
        Filters on every input and every measured state or output, from one sample to a tenth of the horizon.
    """
    interface = task.frame
    set_points = {name: len(interface.measured) + place for place, name in enumerate(interface.targets)}
    sensors = []
    for place in interface.signal_places:
        name = interface.measured[place]
        bands = [each.band for each in task.objectives.values() if each.signal == name and each.band and each.is_plain]
        tolerance = min(bands, default=LEAST_TOLERANCE * task.scales[name])
        sensors.append(
            FilteredSensor(
                place=place,
                target=set_points.get(name),
                tolerance=tolerance,
                integrated=name in task.regulated and name in task.held,  # or no input could bring it to rest
                wraps=name in task.wrap,
            )
        )
    return FilterBank(
        sensors=tuple(sensors),
        time_constants=tuple(np.geomspace(1, max(_LONGEST_FILTER * task.steps, _N_FILTERS), _N_FILTERS)),
        input_center=task.operating_point.u,
        input_scale=task.scaling.u,
    )


def gate_of(task: Task, base: Controller, features: Features) -> tuple[float, ...]:
    """Choose the weights of the gate, which fades a correction out at an equilibrium.

    A feature that is not zero at every operating point cannot tell that the loop is at rest, so it has no weight.

    Args:
        task: Gives the operating points.
        base: The controller that is corrected.
        features: What the policy observes.

    Returns:
        The weight on each scaled feature.
    """
    loop_setup = task.loop_setup._replace(case_layout=task.case_layout)
    loop = ClosedLoop(Process(task.plant, loop_setup, peaks=False), base)

    def scaled(flat: Vector) -> Vector:
        state = loop.layout.split(flat)
        return features.scaled(loop.process.reading(state.process, base), [base], state.memory)

    moves = np.abs(_at_equilibria(task, loop, scaled)).max(axis=0) > _UNMOVED
    if features.sees == "estimate":
        moves[base.n_errors :] = True  # also where this spec keeps them still, since a user may move any of them
    return tuple(np.where(moves, 0.0, 1 / _GATE_SIZE))


def specified_range(task: Task, base: Controller) -> TrainedRange | None:
    """Find how far a task's cases move the set-points and measured parameters of a controller.

    Args:
        task: Gives the cases.
        base: The controller that is corrected.

    Returns:
        Those ranges, with slack for rounding and for sensor errors. None if the controller reads neither kind.
    """
    targets = {name: task.span_of_target(name, value) for name, value in base.nominal_targets.items()}
    parameters = {name: task.span_of_parameter(name) for name in task.measured_parameters if name in base.measured}
    scales = task.scales
    slack = {
        name: _ROUNDING * (scales.get(name, 0.0) + max(map(abs, ends))) for name, ends in (targets | parameters).items()
    }
    for name in parameters:
        slack[name] += _sensor_error(task, name)
    if not slack:
        return None
    return TrainedRange(targets=targets, parameters=parameters, slack=slack, wait=task.scored_steps)


def specified_starts(
    task: Task, base: Controller, cases: np.ndarray, boxes: np.ndarray
) -> tuple[dict[str, tuple[float, float]], ...]:
    """Find the ranges of a controller's first measurements in a task's cases.

    Args:
        task: The task.
        base: The controller that is corrected.
        cases: A sample of the task's cases, of shape (n_cases, the size of a case).
        boxes: The index of the box that each case came from, of shape (n_cases,).

    Returns:
        Each measured signal's (low, high), with slack. The first mapping is for steady operation, and there is another
        for each box of cases that starts away from it.
    """
    loop = ClosedLoop(Process(task.plant, task.loop_setup, peaks=False), base)
    names = [name for name in base.measured if name in task.signals]
    places = [base.measured.index(name) for name in names]

    def measured(state: Vector) -> Vector:
        return loop.process.reading(loop.layout.split(state).process, base)[places]

    at_rest = _at_equilibria(task, loop, measured)
    first = trace(lambda case: measured(loop.initial(case)), cases.shape[1])(cases)
    displaced = task.loop_setup.case_layout.resolve_all(cases).steady[:, 0] == 0
    groups = [at_rest, *(first[boxes == box] for box in np.unique(boxes[displaced]))]
    slack = np.array([START_SLACK * task.scales[name] + _sensor_error(task, name) for name in names])
    spans = (np.column_stack([group.min(axis=0) - slack, group.max(axis=0) + slack]) for group in groups)
    return tuple({name: (low, high) for name, (low, high) in zip(names, span.tolist(), strict=True)} for span in spans)


def _at_equilibria(task: Task, loop: ClosedLoop, function: Callable[[Vector], Vector]) -> np.ndarray:
    """A function of the loop's state, with a row for each operating point."""
    points = task.corner_points
    arguments = points.x, points.u, points.params, points.targets
    sizes = [each.shape[1] for each in arguments]
    traced = trace(lambda *point: function(loop.at_equilibrium(*point)), *sizes)
    return traced(*arguments)


def _sensor_error(task: Task, name: str) -> float:
    return _NOISE_REACH * task.sensed[name].noise + task.sensed[name].resolution


def _estimate_scale(task: Task, base: Controller) -> np.ndarray:
    """The largest size of each entry of the base's estimate, in its runs from both ends of each box of cases."""
    loop = ClosedLoop(Process(task.plant, task.loop_setup, peaks=False), base)

    def step(state: Vector) -> tuple[Vector, ...]:
        now = loop.layout.split(state)
        inside = task.plant.inside(loop.true_state(state))
        next_state = loop.step(state)[0]
        estimate = base.estimate(loop.process.reading(now.process, base), now.memory)
        return next_state, np.where(inside, estimate, 0)

    traced = trace(step, loop.layout.size)
    starts = trace(loop.initial, task.case_set.boxes.shape[2])(np.vstack(list(task.case_set.boxes)))
    seen = record(traced, starts, task.tuning_steps, traced.n_out - traced.n_in)
    sizes = np.abs(np.nan_to_num(seen, posinf=0, neginf=0)).max(axis=(0, 1))
    return np.where(sizes > _NOTHING, sizes, 1.0)
