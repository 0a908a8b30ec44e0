"""All of a loop but its controller: the plant, and what stands between the two."""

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
    """What a loop meets beyond its spec.

    Attributes:
        bias: Added to each input after its limits.
        noise: The half-width of uniform noise on each measurement.
        delay: The samples by which inputs arrive late. Until then the rest input acts.
    """

    bias: Value = 0.0
    noise: Value = 0.0
    delay: int = 0
    seed: int = 0


UNPERTURBED = Perturbation()


class LoopSetup(NamedTuple):
    """How a plant is run and measured."""

    case_layout: CaseLayout
    sensors: Mapping[str, Sensor]  # on states, outputs and parameters
    outputs: tuple[str, ...] = ()  # those that anything names

    @classmethod
    def bare(cls, plant: Plant, measured: Sequence[str] | None = None) -> "LoopSetup":
        """Runs from a start state, with perfect sensors on the named signals or else on every state."""
        names = list(plant.states) if measured is None else measured
        return cls(CaseLayout(plant), dict.fromkeys(names, Sensor()), tuple(plant.outputs_among(names)))


class Reader(Protocol):
    """What a controller reads: the signals that it measures, and then its targets."""

    @property
    def measured(self) -> tuple[str, ...]: ...

    @property
    def nominal_targets(self) -> Mapping[str, float]: ...


class ProcessState(NamedTuple):
    x: Vector
    constants: Vector  # what the plant works out once from the case's parameters
    parameters: Vector  # if an output or a sensor may need them
    queue: Vector  # the inputs that are on their way
    generator: Vector  # of a disturbance's noise
    errors: Vector  # of the gains and the dead times, if there is a mismatch
    sensors: Vector
    set_points: Vector


class InitialCondition(NamedTuple):
    """A run at time 0, and what a controller that was already running has seen."""

    state: Vector
    steady: Vector  # 1 if it was
    u: Vector
    y: Vector
    targets: Vector  # the moved ones


class Sample(NamedTuple):
    """What happened in one sample."""

    u: Vector  # as commanded
    applied: Vector  # what reached the plant
    x: Vector  # at its end
    lowest: Vector  # of each state on the way there
    highest: Vector


class Process:
    """A plant with its actuators, sensors and set-points, as pure functions of one flat state that can be traced.

    Args:
        peaks: Whether to look between the samples. Without that, a sample's lowest and highest states are its last.
        mismatch: The errors that each run may have in its gains and dead times.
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
        self._kept = (
            self.case_layout.varied
            if self.loop_setup.outputs or set(self.loop_setup.sensors) - set(plant.states)
            else []
        )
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
        """The places in the state of what feedback acts on, without the case's constants and the noise."""
        return np.concatenate([self.layout.places("x", "queue"), self.sensor_places("lines")])

    def sensor_places(self, *names: str) -> np.ndarray:
        """The places in the state of these parts of a `SensorState`."""
        return np.asarray(self.layout.places("sensors")[self.sensors.layout.places(*names)])

    def begin(self, resolved: ResolvedCase, rest_input: Vector, errors: Vector | None = None) -> InitialCondition:
        """Until time 0 the plant has had the input that holds it steady, or else none or `rest_input`.

        `errors` are this run's, laid out by the mismatch.
        """
        if errors is None:
            errors = np.zeros(0 if self.mismatch is None else self.mismatch.layout.size)
        idle = np.where(resolved.off[0], np.clip(0.0, *self.plant.input_limits), rest_input)
        u = np.where(resolved.steady[0], resolved.u / (1 + self._split(errors).gains), idle)
        y = self._sensed(resolved.x, np.where(resolved.steady[0], resolved.before, resolved.after)[: len(self._kept)])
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
        """The plant's x."""
        return self.layout.split(state).x

    def with_state(self, state: Vector, x: Vector) -> Vector:
        """The same, but for the plant's x."""
        return self.layout.join(self.layout.split(state)._replace(x=x))

    def states_and_outputs(self, state: Vector) -> Vector:
        """The true states, and then the outputs."""
        now = self.layout.split(state)
        return self._states_and_outputs(now.x, now.parameters)

    def shift(self, state: Vector) -> Vector | None:
        """How far the states, outputs and inputs would now rest from their nominal values, if that counts."""
        return self.set_points.shift(self.layout.split(state).set_points)

    def drifts(self, state: Vector, following: Vector) -> Vector | None:
        """How far those rest values move in a sample, if they follow a profile."""
        before = self.shift(state)
        after = self.shift(following)
        if before is None or after is None or self.case_layout.n_knots == 1:
            return None
        return after - before

    def about_nominal_equilibrium(self, state: Vector, u: Vector) -> tuple[Vector, Vector]:
        """The states, outputs and inputs u, moved so that the equilibrium of the case lies on the nominal one."""
        states_and_outputs = self.states_and_outputs(state)
        shift = self.shift(state)
        return (
            (states_and_outputs, u)
            if shift is None
            else (states_and_outputs - shift[: len(states_and_outputs)], u - shift[len(states_and_outputs) :])
        )

    def measure(self, state: Vector) -> Vector:
        """What the sensors give."""
        now = self.layout.split(state)
        y = self.sensors.read(now.sensors, self._sensed(now.x, now.parameters), self._sensor_errors(now))
        return y + (2 * noise.uniform(now.generator, len(y))[0] - 1) * self._perturbation.noise if self._noisy else y

    def reading(self, state: Vector, reader: Reader) -> Vector:
        return self._routed(self.measure(state), self.set_points.targets(self.layout.split(state).set_points), reader)

    def earlier_reading(self, beginning: InitialCondition, reader: Reader) -> Vector:
        """Before time 0."""
        return self._routed(beginning.y, self.set_points.named(beginning.targets), reader)

    def advance(self, state: Vector, u: Vector) -> tuple[Vector, Sample]:
        """One sample under the commanded input u."""
        now = self.layout.split(state)
        integrate = self.actuated_plant.integrator(now.constants)
        (lines, queue) = self.actuated_plant.commanded(now.queue, u)
        errors = self._split(now.errors)

        def reaching(given: Vector) -> Vector:
            return (given if self.mismatch is None else given * (1 + errors.gains)) + self._perturbation.bias

        def sensed_at(fraction: float) -> Vector:
            return self._sensed(moved.states[fraction], now.parameters)

        moved = self.actuated_plant.move(
            now.x, lines, lambda fraction, x, given: integrate(fraction, x, reaching(given)), errors.delays
        )
        following = now._replace(
            x=moved.x,
            queue=queue,
            generator=noise.uniform(now.generator, len(self.loop_setup.sensors) * self._noisy)[1],
            sensors=self.sensors.advance(now.sensors, sensed_at, self._sensor_errors(now)),
            set_points=self.set_points.advance(now.set_points),
        )
        return self.layout.join(following), Sample(u, reaching(moved.applied), moved.x, moved.lowest, moved.highest)

    def keeps_limits(self, sample: Sample) -> Value:
        """The extremes pass over NaN, so the last state is checked too."""
        return self.plant.inside(sample.x) & self.plant.inside(sample.lowest) & self.plant.inside(sample.highest)

    def _split(self, errors: Vector) -> Errors:
        if self.mismatch is None:
            return Errors(np.zeros(self.plant.n_inputs), np.zeros(0))
        return self.mismatch.layout.split(errors)

    def _sensor_errors(self, now: ProcessState) -> Vector:
        return self._on_sensors @ self._split(now.errors).delays

    def _states_and_outputs(self, x: Vector, parameters: Vector) -> Vector:
        if not self.loop_setup.outputs:
            return x
        return np.concatenate(
            [x, self.plant.readout.traced(self.loop_setup.outputs, self._kept)(x, parameters)], axis=-1
        )

    def _sensed(self, x: Vector, parameters: Vector) -> Vector:
        """The true value of what each sensor measures."""
        values = {**self.plant.params, **dict(zip(self._kept, parameters, strict=True))}
        values.update(
            zip([*self.plant.states, *self.loop_setup.outputs], self._states_and_outputs(x, parameters), strict=True)
        )
        return array([values[name] for name in self.loop_setup.sensors])

    def _routed(self, y: Vector, targets: Mapping[str, Value], reader: Reader) -> Vector:
        """A target that the process does not have keeps the controller's own value."""
        measured = dict(zip(self.loop_setup.sensors, y, strict=True))
        own_targets = [targets.get(name, nominal) for name, nominal in reader.nominal_targets.items()]
        return array([*(measured[name] for name in self.plant.signals_for(reader.measured)), *own_targets])
