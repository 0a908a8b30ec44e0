"""The process: all of a loop but its controller. That is the plant, its actuators, its sensors and the set-points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gym_lyapunov.loop import noise
from gym_lyapunov.loop.cases import CaseLayout, ResolvedCase
from gym_lyapunov.loop.sensors import Sensor, Sensors
from gym_lyapunov.loop.set_points import SetPoints
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuated import ActuatedPlant
from gym_lyapunov.plants.mismatch import Errors, Mismatch
from gym_lyapunov.symbolic import Layout, Value, Vector, array


@dataclass(frozen=True)
class Perturbation:
    """Disturbances that act on a loop beyond those in its spec.

    Attributes:
        bias: Added to each input after its limits, in the input's units.
        noise: The half-width of uniform noise on each measurement, in the measurement's units.
        delay: The further samples by which inputs arrive late. Until then, the input from before time 0 acts.
        seed: The seed of that noise.
    """

    bias: Value = 0.0
    noise: Value = 0.0
    delay: int = 0
    seed: int = 0


UNPERTURBED = Perturbation()


class LoopSetup(NamedTuple):
    """How a plant is run and measured: all that a `Process` needs besides the plant.

    Attributes:
        case_layout: The format of the cases.
        sensors: The sensor on each measured state, output or parameter.
        outputs: The names of the plant's outputs to compute: those that a sensor, a set-point or an objective names.
    """

    case_layout: CaseLayout
    sensors: Mapping[str, Sensor]
    outputs: tuple[str, ...] = ()

    @classmethod
    def bare(cls, plant: Plant, measured: Sequence[str] | None = None) -> "LoopSetup":
        """Build the setup for runs from a start state, with perfect sensors.

        Args:
            plant: The plant.
            measured: The names of the measured signals, by default every state.

        Returns:
            A setup without scenarios or uncertain parameters.
        """
        names = list(plant.states) if measured is None else measured
        return cls(CaseLayout(plant), dict.fromkeys(names, Sensor()), tuple(plant.outputs_among(names)))


class Reader(Protocol):
    """The protocol that tells a process what a controller reads: its measurements, and then its set-points."""

    @property
    def measured(self) -> tuple[str, ...]:
        """The names of the measurements, in their order in a reading."""

    @property
    def nominal_targets(self) -> Mapping[str, float]:
        """The set-points after a reset, by name and in their order in a reading."""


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
        set_points: The flat state of the `SetPoints`.
    """

    x: Vector
    constants: Vector
    parameters: Vector
    queue: Vector
    generator: Vector
    errors: Vector
    sensors: Vector
    set_points: Vector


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
        u: The input as commanded, of shape (n_inputs,).
        applied: The input that reached the plant, of shape (n_inputs,).
        x: The plant's state at the end of the sample, of shape (n_states,).
        lowest: The lowest value of each state during the sample.
        highest: The highest value of each state during the sample.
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
    ) -> None:
        self.plant = plant
        self.loop_setup = loop_setup or LoopSetup.bare(plant)
        self._perturbation = perturbation
        self.case_layout = self.loop_setup.case_layout
        self.mismatch = mismatch
        self._noisy = bool(np.any(perturbation.noise))
        timing = mismatch or Mismatch(plant.n_inputs)
        self._on_sensors = timing.on_sensors(list(self.loop_setup.sensors))
        sensor_errors = np.array([timing.shortest, timing.longest]) @ self._on_sensors.T
        self.sensors = Sensors(list(self.loop_setup.sensors.values()), plant.dt, sensor_errors, timing.exact)
        self.set_points = SetPoints(self.case_layout)
        self.actuated_plant = ActuatedPlant(
            plant, self.case_layout.varied, perturbation.delay, self.sensors.looks, peaks, mismatch
        )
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
            set_points=self.set_points.layout.size,
        )
        sizes = {"u": plant.n_inputs, "y": len(self.loop_setup.sensors), "targets": len(self.case_layout.moved)}
        self.beginning = Layout(InitialCondition, state=self.layout.size, steady=1, **sizes)

    @property
    def dynamic(self) -> np.ndarray:
        """The indices in the state of what feedback acts on, without the case's constants and the noise."""
        return np.concatenate([self.layout.places("x", "queue"), self.sensor_places("lines")])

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
        earlier_parameters = np.where(resolved.steady[0], resolved.before, resolved.after)
        y = self._sensed(resolved.x, earlier_parameters[: len(self._kept)])
        seed = np.random.default_rng(self._perturbation.seed).integers(1, int(noise.MODULUS), size=int(self._noisy))
        state = ProcessState(
            x=resolved.x,
            constants=self.actuated_plant.constants(resolved.after),
            parameters=resolved.after[: len(self._kept)],
            queue=self.actuated_plant.queue(u),
            generator=seed.astype(np.float64),
            errors=errors,
            sensors=self.sensors.initial(y, resolved.noise),
            set_points=self.set_points.initial(resolved),
        )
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
        now = self.layout.split(state)
        return self._states_and_outputs(now.x, now.parameters)

    def shift(self, state: Vector) -> Vector | None:
        """Compute how far the present equilibrium lies from the nominal one.

        Args:
            state: The process's flat state.

        Returns:
            The difference in the states, outputs and inputs. None if signals are measured about the nominal one.
        """
        return self.set_points.shift(self.layout.split(state).set_points)

    def drifts(self, state: Vector, following: Vector) -> Vector | None:
        """Compute how far the equilibrium moves along a set-point profile in one sample.

        Args:
            state: The process's flat state.
            following: That state one sample later.

        Returns:
            The change of `shift`. None if there is no shift, or no scenario has a profile.
        """
        before = self.shift(state)
        after = self.shift(following)
        if before is None or after is None or self.case_layout.n_knots == 1:
            return None
        return after - before

    def about_nominal_equilibrium(self, state: Vector, u: Vector) -> tuple[Vector, Vector]:
        """Subtract the `shift` from the signals, so that errors can be taken about the nominal equilibrium.

        Args:
            state: The process's flat state.
            u: An input, of shape (n_inputs,).

        Returns:
            The shifted states and outputs, and the shifted input.
        """
        states_and_outputs = self.states_and_outputs(state)
        shift = self.shift(state)
        if shift is None:
            return states_and_outputs, u
        n = len(states_and_outputs)
        return states_and_outputs - shift[:n], u - shift[n:]

    def measure(self, state: Vector) -> Vector:
        """Read the sensors, with their delay, noise and resolution, and the perturbation's noise.

        Args:
            state: The process's flat state.

        Returns:
            A measurement for each sensor of the loop setup.
        """
        now = self.layout.split(state)
        y = self.sensors.read(now.sensors, self._sensed(now.x, now.parameters), self._sensor_errors(now))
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
            Its measurements, and then its set-points.
        """
        return self._routed(self.measure(state), self.set_points.targets(self.layout.split(state).set_points), reader)

    def earlier_reading(self, beginning: InitialCondition, reader: Reader) -> Vector:
        """Compute what a controller read before time 0, without the sensors' errors.

        Args:
            beginning: From `begin`.
            reader: The controller.

        Returns:
            Its measurements, and then its set-points.
        """
        return self._routed(beginning.y, self.set_points.named(beginning.targets), reader)

    def advance(self, state: Vector, u: Vector) -> tuple[Vector, Sample]:
        """Advance the process by one sample.

        Args:
            state: The process's flat state.
            u: The commanded input, within its limits, of shape (n_inputs,).

        Returns:
            The next state, and what happened in the sample.
        """
        now = self.layout.split(state)
        integrate = self.actuated_plant.integrator(now.constants)
        lines, queue = self.actuated_plant.commanded(now.queue, u)
        errors = self._split_errors(now.errors)

        def with_input_errors(given: Vector) -> Vector:
            return (given if self.mismatch is None else given * (1 + errors.gains)) + self._perturbation.bias

        def sensed_at(fraction: float) -> Vector:
            return self._sensed(moved.states[fraction], now.parameters)

        moved = self.actuated_plant.move(
            now.x, lines, lambda fraction, x, given: integrate(fraction, x, with_input_errors(given)), errors.delays
        )
        following = now._replace(
            x=moved.x,
            queue=queue,
            generator=noise.uniform(now.generator, len(self.loop_setup.sensors) * self._noisy)[1],
            sensors=self.sensors.advance(now.sensors, sensed_at, self._sensor_errors(now)),
            set_points=self.set_points.advance(now.set_points),
        )
        return self.layout.join(following), Sample(
            u, with_input_errors(moved.applied), moved.x, moved.lowest, moved.highest
        )

    def keeps_limits(self, sample: Sample) -> Value:
        """Check the state limits over one sample.

        Args:
            sample: From `advance`.

        Returns:
            Whether they held throughout. The extremes pass over NaN, so the last state is checked too.
        """
        return self.plant.inside(sample.x) & self.plant.inside(sample.lowest) & self.plant.inside(sample.highest)

    def _split_errors(self, errors: Vector) -> Errors:
        if self.mismatch is None:
            return Errors(np.zeros(self.plant.n_inputs), np.zeros(0))
        return self.mismatch.layout.split(errors)

    def _sensor_errors(self, now: ProcessState) -> Vector:
        return self._on_sensors @ self._split_errors(now.errors).delays

    def _states_and_outputs(self, x: Vector, parameters: Vector) -> Vector:
        if not self.loop_setup.outputs:
            return x
        readout = self.plant.readout.traced(self.loop_setup.outputs, self._kept)
        return np.concatenate([x, readout(x, parameters)], axis=-1)

    def _sensed(self, x: Vector, parameters: Vector) -> Vector:
        """The true value of what each sensor measures."""
        values = {**self.plant.params, **dict(zip(self._kept, parameters, strict=True))}
        names = [*self.plant.states, *self.loop_setup.outputs]
        values.update(zip(names, self._states_and_outputs(x, parameters), strict=True))
        return array([values[name] for name in self.loop_setup.sensors])

    def _routed(self, y: Vector, targets: Mapping[str, Value], reader: Reader) -> Vector:
        """The reading in the controller's order. A set-point that the process lacks keeps the controller's value."""
        measured = dict(zip(self.loop_setup.sensors, y, strict=True))
        own_targets = [targets.get(name, nominal) for name, nominal in reader.nominal_targets.items()]
        return array([*(measured[name] for name in self.plant.signals_for(reader.measured)), *own_targets])
