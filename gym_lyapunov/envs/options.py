"""The options of a reset: a start state, or a scenario and the values of its parameters and set-points."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.errors import InputError, finite_array, number, require_known
from gym_lyapunov.loop.cases import CaseLayout
from gym_lyapunov.tasks.case_set import CaseSet

_OF_A_CASE = ("scenario", "params", "target")


class ChosenCases(NamedTuple):
    """The cases that a reset's options leave to draw from.

    Attributes:
        boxes: Of shape (n_boxes, 2, the size of a case).
        judged: Which objectives count on which box, of shape (n_boxes, n_objectives).
    """

    boxes: np.ndarray
    judged: np.ndarray


Start = np.ndarray | ChosenCases | None
"""A start state, with or without a row for each lane; or the cases to draw from; or None to draw from all."""


def chosen_start(model: EnvModel, options: Mapping[str, object] | None, lanes: int | None = None) -> Start:
    """Check the options of a reset.

    Args:
        model: The env.
        options: None, or a mapping with `state`. A task's env takes `scenario`, `params` and `target` in its place.
        lanes: If given, the state may have a row for each of this many lanes.

    Returns:
        What they choose.

    Raises:
        InputError: If an option or a name is unknown, the state is misshapen, or a value lies outside its range.
    """
    if not options:
        return None
    require_known("reset option", options, ["state", *(_OF_A_CASE if model.case_set else ())])
    if "state" not in options:
        assert model.case_set is not None
        return _chosen_cases(model.case_set, options)
    if len(options) > 1:
        raise InputError("a start state has no scenario. Give either state, or scenario, params and target.")
    state = np.array(options["state"], dtype=object)
    batch_shape = (lanes,) if lanes and state.ndim == 2 else ()
    return finite_array("the start state", state.tolist(), (*batch_shape, model.plant.n_states))


def _chosen_cases(case_set: CaseSet, options: Mapping[str, object]) -> ChosenCases:
    """The scenarios that can take all the given values, each narrowed to those."""
    names = [group.name for group in case_set.groups]
    rows = list(range(len(names)))
    if "scenario" in options:
        require_known("scenario", [str(options["scenario"])], names)
        rows = [names.index(str(options["scenario"]))]
    boxes = {}
    refusals = []
    for row in rows:
        try:
            boxes[row] = _narrowed(case_set, row, options)
        except InputError as error:
            refusals.append(str(error))
    if not boxes:
        raise InputError("\n".join(dict.fromkeys(refusals)))
    return ChosenCases(np.array(list(boxes.values())), case_set.judged[list(boxes)])


def _narrowed(case_set: CaseSet, row: int, options: Mapping[str, object]) -> np.ndarray:
    box = case_set.boxes[row].copy()
    scenario = case_set.groups[row].name
    for option, places in _places(case_set.layout, box[0]).items():
        values = options.get(option, {})
        if not isinstance(values, Mapping):
            raise InputError(f"{option}: give a value for each name, as in {{'name': 1.5}}")
        for name, value in values.items():
            if name not in places:
                varying = ", ".join(places) or "none"
                raise InputError(
                    f"{option}: {name!r} does not vary in the scenario {scenario}, where these do: {varying}"
                )
            box[:, places[name]] = number(f"{option}.{name} in {scenario}", value, *box[:, places[name]])
    return box


def _places(layout: CaseLayout, case: np.ndarray) -> dict[str, dict[str, int]]:
    """Where a case holds each value that its scenario draws. A parameter that it sets overrides the uncertain one."""
    scenario = layout.scenario_of(case)
    uncertain = dict(zip(layout.uncertain, layout.places("uncertain").tolist(), strict=True))
    stepped = dict(zip(layout.stepped, layout.places("params").tolist(), strict=True))
    moved = dict(zip(layout.moved, layout.places("targets").tolist(), strict=True))
    return {
        "params": uncertain | {name: stepped[name] for name in scenario.params},
        "target": {name: moved[name] for name in scenario.target},
    }
