"""The set-points and parameters of a run as time goes on, and the equilibrium about which its signals are measured."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop.cases import CaseLayout, ResolvedCase
from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.waveforms import Waveform, waveform_of
from gym_lyapunov.plants.actuators import INSTANT, in_samples
from gym_lyapunov.symbolic import Layout, Value, Vector, array

_STREAM_OFFSET = (math.sqrt(5) - 1) / 2  # between the seeds of two random signals; its multiples spread most evenly


class _State(NamedTuple):
    clock: Vector  # the samples since the event, which are negative before it
    event: Vector
    scenario: Vector
    before: Vector  # the parameters that change in time
    after: Vector
    lags: Vector  # the uncertain dead times of the loads, in samples
    earlier_targets: Vector
    targets: Vector
    draws: Vector
    memory: Vector  # of the random signals
    earlier_shift: Vector
    shift: Vector  # the signals at the final equilibrium, minus those at the nominal one


class _Tap(NamedTuple):
    """A parameter or a set-point, as it is now or as it was a load's dead time ago."""

    name: str
    load: int | None = None  # the index of that load among the delayed ones
    older: int = 0  # further samples, for a dead time that is no whole number of them


class _Source(NamedTuple):
    """The signal on one tap in one scenario."""

    tap: _Tap
    scenario: int
    waveform: Waveform
    draws: list[int]  # the places of its own among a case's
    memory: slice


class ExogenousSignals:
    """The set-points and parameters of a run, as pure functions of a flat state. That is empty where nothing moves.

    All but a random process are functions of the clock alone, so a proof need not follow them as states.

    Args:
        case_layout: The format of the cases, with their scenarios.

    Attributes:
        layout: Splits the flat state into its parts.
        changing: The keywords of the dynamics whose values change after time 0: parameters, and then delayed loads.
        moves_the_reference: Whether the values about which signals are measured can change after time 0.
    """

    def __init__(self, case_layout: CaseLayout) -> None:
        self._case_layout = case_layout
        self._equilibria = case_layout.equilibria if case_layout.shifts else None
        scenarios = case_layout.scenarios
        timed = case_layout.is_timed
        self._loads = [each for each in case_layout.plant.delayed_loads if each.source in case_layout.stepped]
        self._uncertain_loads = [each for each in self._loads if each.delay_parameter in case_layout.varied]
        self._in_time = [
            name
            for name in case_layout.stepped
            if any(name in each.params and (each.is_timed or not each.params[name].is_step) for each in scenarios)
            or any(name == each.source for each in self._loads)
        ]
        self.changing = [*self._in_time, *(each.name for each in self._loads)]
        follows_a_path = any(scenario.moves_a_target for scenario in scenarios)
        self.moves_the_reference = timed or follows_a_path
        self._sources = self._find_sources()
        shifted = 0 if self._equilibria is None else len(self._equilibria.nominal)
        self.layout = Layout(
            _State,
            clock=int(bool(self.moves_the_reference or self.changing)),
            event=int(timed),
            scenario=int(bool(self._sources)),
            before=len(self._in_time),
            after=len(self._in_time),
            lags=len(self._uncertain_loads),
            earlier_targets=len(case_layout.moved) * timed,
            targets=len(case_layout.moved),
            draws=len(case_layout.draws),
            memory=sum(source.waveform.n_memory for source in self._sources),
            earlier_shift=shifted * timed,
            shift=shifted,
        )
        self._jacobian = None  # of the signals at the equilibrium, by the moved set-points
        if follows_a_path and self._equilibria is not None:
            nominal_params = case_layout.plant.parameter_values(case_layout.varied)
            jacobian = self._equilibria.solve.jacobian(nominal_params, case_layout.nominal_targets)
            self._jacobian = jacobian[:-1, len(case_layout.varied) :]

    def _find_sources(self) -> list[_Source]:
        case_layout = self._case_layout
        taps = [_Tap(name) for name in (*case_layout.moved, *self._in_time)]
        taps += [_Tap(each.source, place, older) for place, each in enumerate(self._loads) for older in (0, 1)]
        sources = []
        used = 0  # entries of the memory
        for tap in taps:
            for number, scenario in enumerate(case_layout.scenarios):
                signal = scenario.signals.get(tap.name)
                if signal is None or signal.is_step:
                    continue
                held = tap.name in scenario.params
                waveform = waveform_of(signal, case_layout.plant.dt, held, wraps=tap.name in case_layout.angles)
                draws = [place for place, draw in enumerate(case_layout.draws) if draw[:2] == (number, tap.name)]
                sources.append(_Source(tap, number, waveform, draws, slice(used, used + waveform.n_memory)))
                used += waveform.n_memory
        return sources

    def initial(self, resolved: ResolvedCase) -> Vector:
        """Compute the state at time 0.

        Args:
            resolved: The run's case.

        Returns:
            The flat state.
        """
        case_layout = self._case_layout
        blank = self.layout.split(np.zeros(self.layout.size))
        in_time = [case_layout.varied.index(name) for name in self._in_time]
        parameters = dict(zip(case_layout.varied, resolved.after, strict=True))
        names = [*case_layout.moved, *self._in_time]
        seed = resolved.noise if len(resolved.noise) else np.zeros(1)  # a proof's cases have none
        memories = [
            source.waveform.initial((seed + _STREAM_OFFSET * (1 + names.index(source.tap.name))) % 1.0)
            for source in self._sources
        ]
        state = _State(
            clock=-resolved.event if case_layout.is_timed else blank.clock,
            event=resolved.event,
            scenario=resolved.scenario[: len(blank.scenario)],
            before=resolved.before[in_time],
            after=resolved.after[in_time],
            lags=array([each.dead_time(parameters) / case_layout.plant.dt for each in self._uncertain_loads]),
            earlier_targets=resolved.earlier_targets[: len(blank.earlier_targets)],
            targets=resolved.targets,
            draws=resolved.draws,
            memory=np.concatenate([np.zeros(0), *memories]),
            earlier_shift=blank.earlier_shift,
            shift=blank.shift,
        )
        if self._equilibria is not None:
            state = state._replace(shift=resolved.final_equilibrium - self._equilibria.nominal)
            if case_layout.is_timed:
                state = state._replace(earlier_shift=resolved.first_equilibrium - self._equilibria.nominal)
        return self.layout.join(state)

    def last_time(self, scenario: Scenario) -> int:
        """Find when a scenario that rests has stopped changing anything.

        Args:
            scenario: One of the case layout's.

        Returns:
            The number of samples after its event from which the set-points and parameters stand still.
        """
        plant = self._case_layout.plant
        longest = {**plant.params, **{name: high for name, (_, high) in self._case_layout.ranges.items()}}
        dead_times = [float(each.dead_time(longest)) for each in self._loads if each.source in scenario.params]
        if scenario.only_steps and not dead_times:
            return 0
        duration = max(signal.duration for signal in scenario.signals.values())
        return math.ceil(duration / plant.dt) + math.ceil(max(dead_times, default=0.0) / plant.dt) + 1

    def advance(self, state: Vector) -> Vector:
        """Advance the clock and the random signals by one sample.

        Args:
            state: The flat state.

        Returns:
            The next state.
        """
        now = self.layout.split(state)
        memories = [np.zeros(0)]
        for source in self._sources:
            if source.waveform.n_memory:
                memory = now.memory[source.memory]
                following = source.waveform.advance(now.draws[source.draws], memory)
                memories.append(np.where(self._clock(now, source.tap) < 0, memory, following))
        return self.layout.join(now._replace(clock=now.clock + 1, memory=np.concatenate(memories)))

    def event(self, state: Vector) -> Value | None:
        """Look up when a run's event comes.

        Args:
            state: The flat state, or rows of several.

        Returns:
            The number of its sample, or None if every scenario's event is at time 0.
        """
        return self.layout.split(state).event[..., 0][()] if self._case_layout.is_timed else None

    def targets(self, state: Vector) -> dict[str, Value]:
        """Compute the present set-points.

        Args:
            state: The flat state.

        Returns:
            Every set-point, by name.
        """
        return self.named(self._moved(self.layout.split(state)))

    def paths(self, state: Vector) -> dict[str, Vector]:
        """Compute how the set-points move now.

        Args:
            state: The flat state.

        Returns:
            The rate and the acceleration, with time in seconds, of each that follows a signal in any scenario.
        """
        now = self.layout.split(state)
        levels = dict(zip(self._case_layout.moved, now.targets, strict=True))
        paths: dict[str, Vector] = {}
        for source in self._sources:
            if (name := source.tap.name) in levels:
                own = source.waveform.derivatives(now.clock[0], levels[name], now.draws[source.draws])
                applies = (now.scenario[0] == source.scenario) & (now.clock[0] >= 0)
                paths[name] = np.where(applies, own, paths.get(name, np.zeros(2)))
        return paths

    def named(self, moved: Vector) -> dict[str, Value]:
        """Complete the moved set-points with those that stay nominal.

        Args:
            moved: A value for each set-point that any scenario moves.

        Returns:
            Every set-point, by name.
        """
        return {**self._case_layout.target, **dict(zip(self._case_layout.moved, moved, strict=True))}

    def parameters(self, state: Vector) -> dict[str, Value]:
        """Compute what the plant is given over this sample.

        Args:
            state: The flat state.

        Returns:
            The value of each of the `changing` keywords.
        """
        now = self.layout.split(state)
        values = {name: self._parameter(now, _Tap(name)) for name in self._in_time}
        for place, load in enumerate(self._loads):
            newer, older = (self._parameter(now, _Tap(load.source, place, age)) for age in (0, 1))
            _, fraction = self._lag(now, place)
            values[load.name] = newer + fraction * (older - newer)
        return values

    def shift(self, state: Vector) -> Vector | None:
        """Compute how far the present equilibrium lies from the nominal one.

        From the event on, that is the equilibrium on which the run ends. While a set-point moves, the other signals
        follow it linearly, by the Jacobian at the nominal point.

        Args:
            state: The flat state.

        Returns:
            The difference in the states, outputs and inputs. None if signals are measured about the nominal one.
        """
        now = self.layout.split(state)
        if self._equilibria is None:
            return None
        shift = now.shift
        if self._jacobian is not None:
            shift = shift + (self._moved(now) - now.targets) @ self._jacobian.T
        return np.where(now.clock[0] < 0, now.earlier_shift, shift) if self._case_layout.is_timed else shift

    def final_shift(self, state: Vector) -> Vector | None:
        """Look up the `shift` on which a run ends.

        Args:
            state: The flat state.

        Returns:
            That shift, or None if signals are measured about the nominal equilibrium.
        """
        return None if self._equilibria is None else self.layout.split(state).shift

    def _moved(self, now: _State) -> Vector:
        """The present value of each moved set-point."""
        pairs = zip(self._case_layout.moved, now.targets, strict=True)
        values = array([self._value(now, _Tap(name), level) for name, level in pairs])
        return np.where(now.clock[0] < 0, now.earlier_targets, values) if len(now.earlier_targets) else values

    def _parameter(self, now: _State, tap: _Tap) -> Value:
        place = self._in_time.index(tap.name)
        return np.where(self._clock(now, tap) < 0, now.before[place], self._value(now, tap, now.after[place]))[()]

    def _value(self, now: _State, tap: _Tap, level: Value) -> Value:
        """The value on a tap from the event on, which is its level unless the run's scenario has a waveform for it."""
        value = level
        for source in self._sources:
            if source.tap == tap:
                draws = now.draws[source.draws]
                own = source.waveform.value(self._clock(now, tap), level, draws, now.memory[source.memory])
                value = np.where(now.scenario[0] == source.scenario, own, value)[()]
        return value

    def _clock(self, now: _State, tap: _Tap) -> Value:
        return now.clock[0] if tap.load is None else now.clock[0] - self._lag(now, tap.load)[0] - tap.older

    def _lag(self, now: _State, place: int) -> tuple[Value, Value]:
        """The dead time of one load: its whole samples, and the fraction of one more."""
        load = self._loads[place]
        plant = self._case_layout.plant
        if load in self._uncertain_loads:
            samples = now.lags[self._uncertain_loads.index(load)]
        else:
            samples = in_samples(float(load.dead_time(plant.params)), plant.dt)
        whole = np.floor(samples + INSTANT)
        return whole, samples - whole
