"""The process: all of a loop but its controller. That is the plant, its actuators, its sensors and its scenario."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop import noise
from gym_lyapunov.loop.cases import ResolvedCase
from gym_lyapunov.loop.exogenous import ExogenousSignals
from gym_lyapunov.loop.sensors import Sensors
from gym_lyapunov.loop.setup import UNPERTURBED, LoopSetup, Perturbation, Reader
from gym_lyapunov.objectives.scorecard import RunContext
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuated import ActuatedPlant, Moved
from gym_lyapunov.plants.actuators import FRACTION_DIGITS, modulated
from gym_lyapunov.plants.mismatch import Errors, Mismatch
from gym_lyapunov.symbolic import HUGE, Layout, Value, Vector, array
from gym_lyapunov.symbolic.angles import nearest_angle

UNCERTAIN_CUTS = (0.25, 0.5, 0.75)
"""The fractions at which a sample is cut for an uncertain dead time. Between two cuts, an input acts by its mean."""
_NO_INPUT = np.zeros(0)


class ProcessState(NamedTuple):
    """The parts of a process's flat state. A part that is not needed is empty.

    Attributes:
        x: The plant's state, of shape (n_states,).
        constants: What the plant computes once from the case's parameters.
        parameters: The varied parameters, if an output or a sensor may need them.
        queue: The inputs that are still in their dead time.
        generator: The random generator of a perturbation's noise.
        errors: The errors of the gains and the dead times, if there is a mismatch.
        sensors: The flat state of the `Sensors`.
        exogenous: The flat state of the `ExogenousSignals`.
        dead_times: The samples by which each uncertain dead time is longer than nominal.
        carried: The error of rounding each input to its levels, if any input has levels.
        levels_on: 1 or 0, for such a plant. That rounding is switched off to linearise a loop.
        applied: The input that last reached the plant, if an output depends on it.
        first: The signals at time 0, shifted so that the run's final equilibrium lies on the nominal one.
    """

    x: Vector
    constants: Vector
    parameters: Vector
    queue: Vector
    generator: Vector
    errors: Vector
    sensors: Vector
    exogenous: Vector
    dead_times: Vector
    carried: Vector
    levels_on: Vector
    applied: Vector
    first: Vector


class InitialCondition(NamedTuple):
    """A process at time 0, and what a controller that was already running saw before then.

    Attributes:
        state: The process's flat state at time 0.
        steady: One entry: 1 if the run begins in steady operation, or else 0.
        u: The input that was commanded before time 0, of shape (n_inputs,).
        y: The true value of each sensor's signal then.
        targets: The moved set-points then.
    """

    state: Vector
    steady: Vector
    u: Vector
    y: Vector
    targets: Vector


class Sample(NamedTuple):
    """What happened in one sample.

    Attributes:
        u: The input as commanded and rounded to its levels, of shape (n_inputs,).
        applied: The input that reached the plant, of shape (n_inputs,).
        x: The plant's state at the end of the sample, of shape (n_states,).
        lowest: The lowest value of each of the plant's `limited_signals` during the sample.
        highest: The highest value of each of those.
    """

    u: Vector
    applied: Vector
    x: Vector
    lowest: Vector
    highest: Vector


class Process:
    """A plant with its actuators, sensors and set-points, as pure functions of one flat state that can be traced.

    Args:
        plant: The plant.
        loop_setup: The cases and the sensors. By default a case is a start state, and every state is measured exactly.
        perturbation: Any input bias, measurement noise and delay beyond the spec's.
        peaks: Whether to look between the samples. Without that, a sample's lowest and highest states are its last.
        mismatch: The errors that each run may have in its gains and dead times.
        levels: Whether inputs are rounded to their levels. A proof leaves that out.

    Attributes:
        layout: Splits the flat state into a `ProcessState`.
        beginning: Splits a flat vector into an `InitialCondition`.
    """

    def __init__(
        self,
        plant: Plant,
        loop_setup: LoopSetup | None = None,
        perturbation: Perturbation = UNPERTURBED,
        peaks: bool = True,
        mismatch: Mismatch | None = None,
        levels: bool = True,
    ) -> None:
        self.plant = plant
        self.loop_setup = loop_setup or LoopSetup.bare(plant)
        self._perturbation = perturbation
        self.case_layout = self.loop_setup.case_layout
        self.mismatch = mismatch
        self._noisy = bool(np.any(perturbation.noise))
        self._peaks = peaks
        self._uncertain = Mismatch.of_ranges(plant, self.loop_setup.sensors, self.case_layout.ranges)
        timing = (mismatch or Mismatch(plant.n_inputs)).joined(self._uncertain)
        self._on_sensors = timing.on_sensors(list(self.loop_setup.sensors))
        sensor_errors = np.array([timing.shortest, timing.longest]) @ self._on_sensors.T
        cuts = UNCERTAIN_CUTS if self._uncertain.dead_times and plant.method != "discrete" else ()
        self.sensors = Sensors(list(self.loop_setup.sensors.values()), plant.dt, sensor_errors, timing.exact, cuts)
        self.exogenous = ExogenousSignals(self.case_layout)
        looks = {*self.sensors.looks, *cuts}
        if plant.limits and peaks:
            looks |= {round(fraction, FRACTION_DIGITS) for fraction in plant.grid}
        self.actuated_plant = ActuatedPlant(
            plant, self.case_layout.varied, perturbation.delay, looks, peaks, timing, self.exogenous.changing
        )
        self._resolution = plant.resolution if levels else None
        self._has_direct_outputs = any(name in plant.readout.direct for name in self.loop_setup.outputs)
        needs_parameters = self.loop_setup.outputs or set(self.loop_setup.sensors) - set(plant.states)
        self._kept = self.case_layout.varied if needs_parameters else []  # the parameters that the state holds
        self.layout = Layout(
            ProcessState,
            x=plant.n_states,
            constants=self.actuated_plant.n_constants,
            parameters=len(self._kept),
            queue=int(self.actuated_plant.lengths.sum()),
            generator=int(self._noisy),
            errors=0 if mismatch is None else mismatch.layout.size,
            sensors=self.sensors.layout.size,
            exogenous=self.exogenous.layout.size,
            dead_times=len(self._uncertain.dead_times),
            carried=0 if self._resolution is None else plant.n_inputs,
            levels_on=int(self._resolution is not None),
            applied=plant.n_inputs * self._has_direct_outputs,
            first=len(self._signals) * self.loop_setup.keeps_the_step,
        )
        sizes = {"u": plant.n_inputs, "y": len(self.loop_setup.sensors), "targets": len(self.case_layout.moved)}
        self.beginning = Layout(InitialCondition, state=self.layout.size, steady=1, **sizes)

    @property
    def dynamic(self) -> np.ndarray:
        """The indices in the state of what feedback acts on, without the case's constants and the noise."""
        return np.concatenate(
            [self.layout.places("x", "queue"), self.sensor_places("lines"), self.layout.places("applied")]
        )

    @property
    def noise_switch(self) -> np.ndarray:
        """The index in the state of the entry that switches the sensors' noise off when it is 0, if they have any."""
        return self.sensor_places("noise_on")

    @property
    def switches(self) -> np.ndarray:
        """The indices of all entries that must be 0 for a smooth loop, without noise, resolutions or levels."""
        return np.concatenate([self.sensor_places("noise_on", "resolution_on"), self.layout.places("levels_on")])

    def sensor_places(self, *names: str) -> np.ndarray:
        """Locate parts of the sensors' state within the process's.

        Args:
            *names: Names of the fields of `SensorState`.

        Returns:
            The indices of their entries in the process's flat state.
        """
        return np.asarray(self.layout.places("sensors")[self.sensors.layout.places(*names)])

    def begin(self, resolved: ResolvedCase, rest_input: Vector, errors: Vector | None = None) -> InitialCondition:
        """Set up a run at time 0.

        Args:
            resolved: The run's case.
            rest_input: The input at the equilibrium, of shape (n_inputs,). It has acted until time 0, unless the case
                begins in steady operation or with its inputs off.
            errors: This run's errors of gains and dead times, in the mismatch's layout. By default they are zero.

        Returns:
            The flat state, and what a running controller has seen before.
        """
        if errors is None:
            errors = np.zeros(0 if self.mismatch is None else self.mismatch.layout.size)
        idle = np.where(resolved.off[0], np.clip(0.0, *self.plant.input_limits), rest_input)
        u = np.where(resolved.steady[0], resolved.u / (1 + self._split_errors(errors).gains), idle)
        blank = self.layout.split(np.zeros(self.layout.size))
        seed = np.random.default_rng(self._perturbation.seed).integers(1, int(noise.MODULUS), size=int(self._noisy))
        varied = dict(zip(self.case_layout.varied, resolved.after, strict=True))
        state = blank._replace(
            x=resolved.x,
            constants=self.actuated_plant.constants(resolved.after),
            parameters=resolved.after[: len(self._kept)],
            queue=self.actuated_plant.queue(u),
            generator=seed.astype(np.float64),
            errors=errors,
            exogenous=self.exogenous.initial(resolved),
            dead_times=self._uncertain.errors_at(self.plant, varied),
            levels_on=blank.levels_on + 1,
            applied=u[: len(blank.applied)],
        )
        earlier_parameters = np.where(resolved.steady[0], resolved.before[: len(self._kept)], self._parameters(state))
        y = self._sensed(resolved.x, earlier_parameters, self.exogenous.named(resolved.earlier_targets))
        state = state._replace(sensors=self.sensors.initial(y, resolved.noise))
        if self.loop_setup.keeps_the_step:
            signals = np.concatenate([self._present_signals(state), u])
            state = state._replace(first=self._shifted(signals, self.exogenous.final_shift(state.exogenous)))
        return InitialCondition(array(self.layout.join(state)), resolved.steady, u, y, resolved.earlier_targets)

    def true_state(self, state: Vector) -> Vector:
        """Select the plant's state.

        Args:
            state: The process's flat state.

        Returns:
            The plant's x, of shape (n_states,).
        """
        return self.layout.split(state).x

    def with_state(self, state: Vector, x: Vector) -> Vector:
        """Replace the plant's state.

        Args:
            state: The process's flat state.
            x: The plant's new state, of shape (n_states,).

        Returns:
            A copy of `state` with that x.
        """
        return self.layout.join(self.layout.split(state)._replace(x=x))

    def states_and_outputs(self, state: Vector) -> Vector:
        """Compute the plant's true signals, without the sensors' errors.

        Args:
            state: The process's flat state.

        Returns:
            The states, and then the outputs of the loop setup.
        """
        return self._present_signals(self.layout.split(state))

    def limited_signals(self, state: Vector) -> Vector:
        """Compute the true values of the plant's `limited_signals`.

        Args:
            state: The process's flat state.

        Returns:
            The states, and then the outputs that have limits.
        """
        return self.states_and_outputs(state)[[self._signals.index(name) for name in self.plant.limited_signals]]

    def changing(self, state: Vector) -> Vector:
        """Compute the parameters that change in time.

        Args:
            state: The process's flat state.

        Returns:
            The value over this sample of each keyword in `exogenous.changing`.
        """
        return array(list(self.exogenous.parameters(self.layout.split(state).exogenous).values()))

    def shift(self, state: Vector) -> Vector | None:
        """Compute how far the present equilibrium lies from the nominal one.

        Args:
            state: The process's flat state.

        Returns:
            The difference in the states, outputs and inputs. None if signals are measured about the nominal one.
        """
        return self.exogenous.shift(self.layout.split(state).exogenous)

    def event(self, state: Vector) -> Value | None:
        """Look up when a run's event comes.

        Args:
            state: The process's flat state, or rows of several.

        Returns:
            The number of its sample, or None if every scenario's event is at time 0.
        """
        return self.exogenous.event(self.layout.split(state).exogenous)

    def context(self, state: Vector, previous: Vector | None = None) -> RunContext:
        """Collect what a scorecard must know of a run besides its signals.

        Args:
            state: The process's flat state.
            previous: That state one sample earlier, if there was one.

        Returns:
            The context.
        """
        shift = self._step_shift(state, previous)
        drifts = None
        if previous is not None and shift is not None and self.exogenous.moves_the_reference:
            drifts = self.shift(state) - self.shift(previous)  # type: ignore[operator]
        return RunContext(shift, drifts, self.layout.split(state).first, self.event(state))

    def about_nominal_equilibrium(
        self, state: Vector, u: Vector, previous: Vector | None = None
    ) -> tuple[Vector, Vector]:
        """Subtract the `shift` from the signals, so that errors can be taken about the nominal equilibrium.

        An angle that wraps is then brought within half a turn of that.

        Args:
            state: The process's flat state.
            u: An input, of shape (n_inputs,).
            previous: The state one sample earlier, if `u` acted from then on. The input's shift is then that of its own
                sample.

        Returns:
            The shifted states and outputs, and the shifted input.
        """
        signals = self._shifted(np.concatenate([self.states_and_outputs(state), u]), self._step_shift(state, previous))
        return signals[: -len(u)], signals[-len(u) :]

    def _step_shift(self, state: Vector, previous: Vector | None) -> Vector | None:
        """The shift of the states and outputs at the end of a step, and that of the inputs during it."""
        shift = self.shift(state)
        earlier = self.shift(previous) if previous is not None and self.exogenous.moves_the_reference else None
        if shift is None or earlier is None:
            return shift
        return np.concatenate([shift[: -self.plant.n_inputs], earlier[-self.plant.n_inputs :]])

    def measure(self, state: Vector) -> Vector:
        """Read the sensors, with their delay, noise and resolution, and the perturbation's noise.

        Args:
            state: The process's flat state.

        Returns:
            A measurement for each sensor of the loop setup.
        """
        now = self.layout.split(state)
        true_values = self._sensed(now.x, self._parameters(now), self.exogenous.targets(now.exogenous))
        y = self.sensors.read(now.sensors, true_values, self._sensor_errors(now))
        if not self._noisy:
            return y
        draws, _ = noise.uniform(now.generator, len(y))
        return y + (2 * draws - 1) * self._perturbation.noise

    def reading(self, state: Vector, reader: Reader) -> Vector:
        """Compute what a controller reads in this sample.

        Args:
            state: The process's flat state.
            reader: The controller.

        Returns:
            Its measurements, then its set-points, and then their rates and accelerations if it follows paths.
        """
        exogenous = self.layout.split(state).exogenous
        paths = self.exogenous.paths(exogenous) if reader.follows_paths else {}
        return self._routed(self.measure(state), self.exogenous.targets(exogenous), paths, reader)

    def earlier_reading(self, beginning: InitialCondition, reader: Reader) -> Vector:
        """Compute what a controller read before time 0, without the sensors' errors.

        Args:
            beginning: From `begin`.
            reader: The controller.

        Returns:
            Its measurements, and then its set-points.
        """
        return self._routed(beginning.y, self.exogenous.named(beginning.targets), {}, reader)

    def advance(self, state: Vector, u: Vector) -> tuple[Vector, Sample]:
        """Advance the process by one sample.

        Args:
            state: The process's flat state.
            u: The commanded input, within its limits, of shape (n_inputs,).

        Returns:
            The next state, and what happened in the sample.
        """
        now = self.layout.split(state)
        if self._resolution is not None:
            rounded, carried = modulated(u, now.carried, self.plant.input_limits, self._resolution)
            u = np.where(now.levels_on[0], rounded, u)
            now = now._replace(carried=carried)
        integrate = self.actuated_plant.integrator(now.constants, self.changing(state))
        parameters = self._parameters(now)
        lines, queue = self.actuated_plant.commanded(now.queue, u)
        errors = self._split_errors(now.errors)

        def with_input_errors(given: Vector) -> Vector:
            return (given if self.mismatch is None else given * (1 + errors.gains)) + self._perturbation.bias

        def sensed_at(fraction: float) -> Vector:
            return self._sensed(moved.states[fraction], parameters, self.exogenous.targets(now.exogenous))

        moved = self.actuated_plant.move(
            now.x,
            lines,
            lambda fraction, x, given: integrate(fraction, x, with_input_errors(given)),
            self.delay_errors(state),
        )
        following = now._replace(
            x=moved.x,
            queue=queue,
            generator=noise.uniform(now.generator, len(self.loop_setup.sensors) * self._noisy)[1],
            sensors=self.sensors.advance(now.sensors, sensed_at, self._sensor_errors(now)),
            exogenous=self.exogenous.advance(now.exogenous),
            applied=moved.applied[: len(now.applied)],
        )
        lowest, highest = self.extremes(
            moved, lambda x, given: self.plant.readout.traced(list(self.plant.limits), self._kept)(x, given, parameters)
        )
        return self.layout.join(following), Sample(u, with_input_errors(moved.applied), moved.x, lowest, highest)

    def delay_errors(self, state: Vector) -> Vector:
        """Collect how far a run's dead times are from nominal, for `actuated_plant.move`.

        Args:
            state: The process's flat state.

        Returns:
            The samples by which each dead time of the mismatch is too long, and then each uncertain one.
        """
        return self._delay_errors(self.layout.split(state))

    def extremes(self, moved: Moved, limited_outputs: Callable[[Vector, Vector], Vector]) -> tuple[Vector, Vector]:
        """Find the extremes of the plant's `limited_signals` over one sample.

        An output sees the input as it reaches the plant, but without any error in its gain, as the input's limits do.

        Args:
            moved: The plant's motion over the sample.
            limited_outputs: The function `(x, u) -> the outputs that have limits`.

        Returns:
            The lowest values, and the highest. An output that is no number counts as beyond any limit.
        """
        if not self.plant.limits:
            return moved.lowest, moved.highest
        points = [(moved.x, moved.applied)]
        if self._peaks:
            points += [
                (moved.states[time], u) for ends, u in moved.pieces.items() for time in ends if time in moved.states
            ]
        outputs = array([limited_outputs(x, u) for x, u in points])
        outputs = np.where(np.abs(outputs) < 2 * HUGE, outputs, 2 * HUGE)
        return np.concatenate([moved.lowest, outputs.min(axis=0)]), np.concatenate([moved.highest, outputs.max(axis=0)])

    def keeps_limits(self, sample: Sample) -> Value:
        """Check the limits of the states and the outputs over one sample.

        Args:
            sample: From `advance`.

        Returns:
            Whether they held throughout. The extremes pass over NaN, so the last state is checked too.
        """
        plant = self.plant
        return plant.inside(sample.x) & plant.within_limits(sample.lowest) & plant.within_limits(sample.highest)

    @property
    def _signals(self) -> list[str]:
        return [*self.plant.states, *self.loop_setup.outputs, *self.plant.inputs]

    def _split_errors(self, errors: Vector) -> Errors:
        if self.mismatch is None:
            return Errors(np.zeros(self.plant.n_inputs), np.zeros(0))
        return self.mismatch.layout.split(errors)

    def _delay_errors(self, now: ProcessState) -> Vector:
        return np.concatenate([self._split_errors(now.errors).delays, now.dead_times])

    def _sensor_errors(self, now: ProcessState) -> Vector:
        return self._on_sensors @ self._delay_errors(now)

    def _parameters(self, now: ProcessState) -> Vector:
        """The present values of the parameters that the state holds."""
        changing = self.exogenous.parameters(now.exogenous)
        return array([changing.get(name, level) for name, level in zip(self._kept, now.parameters, strict=True)])

    def _present_signals(self, now: ProcessState) -> Vector:
        return self._states_and_outputs(now.x, self._parameters(now), now.applied)

    def _states_and_outputs(self, x: Vector, parameters: Vector, u: Vector = _NO_INPUT) -> Vector:
        """Without `u`, only the outputs that do not depend on it are right."""
        if not self.loop_setup.outputs:
            return x
        readout = self.plant.readout.traced(self.loop_setup.outputs, self._kept)
        return np.concatenate([x, readout(x, u if len(u) else np.zeros(self.plant.n_inputs), parameters)])

    def _shifted(self, signals: Vector, shift: Vector | None) -> Vector:
        shifted = signals if shift is None else signals - shift
        return array(list(self._unwrapped(dict(zip(self._signals, shifted, strict=True)), {}).values()))

    def _unwrapped(self, values: Mapping[str, Value], targets: Mapping[str, Value]) -> dict[str, Value]:
        """The values, with each angle within half a turn of its set-point, or else of its equilibrium value."""
        references = {name: targets.get(name, nominal) for name, nominal in self.case_layout.angles.items()}
        moves = {name: targets[name] - nominal for name, nominal in self.case_layout.target.items() if name in targets}
        for name, slopes in self.loop_setup.angle_slopes.items():
            references[name] += sum(slope * moves.get(target, 0.0) for target, slope in slopes.items())
        return {
            name: nearest_angle(value, references[name]) if name in references else value
            for name, value in values.items()
        }

    def _sensed(self, x: Vector, parameters: Vector, targets: Mapping[str, Value]) -> Vector:
        """The true value of what each sensor measures. Angles are unwrapped, so that a delay can interpolate them."""
        values = {**self.plant.params, **dict(zip(self._kept, parameters, strict=True))}
        values.update(zip(self._signals, self._states_and_outputs(x, parameters), strict=False))
        return array(list(self._unwrapped({name: values[name] for name in self.loop_setup.sensors}, targets).values()))

    def _routed(self, y: Vector, targets: Mapping[str, Value], paths: Mapping[str, Vector], reader: Reader) -> Vector:
        """The reading in the controller's order. A set-point that the process lacks keeps the controller's value."""
        own_targets = {name: targets.get(name, nominal) for name, nominal in reader.nominal_targets.items()}
        measured = self._unwrapped(dict(zip(self.loop_setup.sensors, y, strict=True)), own_targets)
        reading = [*(measured[name] for name in self.plant.signals_for(reader.measured)), *own_targets.values()]
        if reader.follows_paths:
            reading += [paths[name][order] if name in paths else 0.0 for order in range(2) for name in own_targets]
        return array(reading)
