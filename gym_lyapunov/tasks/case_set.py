"""All cases of a task, grouped by where they start and by the objectives that are judged on them.

A case is the vector that defines one simulation: initial state, parameters, signals and noise seed. A box
of cases is two such rows, the lowest and the highest.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.loop.cases import NO_SCENARIO, CaseLayout
from gym_lyapunov.symbolic.angles import nearest_angle
from gym_lyapunov.tasks.spec import Spec

START = "start"
"""What `in` calls the spec's own start."""
_N_DRAWN = 45  # the number of random cases among the representative ones
_N_CORNERS = _N_DRAWN * 2 // 3  # of those; the others start between a corner and the equilibrium


class CaseGroup(NamedTuple):
    """A box of cases, with the objectives that are judged on it.

    Attributes:
        name: `start`, the name of the scenario, or that of the objective whose own start this is.
        box: The lowest and the highest case, of shape (2, the size of a case).
        objectives: The names of the objectives that are judged on it.
    """

    name: str
    box: np.ndarray
    objectives: list[str]


@dataclass(frozen=True, eq=False)
class CaseSet:
    """The cases on which a task's controllers are judged.

    Attributes:
        layout: The format of a case.
        groups: The spec's own start, each scenario, and then the objectives' own starts. No box comes twice.
        objectives: The names of all objectives.
        nominal_state: The state at the nominal equilibrium.
    """

    layout: CaseLayout
    groups: list[CaseGroup]
    objectives: list[str]
    nominal_state: np.ndarray

    @classmethod
    def of(cls, spec: Spec, layout: CaseLayout, nominal_state: np.ndarray) -> Self:
        """Collect the cases of a spec.

        Args:
            spec: The spec.
            layout: The format of its cases.
            nominal_state: The state at the nominal equilibrium. States that a start does not name begin there.

        Returns:
            The cases, grouped.

        Raises:
            InputError: If a start lies outside the state limits, or an objective names an unknown scenario.
        """

        def box(start: Mapping[str, tuple[float, float]], scenario: int = NO_SCENARIO) -> np.ndarray:
            ranges = np.reshape(list(spec.uncertain.values()), (-1, 2)).T
            starts = start_box(spec, start, nominal_state)
            levels = layout.scenarios[scenario].target_levels if scenario > NO_SCENARIO else {}
            for place, name in enumerate(spec.plant.states):
                if name in spec.wrap:  # so that the run ends on the equilibrium's own turn, as bounds and proofs assume
                    middle = starts[:, place].mean()
                    target = float(np.mean(levels.get(name, nominal_state[place])))
                    starts[:, place] += nearest_angle(middle, target) - middle
            return layout.box(starts, ranges, scenario)

        shared: list[CaseGroup] = []
        all_have_own_starts = all(each.start is not None for each in spec.objectives.values())
        if spec.start or not (spec.scenarios or all_have_own_starts):
            with located("start"):
                shared.append(CaseGroup(START, box(spec.start), []))
        for number, (name, scenario) in enumerate(spec.scenarios.items()):
            with located(f"scenarios.{name}.start"):
                # A run takes such a state from its parameters, so the box has only a typical value for it.
                typical = {key: (spec.plant.params[own],) * 2 for key, own in scenario.start_parameters.items()}
                shared.append(CaseGroup(name, box(scenario.start_ranges | typical, number), []))
        groups = list(shared) if spec.start or spec.scenarios else []
        for name, objective in spec.objectives.items():
            with located(f"objectives.{name}.{'in' if objective.start is None else 'start'}"):
                require_known("scenario", objective.scenarios or (), [group.name for group in shared])
                own = [group for group in shared if group.name in (objective.scenarios or [group.name])]
                if objective.start is not None:
                    own = [CaseGroup(name, box(objective.start), [])]
            for group in own:
                same = [known for known in groups if np.array_equal(known.box, group.box)]
                if not same:
                    groups.append(group)
                (same or [group])[0].objectives.append(name)
        return cls(layout, groups, list(spec.objectives), nominal_state)

    @cached_property
    def boxes(self) -> np.ndarray:
        """The box of each group, of shape (boxes, 2, the size of a case)."""
        return np.array([group.box for group in self.groups])

    @cached_property
    def starts(self) -> np.ndarray:
        """The distinct boxes of start states, of shape (boxes, 2, n_states)."""
        return np.unique(self.boxes[..., : len(self.nominal_state)], axis=0)

    @cached_property
    def judged(self) -> np.ndarray:
        """Whether each objective is judged on each box, of shape (boxes, objectives)."""
        return np.array([[name in group.objectives for name in self.objectives] for group in self.groups])

    def judged_in(self, case: np.ndarray) -> list[str]:
        """Find the objectives that count for a case.

        Args:
            case: One case.

        Returns:
            The names of those of every box that holds it. If that leaves none, the names of all objectives.
        """
        groups = [group for group in self.groups if ((group.box[0] <= case) & (case <= group.box[1])).all()]
        names = [name for name in self.objectives if any(name in group.objectives for group in groups)]
        return names or self.objectives

    def judged_with(self, name: str) -> list[str]:
        """Find the objectives that share a box of cases with one objective.

        Args:
            name: That objective's name.

        Returns:
            The names of all that are judged on its first box, itself included.
        """
        return next(group.objectives for group in self.groups if name in group.objectives)

    def box_from(self, starts: np.ndarray) -> np.ndarray:
        """Build a box of cases without a scenario, over the whole of the uncertain ranges.

        Args:
            starts: The rows (low, high) of the start state, of shape (2, n_states).

        Returns:
            The lowest and the highest case.
        """
        return self.layout.box(starts, self.layout.split(self.boxes[0]).uncertain)

    def nominal_cases(self, starts: np.ndarray) -> np.ndarray:
        """Build cases in which the parameters and the set-points are nominal.

        Args:
            starts: Rows of start states, of shape (n_cases, n_states).

        Returns:
            A case for each row.
        """
        nominal = self.layout.box(np.zeros((2, 0)), np.tile(self._nominal_uncertain, (2, 1)))[0]
        return np.hstack([starts, np.tile(nominal, (len(starts), 1))])

    def typical_case(self, scenario: str) -> np.ndarray:
        """Build the typical case of a scenario.

        Args:
            scenario: The name of the scenario, or of another group.

        Returns:
            The case in the middle of its ranges, with the uncertain parameters nominal.

        Raises:
            InputError: If there is no group of that name.
        """
        boxes = {group.name: group.box for group in reversed(self.groups)}
        require_known("scenario", [scenario], boxes)
        case: np.ndarray = boxes[scenario].mean(axis=0)
        self.layout.split(case).uncertain[:] = self._nominal_uncertain
        return case

    @cached_property
    def representative(self) -> np.ndarray:
        """Rows of cases that stand for all. They are the equilibrium, corners of the boxes, and points between."""
        rng = np.random.default_rng(0)
        n = len(self.nominal_state)
        low, high = self.boxes[np.arange(_N_DRAWN) % len(self.boxes)].swapaxes(0, 1)
        cases = np.asarray(np.where(rng.random(low.shape) < 0.5, high, low))
        between = np.arange(_N_DRAWN) >= _N_CORNERS
        cases[between, :n] += (self.nominal_state - cases[between, :n]) * rng.random((between.sum(), 1))
        return np.vstack([self.nominal_cases(self.nominal_state[None]), *self.boxes, rng.permutation(cases)])

    @property
    def _nominal_uncertain(self) -> np.ndarray:
        return self.layout.plant.parameter_values(self.layout.uncertain)


def start_box(spec: Spec, start: Mapping[str, tuple[float, float]], nominal_state: np.ndarray) -> np.ndarray:
    """A box of start states.

    Args:
        spec: The spec, whose state limits the start must keep.
        start: The range of some states.
        nominal_state: Where the others start.

    Returns:
        The rows (low, high), of shape (2, n_states).
    """
    require_known("state", start, spec.plant.states)
    for name, (low, high) in start.items():
        limits = spec.plant.states[name]
        if low < limits[0] or high > limits[1]:
            unit = spec.unit(name)
            raise InputError(
                f"{name}: {unit.span(low, high)} exceeds the limits {unit.span(*limits)}. "
                f"Move the start or widen the limits.{unit.reminder}"
            )
    spans = [start.get(name, (value, value)) for name, value in zip(spec.plant.states, nominal_state, strict=True)]
    return np.transpose(spans)
