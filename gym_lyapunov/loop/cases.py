"""A case is the vector that defines one simulation: initial state, parameters, set-point profile and noise seed."""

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
"""The scenario number of a case that has only a start. Until time 0, its inputs had their equilibrium values."""
POWER_ON = -2
"""The scenario number of a case that has only a start, and whose inputs were zero until time 0."""


class Case(NamedTuple):
    """The parts of a case. Without scenarios or noise, all but `x` and `uncertain` are empty.

    Attributes:
        x: The start state, of shape (n_states,). A scenario that begins in steady operation ignores it.
        uncertain: The values of the uncertain parameters.
        params: The values from time 0 on of the parameters that any scenario sets. A scenario that does not set one
            ignores it.
        knots: For each set-point that any scenario moves, its `n_knots` values in turn.
        scenario: One entry: the scenario's index, or `NO_SCENARIO` or `POWER_ON`.
        noise: One entry between 0 and 1: the seed of the sensors' noise.
    """

    x: Vector
    uncertain: Vector
    params: Vector
    knots: Vector
    scenario: Vector
    noise: Vector


class ResolvedCase(NamedTuple):
    """A case with its scenario applied: all that a `Process` needs to begin a run, in the plant's units.

    Attributes:
        x: The state at time 0, of shape (n_states,).
        u: The input that held the plant until then, if it was `steady`, of shape (n_inputs,).
        steady: One entry: 1 if the run begins in steady operation, or else 0.
        off: One entry: 1 if the inputs were zero before time 0, or else 0.
        before: The varied parameters before time 0.
        after: The varied parameters from time 0 on.
        earlier_targets: The moved set-points before time 0.
        times: For each moved set-point, the times of its `n_knots` knots in turn, in samples.
        values: The set-points at those knots.
        noise: The seed of the sensors' noise, if they have any.
        final_equilibrium: The states, outputs and inputs at which the run should end. It is empty unless signals are
            measured about each case's own equilibrium.
    """

    x: Vector
    u: Vector
    steady: Vector
    off: Vector
    before: Vector
    after: Vector
    earlier_targets: Vector
    times: Vector
    values: Vector
    noise: Vector
    final_equilibrium: Vector


EquilibriumFunction = Callable[[Vector, Vector], Vector]
"""`(varied parameters, moved targets) -> the signals at the equilibrium`."""


@dataclass(frozen=True, eq=False)
class CaseLayout:
    """The format of a plant's cases: which entries a case has, and what they mean.

    Attributes:
        plant: The plant, which gives the states and the nominal parameters.
        uncertain: The names of the uncertain parameters.
        scenarios: The scenarios, in the order of their numbers.
        target: The nominal value of each signal that has a set-point.
        noisy: Whether a case has a seed for the sensors' noise.
        equilibria: The equilibrium for any operating conditions. A scenario without a start needs it, as does `shifts`.
        shifts: Whether signals are measured about each case's own equilibrium, and not the nominal one.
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
        """The names of the parameters that any scenario sets."""
        return list(dict.fromkeys(name for scenario in self.scenarios for name in scenario.params))

    @cached_property
    def varied(self) -> list[str]:
        """The names of the parameters that differ between cases, the uncertain ones first."""
        return list(dict.fromkeys([*self.uncertain, *self.stepped]))

    @cached_property
    def moved(self) -> list[str]:
        """The names of the set-points that any scenario moves."""
        return [name for name in self.target if any(name in scenario.target for scenario in self.scenarios)]

    @cached_property
    def n_knots(self) -> int:
        """The number of points in the longest set-point profile. It is 1 if there are only steps."""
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
        """Split cases into their parts.

        Args:
            cases: One case, or rows of several, of shape (..., size).

        Returns:
            Views of the parts, so writing to one changes `cases`.
        """
        return self._layout.split(cases)

    def join(self, parts: Case) -> Vector:
        """Join parts into a case.

        Args:
            parts: The parts, each of the size that `split` gives it.

        Returns:
            The case, of shape (size,).
        """
        return self._layout.join(parts)

    def places(self, *parts: str) -> np.ndarray:
        """Locate some parts within a case.

        Args:
            *parts: Names of the fields of `Case`.

        Returns:
            The indices of their entries.
        """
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
        """Find the parameters that step at time 0.

        Args:
            resolved: One case, with numbers for entries.

        Returns:
            Their names.
        """
        return [name for name, old, new in zip(self.varied, resolved.before, resolved.after, strict=True) if old != new]

    @property
    def nominal_targets(self) -> np.ndarray:
        """The nominal value of each moved set-point."""
        return np.array([self.target[name] for name in self.moved])

    def box(self, starts: np.ndarray, ranges: np.ndarray, number: int = NO_SCENARIO) -> np.ndarray:
        """Build the box of all cases of one scenario.

        Args:
            starts: The rows (low, high) of the start state, of shape (2, n_states).
            ranges: The rows (low, high) of the uncertain parameters.
            number: The scenario's index. By default there is no scenario.

        Returns:
            The lowest and the highest case, of shape (2, size).
        """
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
        """Apply a case's scenario, in a way that can be traced.

        Args:
            row: The case, of shape (size,).
            first: Gives the equilibrium before time 0, in place of `equilibria`.
            last: Gives the equilibrium at the end of the run, in place of `equilibria`.

        Returns:
            The start state, the parameters and the set-point profiles of the run.
        """
        case = self.split(row)
        nominal = dict(zip(self.stepped, self.plant.parameter_values(self.stepped), strict=True))
        before = {**nominal, **dict(zip(self.uncertain, case.uncertain, strict=True))}
        after = dict(before)
        for name, value in zip(self.stepped, case.params, strict=True):
            is_set = self._pick(case, [name in each.params for each in self.scenarios])
            after[name] = np.where(is_set, value, before[name])
        earlier = array([before[name] for name in self.varied])
        later = array([after[name] for name in self.varied])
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
            x=x,
            u=u,
            steady=steady,
            off=off,
            before=earlier,
            after=later,
            earlier_targets=self.nominal_targets,
            times=times,
            values=values,
            noise=case.noise,
            final_equilibrium=final_equilibrium,
        )

    def _final_equilibrium(
        self, params: Vector, targets: Vector, at_equilibrium: EquilibriumFunction | None = None
    ) -> Vector:
        if not self.shifts or self.equilibria is None:
            return np.zeros(0)
        return (at_equilibrium or self.equilibria)(params, targets)

    def at_equilibrium(self, x: Vector, u: Vector, params: Vector, targets: Vector) -> ResolvedCase:
        """Build the resolved case of steady operation, in which nothing changes.

        Args:
            x: The state at the equilibrium, of shape (n_states,).
            u: The input there, of shape (n_inputs,).
            params: The varied parameters.
            targets: The moved set-points.

        Returns:
            The resolved case.
        """
        values = np.repeat(targets, self.n_knots)
        noise = np.zeros(int(self.noisy))
        return ResolvedCase(
            x=x,
            u=u,
            steady=np.ones(1),
            off=np.zeros(1),
            before=params,
            after=params,
            earlier_targets=targets,
            times=np.zeros(len(values)),
            values=values,
            noise=noise,
            final_equilibrium=self._final_equilibrium(params, targets),
        )

    def resolve_all(self, cases: np.ndarray) -> ResolvedCase:
        """Resolve many cases at once.

        Args:
            cases: Rows of numbers, of shape (n_cases, size).

        Returns:
            A resolved case, each of whose fields has a row for each case.
        """
        return ResolvedCase(**self._traced.named(cases))

    def follows_a_profile(self, case: np.ndarray) -> bool:
        """Tell a set-point profile from a step.

        Args:
            case: One case, of shape (size,).

        Returns:
            Whether its scenario gives any set-point more than one knot.
        """
        numbers = [int(number) for number in self.split(case).scenario if number > NO_SCENARIO]
        return any(len(each.times) > 1 for number in numbers for each in self.scenarios[number].target.values())

    def last_values(self, values: Vector) -> Vector:
        """Select the set-points at the end of a run.

        Args:
            values: The `values` of a resolved case, or rows of them.

        Returns:
            The last knot's value for each moved set-point.
        """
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
        """The times and values of the knots of each moved set-point. A shorter profile repeats its last knot."""
        times: list[Value] = []
        values: list[Value] = []
        for place, name in enumerate(self.moved):
            own = [self._profile(scenario, name).times for scenario in self.scenarios]
            for knot in range(self.n_knots):
                times.append(self._pick(case, [in_samples(each[: knot + 1][-1], self.plant.dt) for each in own]))
                value = case.knots[place * self.n_knots + knot]
                if knot:
                    in_profile = self._pick(case, [knot < len(each) for each in own])
                    value = np.where(in_profile, value, values[-1])[()]
                values.append(value)
        return array(times), array(values)
