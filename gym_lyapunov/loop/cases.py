"""A case is the vector that defines one simulation: initial state, parameters, signals and noise seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.signals import Ends
from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Layout, Traced, Value, Vector, array, trace
from gym_lyapunov.symbolic.angles import nearest_angle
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
        params: The level of each parameter that any scenario sets: its last value, or its mean. A scenario that does
            not set one ignores it.
        targets: The level of each set-point that any scenario moves.
        origins: Those set-points before the event, if any scenario has a `from`.
        event: One entry, if any scenario has an `at`: the time of the event in seconds.
        draws: The other values of the signals, such as a sine's frequency. A scenario ignores those of the others.
        scenario: One entry: the scenario's index, or `NO_SCENARIO` or `POWER_ON`.
        noise: One entry between 0 and 1: the seed of the sensors' noise and of the random signals.
    """

    x: Vector
    uncertain: Vector
    params: Vector
    targets: Vector
    origins: Vector
    event: Vector
    draws: Vector
    scenario: Vector
    noise: Vector


class ResolvedCase(NamedTuple):
    """A case with its scenario applied: all that a `Process` needs to begin a run, in the plant's units.

    Attributes:
        x: The state at time 0, of shape (n_states,).
        u: The input that held the plant until then, if it was `steady`, of shape (n_inputs,).
        steady: One entry: 1 if the run begins in steady operation, or else 0.
        off: One entry: 1 if the inputs were zero before time 0, or else 0.
        before: The varied parameters before the event.
        after: Their levels from the event on.
        earlier_targets: The moved set-points before the event.
        targets: Their levels from the event on.
        event: The number of the sample of the event, if any scenario has an `at`.
        draws: As in the case.
        scenario: As in the case.
        noise: As in the case.
        first_equilibrium: The states, outputs and inputs at the equilibrium before the event, if that can come late.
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
    targets: Vector
    event: Vector
    draws: Vector
    scenario: Vector
    noise: Vector
    first_equilibrium: Vector
    final_equilibrium: Vector


class Draw(NamedTuple):
    """One of the `ranges` of a signal.

    Attributes:
        scenario: The index of the signal's scenario.
        signal: The name of its parameter or set-point.
        key: The name of the range, such as "frequency".
        ends: The (low, high) of the range.
    """

    scenario: int
    signal: str
    key: str
    ends: Ends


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
        noisy: Whether a case has a seed, for the sensors' noise or for a random signal.
        equilibria: The equilibrium for any operating conditions. A scenario without a start needs it, as does `shifts`.
        shifts: Whether signals are measured about each case's own equilibrium, and not the nominal one.
        ranges: The (low, high) range of each uncertain parameter. A dead time that one gives needs it.
        angles: The nominal value of each signal that is an angle which wraps.
    """

    plant: Plant
    uncertain: tuple[str, ...] = ()
    scenarios: tuple[Scenario, ...] = ()
    target: Mapping[str, float] = field(default_factory=dict)
    noisy: bool = False
    equilibria: EquilibriumMap | None = None
    shifts: bool = False
    ranges: Mapping[str, Ends] = field(default_factory=dict)
    angles: Mapping[str, float] = field(default_factory=dict)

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
        return [name for name in self.target if any(name in scenario.target_levels for scenario in self.scenarios)]

    @cached_property
    def is_timed(self) -> bool:
        """Whether any scenario's event can come after time 0."""
        return any(scenario.is_timed for scenario in self.scenarios)

    @cached_property
    def draws(self) -> list[Draw]:
        """What each entry of a case's `draws` stands for."""
        return [
            Draw(number, name, key, ends)
            for number, scenario in enumerate(self.scenarios)
            for name, signal in scenario.signals.items()
            for key, ends in signal.ranges.items()
        ]

    @cached_property
    def _layout(self) -> Layout[Case]:
        return Layout(
            Case,
            x=self.plant.n_states,
            uncertain=len(self.uncertain),
            params=len(self.stepped),
            targets=len(self.moved),
            origins=len(self.moved) * any(scenario.origin for scenario in self.scenarios),
            event=int(self.is_timed),
            draws=len(self.draws),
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
        blank = self.split(np.zeros(self.size))
        return [
            *self.plant.states,
            *self.uncertain,
            *(f"params.{name}" for name in self.stepped),
            *(f"target.{name}[0]" for name in self.moved),
            *(f"from.{name}" for name in self.moved[: len(blank.origins)]),
            *["at"] * len(blank.event),
            *(f"{draw.signal}.{draw.key} in scenario {draw.scenario}" for draw in self.draws),
            *["scenario"] * len(blank.scenario),
            *["noise"] * len(blank.noise),
        ]

    def scenario_of(self, case: np.ndarray) -> Scenario:
        """Look up a case's scenario.

        Args:
            case: One case, of shape (size,).

        Returns:
            The scenario, or one in which nothing happens if the case has only a start.
        """
        return self._numbered(int(self.split(case).scenario[0]) if self.scenarios else NO_SCENARIO)

    def holds_in(self, cases: np.ndarray, condition: Callable[[Scenario], bool]) -> np.ndarray:
        """Test the scenario of each of some cases.

        Args:
            cases: Of shape (n_cases, size).
            condition: The test. A case that has only a start is given a scenario in which nothing happens.

        Returns:
            Booleans of shape (n_cases,).
        """
        results = np.array([condition(scenario) for scenario in (Scenario(), *self.scenarios)])
        if not self.scenarios:
            return np.full(len(cases), results[0])
        return np.asarray(results[np.maximum(self.split(cases).scenario[:, 0].astype(int), NO_SCENARIO) + 1])

    def changed(self, case: np.ndarray) -> list[str]:
        """Find the parameters that change in a run.

        Args:
            case: One case, of shape (size,).

        Returns:
            Their names.
        """
        resolved = self.resolve_all(case)
        moving = [name for name, signal in self.scenario_of(case).params.items() if not signal.is_step]
        pairs = zip(self.varied, resolved.before != resolved.after, strict=True)
        return [name for name, steps in pairs if steps or name in moving]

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
        scenario = self._numbered(number)
        blank = self.split(np.zeros(self.size))
        nominal = {name: (value, value) for name, value in self.target.items()}
        levels = {name: signal.level for name, signal in scenario.signals.items()}
        spans = [levels.get(name, (float(self.plant.params[name]),) * 2) for name in self.stepped]
        spans += [levels.get(name, nominal[name]) for name in self.moved]
        spans += [scenario.origin.get(name, nominal[name]) for name in self.moved[: len(blank.origins)]]
        spans += [scenario.at] * len(blank.event)
        spans += [draw.ends if draw.scenario == number else (0.0, 0.0) for draw in self.draws]
        spans += [(number, number)] * len(blank.scenario)
        spans += [(0, 1)] * len(blank.noise)
        return np.hstack([starts, ranges, np.reshape(spans, (-1, 2)).T])

    def resolve(
        self, row: Vector, first: EquilibriumFunction | None = None, last: EquilibriumFunction | None = None
    ) -> ResolvedCase:
        """Apply a case's scenario, in a way that can be traced.

        Args:
            row: The case, of shape (size,).
            first: Gives the equilibrium before the event, in place of `equilibria`.
            last: Gives the equilibrium at the end of the run, in place of `equilibria`.

        Returns:
            The start state, the parameters and the set-points of the run.
        """
        case = self.split(row)
        before, after = self._parameters(case)
        earlier = array([before[name] for name in self.varied])
        later = array([after[name] for name in self.varied])
        earlier_targets, targets = self._targets(case)
        x = self._start(case, before, after)
        u = np.zeros(self.plant.n_inputs)
        steady = np.zeros(1)
        signals = np.zeros(0)
        if self.equilibria is not None and any(each.start is None or each.is_timed for each in self.scenarios):
            steady = array([self._is_among(case, lambda scenario: scenario.start is None)])
            signals = (first or self.equilibria)(earlier, earlier_targets)
            x = np.where(steady[0], signals[: len(x)], x)
            u = signals[-len(u) :]
        event = np.floor(case.event / self.plant.dt + 0.5) * self._is_among(case, lambda scenario: scenario.is_timed)
        return ResolvedCase(
            x=x,
            u=u,
            steady=steady,
            off=array([case.scenario[0] == POWER_ON]) if self.scenarios else np.zeros(1),
            before=earlier,
            after=later,
            earlier_targets=earlier_targets,
            targets=targets,
            event=event,
            draws=case.draws,
            scenario=case.scenario,
            noise=case.noise,
            first_equilibrium=signals if self.is_timed and self.shifts else np.zeros(0),
            final_equilibrium=self._final_equilibrium(later, targets, last),
        )

    def _parameters(self, case: Case) -> tuple[dict[str, Value], dict[str, Value]]:
        """The varied parameters by name, before the event and after it."""
        nominal = dict(zip(self.stepped, self.plant.parameter_values(self.stepped), strict=True))
        before = {**nominal, **dict(zip(self.uncertain, case.uncertain, strict=True))}
        after = dict(before)
        for name, level in zip(self.stepped, case.params, strict=True):
            after[name] = self._where(case, [name in each.params for each in self.scenarios], level, before[name])
            before[name] = self._where(case, self._forces(name), level, before[name])
        for number, scenario in enumerate(self.scenarios):
            for name, (first, _) in scenario.first_parameters.items():
                before[name] = np.where(case.scenario[0] == number, first, before[name])[()]
        return before, after

    def _targets(self, case: Case) -> tuple[Vector, Vector]:
        """The moved set-points before the event, and after it."""
        earlier = list(case.origins if len(case.origins) else self.nominal_targets)
        later = list(case.targets)
        for place, name in enumerate(self.moved):
            stays = [name in each.origin and name not in each.target for each in self.scenarios]
            later[place] = self._where(case, stays, earlier[place], later[place])
            earlier[place] = self._where(case, self._forces(name), later[place], earlier[place])
            if name in self.angles:
                steps = [name in each.target and each.target[name].is_step for each in self.scenarios]
                later[place] = self._where(case, steps, nearest_angle(later[place], earlier[place]), later[place])
        return array(earlier), array(later)

    def _start(self, case: Case, before: Mapping[str, Value], after: Mapping[str, Value]) -> Vector:
        """The case's start, with each state that starts at a parameter's value set to that."""
        x = dict(zip(self.plant.states, case.x, strict=True))
        for number, scenario in enumerate(self.scenarios):
            for state, name in scenario.start_parameters.items():
                has_stepped = name in scenario.params and scenario.params[name].is_step and not scenario.is_timed
                value = (after if has_stepped else before).get(name, self.plant.params[name])
                x[state] = np.where(case.scenario[0] == number, value, x[state])[()]
        return array(list(x.values()))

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
        blank = self.split(np.zeros(self.size))
        equilibrium = self._final_equilibrium(params, targets)
        return ResolvedCase(
            x=x,
            u=u,
            steady=np.ones(1),
            off=np.zeros(1),
            before=params,
            after=params,
            earlier_targets=targets,
            targets=targets,
            event=blank.event,
            draws=blank.draws,
            scenario=blank.scenario + NO_SCENARIO,
            noise=blank.noise,
            first_equilibrium=equilibrium if self.is_timed else np.zeros(0),
            final_equilibrium=equilibrium,
        )

    def resolve_all(self, cases: np.ndarray) -> ResolvedCase:
        """Resolve many cases at once.

        Args:
            cases: Rows of numbers, of shape (n_cases, size).

        Returns:
            A resolved case, each of whose fields has a row for each case.
        """
        return ResolvedCase(**self._traced.named(cases))

    @cached_property
    def _traced(self) -> Traced:
        return trace(lambda row: self.resolve(row)._asdict(), self.size)

    def _numbered(self, number: int) -> Scenario:
        return self.scenarios[number] if number > NO_SCENARIO else Scenario()

    def _forces(self, name: str) -> list[bool]:
        """Whether each scenario moves a parameter or a set-point for ever."""
        return [name in each.signals and not each.signals[name].rests for each in self.scenarios]

    def _is_among(self, case: Case, condition: Callable[[Scenario], bool]) -> Value:
        return self._pick(case, list(map(condition, self.scenarios)))

    def _pick(self, case: Case, values: Sequence[float]) -> Value:
        """The value for the case's scenario, or 0 if it has none. A traced function cannot index."""
        return sum((case.scenario[0] == number) * float(value) for number, value in enumerate(values))

    def _where(self, case: Case, chosen: Sequence[bool], yes: Value, no: Value) -> Value:
        """`yes` in the chosen scenarios, and `no` in any other case."""
        return np.where(self._pick(case, chosen), yes, no)[()] if any(chosen) else no
