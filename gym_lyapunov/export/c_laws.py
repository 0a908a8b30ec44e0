"""What the template of each kind of law needs: its tables, and the C expressions that they multiply."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import LQG, LQR, PID, Controller
from gym_lyapunov.export.c_program import entries
from gym_lyapunov.export.stages import whole_law
from gym_lyapunov.symbolic.scalars import LEAST_DIVISOR


class _Corner(NamedTuple):
    """Of a cell of the gain schedule: whether it is the upper one on each axis, and its distance from the lowest."""

    is_upper: tuple[bool, ...]
    offset: int


class _Table(NamedTuple):
    """A `FeedforwardTable` with only the signals that it moves."""

    target: str
    points: np.ndarray
    signals: list[str]
    excess: np.ndarray


def is_written_out(controller: Controller) -> bool:
    """Tell whether a controller's C is written step by step with named gains, and is not just its traced law."""
    return isinstance(controller, PID | LQR | LQG) and not controller.has_own_law


def n_sums(controller: Controller) -> int:
    """Count the running sums in the memory of a controller that is written out."""
    if isinstance(controller, PID):
        return 2 * len(controller.loops)  # each has room for a filter and an integral, so that a 0 can be retuned
    past = controller.estimator.n_past * len(controller.inputs) if isinstance(controller, LQG) else 0
    return controller.n_memory - past


def law_values(controller: Controller, single: bool, y: Mapping[str, str]) -> dict[str, object]:
    """Choose the template of a controller's law, and compute its values.

    Args:
        controller: The controller.
        single: Whether it is to run in float32.
        y: The C name of each measurement's index.

    Returns:
        The values by name. `body` is the template's name, and `n_memory` the length of the memory. `n_lost` more
        entries hold what rounding has lost of the running sums.
    """
    if not is_written_out(controller):
        return {"body": "program", "n_lost": 0, **whole_law(controller, single)._asdict()}
    if isinstance(controller, PID):
        own = _of_a_pid(controller)
    elif isinstance(controller, LQR):
        own = _of_state_feedback(controller, y)
    else:
        assert isinstance(controller, LQG)
        own = _of_an_lqg(controller, y)
    memory = {"n_memory": controller.n_memory, "n_lost": n_sums(controller) if single else 0}
    return memory | _of_the_equilibrium(controller) | own


def _of_the_equilibrium(controller: Controller) -> dict[str, object]:
    sizes = {"x": controller.states, "y": controller.measured, "u": controller.inputs}
    signals = [entry for part, names in sizes.items() for entry in entries(f"at->{part}", len(names))]
    forward = controller.feedforward
    if forward is None:
        at_rest = np.concatenate([controller.rest_state, controller.rest_state, controller.rest_input])
        return {"steady_signals": signals, "equilibrium": at_rest[None, :, None], "axes": [], "tables": []}
    counts = [len(axis.points) for axis in forward.schedule]
    strides = [int(np.prod(counts[place + 1 :])) for place in range(len(counts))]
    corners = itertools.product([False, True], repeat=len(counts))
    moving = [(table, np.asarray(table.excess.any(axis=0))) for table in forward.bends]
    return {
        "steady_signals": signals,
        "equilibrium": forward.rest[..., None],
        "axes": forward.schedule,
        "strides": strides,
        "corners": [_Corner(corner, int(np.dot(corner, strides))) for corner in corners],
        "tables": [
            _Table(table.target, table.points, list(itertools.compress(signals, moves)), table.excess[:, moves])
            for table, moves in moving
            if moves.any()
        ],
    }


def _of_a_pid(pid: PID) -> dict[str, object]:
    unscheduled = np.ones((pid.n_points, 3))
    return {
        "body": "pid",
        "n_memory": n_sums(pid),
        "least_divisor": LEAST_DIVISOR,
        "factors": [np.transpose(loop.schedule or unscheduled) for loop in pid.loops],
    }


def _of_state_feedback(lqr: LQR, y: Mapping[str, str]) -> dict[str, object]:
    return {
        "body": "lqr",
        "inverse_integral_gain": None if lqr.integral is None else np.linalg.pinv(lqr.integral.gain),
        "first_errors": [f"(y[{y[name]}] - nominal_state[{place}])" for place, name in enumerate(lqr.states)],
    }


def _of_an_lqg(lqg: LQG, y: Mapping[str, str]) -> dict[str, object]:
    estimator = lqg.estimator
    n_states = len(lqg.states)
    inputs = range(len(lqg.inputs))
    signals = [y[lqg.measured[place]] for place in lqg.signal_places]
    past = [[f"memory[PAST + {age * len(inputs) + i}]" for i in inputs] for age in range(estimator.n_past)]
    by_age = [entries("u", len(inputs)), *past]
    given = entries("given", len(lqg.rest_reading))
    measured, targets, path = (list(part) for part in np.split(given, np.cumsum([len(y), len(lqg.targets)])))
    on_the_plant = [f"given[{y[name]}]" if name in y else own for name, own in zip(lqg.targets, targets, strict=True)]
    return {
        "body": "lqg",
        "model_change": estimator.a - np.eye(estimator.size),
        "holding_states": estimator.holding[:, :n_states],
        "holding_inputs": estimator.holding[:, n_states:],
        "at_rest": [*entries("at->x", n_states), *(f"at->y[{y[lqg.measured[place]]}]" for place in estimator.lagged)],
        "signal_errors": [f"(reading[{name}] - at->y[{name}])" for name in signals],
        "input_errors": [f"(u[{i}] - at->u[{i}])" for i in inputs],
        "on_their_way": [f"({row[i]} - held[{i}])" for row in past[: max(estimator.delays)] for i in inputs],
        "arriving": [f"({by_age[age][i]} - at->u[{i}])" for age in estimator.delays for i in inputs],
        "newer_inputs": [entry for row in by_age[:-1] for entry in row],
        "given_reading": given,
        "shaped_reading": [*measured, *entries("targets", len(targets)), *path],
        "reading_on_the_plant": [*measured, *on_the_plant, *path],
    }
