"""All that differs between runs, as one flat row of numbers: a case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop.scenario import Profile, Scenario
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import in_samples
from gym_lyapunov.symbolic import Layout, Traced, Value, Vector, array, trace
from gym_lyapunov.trim.operating_point import EquilibriumMap

NO_SCENARIO = -1
"""The number of a case that has only a start."""
POWER_ON = -2
"""The same, but until time 0 the inputs were zero, and not at rest."""


class Case(NamedTuple):
    """Without scenarios or noise, a case is a start state and the uncertain parameters."""

    x: Vector
    uncertain: Vector
    params: Vector  # those that any scenario sets; a scenario that does not set one ignores it
    knots: Vector  # the values of each target that any scenario moves
    scenario: Vector  # its number
    noise: Vector  # between 0 and 1; it picks the sequence


class ResolvedCase(NamedTuple):
    """A case, worked out."""

    x: Vector
    u: Vector  # that holds the plant before time 0, if it is steady
    steady: Vector  # 1 if the run begins in steady operation
    off: Vector  # 1 if the inputs were zero before time 0
    before: Vector  # the varied parameters before time 0
    after: Vector
    earlier_targets: Vector  # the moved ones, before time 0
    times: Vector  # of each one's knots in turn, in samples
    values: Vector
    noise: Vector
    final_equilibrium: (
        Vector  # the states, outputs and inputs at which the run should end, if signals are measured about that
    )


EquilibriumFunction = Callable[[Vector, Vector], Vector]
"""`(varied parameters, moved targets) -> the signals at rest`."""


@dataclass(frozen=True, eq=False)
class CaseLayout:
    """The format of a plant's cases.

    Attributes:
        target: The nominal value of each signal that has a set-point.
        equilibria: Needed for a scenario without a start, and for `shifts`.
        shifts: Whether signals are measured about each case's own equilibrium.
    """

    plant: Plant
    uncertain: tuple[str, ...] = ()
    scenarios: tuple[Scenario, ...] = ()
    target: Mapping[str, float] = field(default_factory=dict)
    noisy: bool = False
    equilibria: EquilibriumMap | None = None
    shifts: bool = False

    @cached_property
    def stepped(self) -> list[str]:
        """The parameters that a scenario sets."""
        return list(dict.fromkeys(name for scenario in self.scenarios for name in scenario.params))

    @cached_property
    def varied(self) -> list[str]:
        """The parameters that differ between cases."""
        return list(dict.fromkeys([*self.uncertain, *self.stepped]))

    @cached_property
    def moved(self) -> list[str]:
        """The targets that a scenario moves."""
        return [name for name in self.target if any(name in scenario.target for scenario in self.scenarios)]

    @cached_property
    def n_knots(self) -> int:
        return max((len(profile.times) for each in self.scenarios for profile in each.target.values()), default=1)

    @cached_property
    def _layout(self) -> Layout[Case]:
        return Layout(
            Case,
            x=self.plant.n_states,
            uncertain=len(self.uncertain),
            params=len(self.stepped),
            knots=len(self.moved) * self.n_knots,
            scenario=int(bool(self.scenarios)),
            noise=int(self.noisy),
        )

    @property
    def size(self) -> int:
        """The number of entries in a case."""
        return self._layout.size

    def split(self, cases: Vector) -> Case:
        """Views of the parts of a case, or of each row of several."""
        return self._layout.split(cases)

    def join(self, parts: Case) -> Vector:
        """The case that has these parts."""
        return self._layout.join(parts)

    def places(self, *parts: str) -> np.ndarray:
        """The indices in a case of these parts of a `Case`."""
        return self._layout.places(*parts)

    @property
    def columns(self) -> list[str]:
        """A name for each entry of a case."""
        knots = [f"target.{name}[{knot}]" for name in self.moved for knot in range(self.n_knots)]
        names = [*self.plant.states, *self.uncertain, *(f"params.{name}" for name in self.stepped), *knots]
        if self.scenarios:
            names.append("scenario")
        return [*names, "noise"] if self.noisy else names

    def changed(self, resolved: ResolvedCase) -> list[str]:
        """The parameters that step at time 0 in one case."""
        return [name for name, old, new in zip(self.varied, resolved.before, resolved.after, strict=True) if old != new]

    @property
    def nominal_targets(self) -> np.ndarray:
        """Of the moved ones."""
        return np.array([self.target[name] for name in self.moved])

    def box(self, starts: np.ndarray, ranges: np.ndarray, number: int = NO_SCENARIO) -> np.ndarray:
        """The rows (low, high) of a scenario's cases, given those of its start and of the uncertain parameters."""
        scenario = Scenario() if number == NO_SCENARIO else self.scenarios[number]
        spans = [scenario.params.get(name, (float(self.plant.params[name]),) * 2) for name in self.stepped]
        for name in self.moved:
            values = self._profile(scenario, name).values
            spans += [*values, *[(0.0, 0.0)] * (self.n_knots - len(values))]
        if self.scenarios:
            spans.append((number, number))
        if self.noisy:
            spans.append((0, 1))
        return np.hstack([starts, ranges, np.reshape(spans, (-1, 2)).T])

    def resolve(
        self, row: Vector, first: EquilibriumFunction | None = None, last: EquilibriumFunction | None = None
    ) -> ResolvedCase:
        """`first` and `last` give the equilibria before time 0 and at the end, in place of `equilibria`."""
        case = self.split(row)
        nominal = dict(zip(self.stepped, self.plant.parameter_values(self.stepped), strict=True))
        before = {**nominal, **dict(zip(self.uncertain, case.uncertain, strict=True))}
        after = dict(before)
        for name, value in zip(self.stepped, case.params, strict=True):
            after[name] = np.where(
                self._pick(case, [name in each.params for each in self.scenarios]), value, before[name]
            )
        earlier, later = (array([values[name] for name in self.varied]) for values in (before, after))
        x = case.x
        u = np.zeros(self.plant.n_inputs)
        steady = np.zeros(1)
        if self.equilibria is not None and any(scenario.start is None for scenario in self.scenarios):
            steady = array([self._pick(case, [scenario.start is None for scenario in self.scenarios])])
            signals = (first or self.equilibria)(earlier, self.nominal_targets)
            x = np.where(steady[0], signals[: len(x)], x)
            u = signals[-len(u) :]
        times, values = self._knots(case)
        final_equilibrium = self._final_equilibrium(later, self.last_values(values), last)
        off = array([case.scenario[0] == POWER_ON]) if self.scenarios else np.zeros(1)
        return ResolvedCase(
            x, u, steady, off, earlier, later, self.nominal_targets, times, values, case.noise, final_equilibrium
        )

    def _final_equilibrium(
        self, params: Vector, targets: Vector, at_equilibrium: EquilibriumFunction | None = None
    ) -> Vector:
        return (
            (at_equilibrium or self.equilibria)(params, targets)
            if self.shifts and self.equilibria is not None
            else np.zeros(0)
        )

    def at_equilibrium(self, x: Vector, u: Vector, params: Vector, targets: Vector) -> ResolvedCase:
        """Steady operation in which nothing changes."""
        values = np.repeat(targets, self.n_knots)
        noise = np.zeros(int(self.noisy))
        return ResolvedCase(
            x,
            u,
            np.ones(1),
            np.zeros(1),
            params,
            params,
            targets,
            np.zeros(len(values)),
            values,
            noise,
            self._final_equilibrium(params, targets),
        )

    def resolve_all(self, cases: np.ndarray) -> ResolvedCase:
        """For rows of numbers."""
        return ResolvedCase(**self._traced.named(cases))

    def follows_a_profile(self, case: np.ndarray) -> bool:
        """Whether a target still moves after time 0."""
        numbers = [int(number) for number in self.split(case).scenario if number > NO_SCENARIO]
        return any(len(each.times) > 1 for number in numbers for each in self.scenarios[number].target.values())

    def last_values(self, values: Vector) -> Vector:
        """The moved targets at the end of a run."""
        return values[..., self.n_knots - 1 :: self.n_knots]

    @cached_property
    def _traced(self) -> Traced:
        return trace(lambda row: self.resolve(row)._asdict(), self.size)

    def _profile(self, scenario: Scenario, name: str) -> Profile:
        return scenario.target.get(name, Profile(times=(0.0,), values=((self.target[name],) * 2,)))

    def _pick(self, case: Case, values: Sequence[float]) -> Value:
        """The value for the case's scenario, or 0 if it has none. A traced function cannot index."""
        return sum((case.scenario[0] == number) * float(value) for number, value in enumerate(values))

    def _knots(self, case: Case) -> tuple[Vector, Vector]:
        """A shorter profile repeats its last value."""
        times: list[Value] = []
        values: list[Value] = []
        for place, name in enumerate(self.moved):
            own = [self._profile(scenario, name).times for scenario in self.scenarios]
            for knot in range(self.n_knots):
                times.append(self._pick(case, [in_samples(each[: knot + 1][-1], self.plant.dt) for each in own]))
                value = case.knots[place * self.n_knots + knot]
                values.append(
                    np.where(self._pick(case, [knot < len(each) for each in own]), value, values[-1])[()]
                    if knot
                    else value
                )
        return array(times), array(values)
