"""The user's plant as a model to fit: its unknowns, and one step of its simulation."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.identification.experiment import Experiment, suffixes
from gym_lyapunov.identification.model import Role, Unknown, dead_time
from gym_lyapunov.identification.simulation import Row, Simulation
from gym_lyapunov.identification.state_space import StateSpaceModel
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import Actuator
from gym_lyapunov.plants.adapters.fidelity import window
from gym_lyapunov.plants.adapters.transfer import Element, Transfer
from gym_lyapunov.plants.integration.integrators import Integrator
from gym_lyapunov.plants.integration.sampling import SampledPlant
from gym_lyapunov.symbolic import Traced, Value, Vector, array, trace

_WEAK_PRIOR = 1e-3  # it only keeps what the data cannot tell near the user's guess
_OFFSET_SCALE = 0.1  # of a signal's range
_SENSOR_WEIGHT = 30  # over that of the rates, in the guess of a state
_SAMPLES_AHEAD = 20  # over which a rate is weighed there
_GUESS_EVALUATIONS = 15


def unused(name: str, taken: Collection[str]) -> str:
    """Number a name if it is taken."""
    return next(each for each in (name, *(f"{name}{k}" for k in range(2, len(taken) + 3))) if each not in taken)


def require_signals(plant: Plant, inputs: Sequence[str], outputs: Sequence[str], free: Sequence[str]) -> None:
    """Check the names that tie a plant to its logs.

    Args:
        plant: The plant.
        inputs: The logged inputs, and any parameters that were logged.
        outputs: The logged states and outputs.
        free: The parameters to fit.
    """
    single = [name for name, value in plant.params.items() if isinstance(value, numbers.Real)]
    with located("--input"):
        if missing := [name for name in plant.inputs if name not in inputs]:
            raise InputError(f"the plant's input {missing[0]} needs a column, as in --input {missing[0]}=COLUMN")
        require_known("input or parameter", inputs, [*plant.inputs, *single])
    with located("--output"):
        try:
            require_known("state or output", outputs, [*plant.states, *plant.readout.names])
        except InputError as error:
            raise InputError(f"{error} To give it a column of another name, write NAME=COLUMN.") from None
        if direct := [name for name in outputs if name in plant.readout.direct]:
            raise InputError(f"{direct[0]} depends on the input, so no sensor can read it. Add the sensor's lag.")
    with located("--free"):
        if not free:
            raise InputError(f"name the parameters to fit, from: {', '.join(single) or 'none'}")
        require_known("parameter", free, single)
        if logged := [name for name in free if name in inputs]:
            raise InputError(f"{logged[0]} is logged, so it is not fitted. Leave it out here, or under --input.")


class GreyBoxProblem:
    """How a plant meets an experiment.

    Args:
        plant: The user's plant, with its first guesses as its parameters.
        experiment: Its inputs are the plant's, in that order, and then any parameters that were logged.
        free: The names of the parameters to fit.
        sensor_delay: The seconds by which the spec's sensors delay every output.

    Attributes:
        plant: As given.
        experiment: As given.
        free: As given.
        delays: The name of the dead time of each of the plant's inputs.
        loads: The name of the offset of each.
        sensor_offsets: The name of the offset of each output.
        observer: The names of the observer's gains, row by row.
    """

    def __init__(self, plant: Plant, experiment: Experiment, free: Sequence[str], sensor_delay: float) -> None:
        self.plant = plant
        self.experiment = experiment
        self.free = free
        self._sensor_delay = sensor_delay
        self._actuators = [
            plant.actuators.get(name, Actuator(limits=(low, high))) for name, (low, high) in plant.inputs.items()
        ]
        ends = suffixes(experiment.inputs[: plant.n_inputs])
        pairs = list(zip(self._actuators, ends, strict=True))
        self.delays = [own.delay_parameter or unused(f"delay{end}", plant.params) for own, end in pairs]
        self.loads = [
            own.offset if isinstance(own.offset, str) else unused(f"load{end}", plant.params) for own, end in pairs
        ]
        self.sensor_offsets = [f"offset of {each.name}" for each in experiment.outputs]
        self.observer = [f"observer of {state} by {each.name}" for state in plant.states for each in experiment.outputs]
        self._logged = [each.name for each in experiment.inputs[plant.n_inputs :]]
        self._varied = list(dict.fromkeys([*free, *(name for name in self.loads if name in plant.params)]))
        self._elements = plant.dynamics.elements if isinstance(plant.dynamics, Transfer) else []
        self._require_effects()

    @cached_property
    def state_scales(self) -> np.ndarray:
        """A large change of each state: its own in the logs, or else a part of its limits."""
        logged = {
            each.name: scale for each, scale in zip(self.experiment.outputs, self.experiment.output_scales, strict=True)
        }
        widths = np.ptp(window(self.plant.state_limits), axis=0) / 4
        return np.array([logged.get(name, width) for name, width in zip(self.plant.states, widths, strict=True)])

    @cached_property
    def shared(self) -> list[Unknown]:
        """The parameters, the inputs' dead times and offsets, the outputs' offsets, and an observer that is off."""
        experiment = self.experiment
        unknowns = {name: self._parameter(name) for name in self.free}
        spans = np.ptp(experiment.input_extent, axis=0)
        for place, actuator in enumerate(self._actuators):
            delay = self.delays[place]
            load = self.loads[place]
            offset = self.plant.params.get(load, actuator.offset)
            unknowns[delay] = dead_time(delay, experiment, actuator.delay)
            unknowns.setdefault(
                load, Unknown(load, Role.OFFSET, offset, _OFFSET_SCALE * spans[place], prior=_WEAK_PRIOR)
            )
        for name, span in zip(self.sensor_offsets, np.ptp(experiment.output_extent, axis=0), strict=True):
            unknowns[name] = Unknown(name, Role.OFFSET, scale=_OFFSET_SCALE * span, prior=_WEAK_PRIOR)
        scales = np.outer(self.state_scales, 1 / experiment.output_scales).ravel()
        observer = (
            Unknown(name, Role.COEFFICIENT, scale=scale) for name, scale in zip(self.observer, scales, strict=True)
        )
        return [*unknowns.values(), *(each.fixed() for each in observer)]

    def model(self, integrator: Integrator, values: Mapping[str, float]) -> StateSpaceModel:
        """Compile the simulation.

        Args:
            integrator: Advances the plant from row to row.
            values: The parameters with which each record's first state is guessed.

        Returns:
            The model, with all unknowns free but the observer.
        """
        n_states = self.plant.n_states
        n_sources = len(self.experiment.inputs)

        def rates(x: Vector, arriving: Vector, parameters: Vector) -> Vector:
            by_state = arriving.reshape(n_states, n_sources)
            return array([self._rates(x, sources, parameters)[state] for state, sources in enumerate(by_state)])

        physics = trace(rates, n_states, n_states * n_sources, len(self._varied))
        advance = SampledPlant(physics, n_states * n_sources, self.experiment.dt, integrator).step

        def step(x: Vector, coordinates: Vector, row: Row) -> tuple[Vector, Vector]:
            known = {each.name: each.value(own) for each, own in zip(self.shared, coordinates, strict=True)}
            parameters = self.parameters(known)
            arriving = self._arriving(row, known)
            y = self._outputs(x, arriving[0], parameters) + array([known[name] for name in self.sensor_offsets])
            gain = array([known[name] for name in self.observer]).reshape(n_states, len(y))
            return advance(x + gain @ row.errors(y), arriving.ravel(), parameters), y

        records = [*self.experiment.records, *self.experiment.tests]
        simulation = Simulation(step, n_states, len(self.shared), records)
        return StateSpaceModel(self.experiment, "your equations", simulation, self.shared, self.first_states(values))

    def parameters(self, values: Mapping[str, Value]) -> Vector:
        """Gather those of the shared unknowns that the plant's own functions take."""
        return array([values[name] for name in self._varied])

    def first_states(self, values: Mapping[str, float]) -> dict[int, list[Unknown]]:
        """Guess the first state of each record, by its number. Only a state that is not logged keeps its limits."""
        logged = [each.name for each in self.experiment.outputs]
        bounds = [(-np.inf, np.inf) if name in logged else own for name, own in self.plant.states.items()]
        states = {}
        for record in (*self.experiment.records, *self.experiment.tests):
            guess = self.state_at(record.first_output, record.input_before, values)
            states[record.number] = [
                Unknown(name, Role.STATE, first, scale, low, high, prior=_WEAK_PRIOR)
                for name, first, scale, (low, high) in zip(
                    self.plant.states, guess, self.state_scales, bounds, strict=True
                )
            ]
        return states

    @np.errstate(all="ignore")
    def state_at(self, y: np.ndarray, sources: np.ndarray, values: Mapping[str, float]) -> np.ndarray:
        """Find the state that gives some outputs, and is otherwise as nearly steady as it can be.

        Args:
            y: The outputs.
            sources: The logged inputs.
            values: The shared unknowns.

        Returns:
            The state.
        """
        known = np.concatenate([sources, self.parameters(values), y])
        logged = dict(zip((each.name for each in self.experiment.outputs), y, strict=True))
        middles = window(self.plant.state_limits).mean(axis=0)
        first = np.array([logged.get(name, own) for name, own in zip(self.plant.states, middles, strict=True)])
        if not np.isfinite(self._misfit(first, known)).all():
            return first
        return np.asarray(
            scipy.optimize.least_squares(
                lambda x: self._misfit(x, known),
                first,
                lambda x: np.nan_to_num(self._misfit.jacobian(x, known, columns=len(x))),
                x_scale=self.state_scales,
                max_nfev=_GUESS_EVALUATIONS,
            ).x
        )

    def linearised(self, values: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Linearise the plant in the middle of the logs.

        Args:
            values: The shared unknowns.

        Returns:
            A, B and C of a step from row to row, with the signals divided by their scales.
        """
        experiment = self.experiment
        n = self.plant.n_states
        y, sources = self.medians
        point = np.concatenate([self.state_at(y, sources, values), sources, self.parameters(values)])
        rates, c = (
            np.nan_to_num(each.jacobian(point, columns=n + len(sources))) for each in (self._rates, self._outputs)
        )
        if self.plant.method != "discrete":
            rates = scipy.linalg.expm(experiment.dt * np.pad(rates, [(0, len(sources)), (0, 0)]))[:n]
        scales = np.r_[self.state_scales, np.ptp(experiment.input_extent, axis=0)]
        a, b = np.split(rates * scales / scales[:n, None], [n], axis=1)
        return a, b, c[:, :n] * self.state_scales / experiment.output_scales[:, None]

    @cached_property
    def medians(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the logged outputs, and those of the logged inputs."""
        records = self.experiment.records
        y = np.vstack([each.y for each in records])
        u = np.vstack([each.u for each in records])
        return np.nanmedian(y, axis=0), np.median(u, axis=0)

    def _parameter(self, name: str) -> Unknown:
        """One that is not 0 keeps its sign, and is searched by its logarithm."""
        first = float(self.plant.params[name])
        for element in self._elements:
            if element.delay_parameter == name:
                return dead_time(name, self.experiment, first, element.seconds_per_unit)
        if not first or name in self.loads:
            return Unknown(name, Role.PARAMETER, first, prior=_WEAK_PRIOR)
        return Unknown(name, Role.PARAMETER, float(np.log(abs(first))), sign=float(np.sign(first)), prior=_WEAK_PRIOR)

    def _as_a_function(self, function: Traced) -> Traced:
        """From (x, u, the varied parameters, the logged ones) to (x, all that is logged, the varied parameters)."""
        m = self.plant.n_inputs
        sizes = self.plant.n_states, len(self.experiment.inputs), len(self._varied)
        return trace(lambda x, sources, varied: function(x, sources[:m], varied, sources[m:]), *sizes)

    @cached_property
    def _rates(self) -> Traced:
        return self._as_a_function(self.plant.physics.traced([*self._varied, *self._logged]))

    @cached_property
    def _outputs(self) -> Traced:
        plant = self.plant
        names = [each.name for each in self.experiment.outputs]
        computed = [name for name in names if name not in plant.states]
        readout = plant.readout.traced(computed, [*self._varied, *self._logged])
        places = [[*plant.states, *computed].index(name) for name in names]

        def outputs(point: Vector) -> Vector:
            return np.concatenate([point[: plant.n_states], readout(point)])[places]

        return self._as_a_function(trace(outputs, readout.n_in))

    @cached_property
    def _misfit(self) -> Traced:
        def misfit(x: Vector, sources: Vector, parameters: Vector, y: Vector) -> tuple[Vector, Vector]:
            rates = self._rates(x, sources, parameters)
            change = rates - x if self.plant.method == "discrete" else self.experiment.dt * rates
            misread = (self._outputs(x, sources, parameters) - y) / self.experiment.output_scales
            return _SENSOR_WEIGHT * misread, _SAMPLES_AHEAD * change / self.state_scales

        experiment = self.experiment
        return trace(misfit, self.plant.n_states, len(experiment.inputs), len(self._varied), len(experiment.outputs))

    def _arriving(self, row: Row, known: Mapping[str, Value]) -> Vector:
        """Each logged input as it reaches each state. Only transfer functions make the rows differ."""
        arriving = np.empty((self.plant.n_states, len(self.experiment.inputs)), dtype=object)
        for source, signal in enumerate(self.experiment.inputs):
            delay: Value = self._sensor_delay
            offset: Value = 0.0
            if source < self.plant.n_inputs:
                delay = delay + known[self.delays[source]]
                if self.loads[source] not in self.plant.params:  # the plant adds its own offset
                    offset = known[self.loads[source]] - float(self._actuators[source].offset)
            arriving[:, source] = row.input(source, delay) + offset
            for element in self._delaying(signal.name):
                own = element.dead_time({**self.plant.params, **known})
                arriving[element.states, source] = row.input(source, delay + own) + offset
        return array(arriving.tolist())

    def _delaying(self, source: str) -> list[Element]:
        return [each for each in self._elements if each.source == source and (each.delay or each.delay_parameter)]

    def _require_effects(self) -> None:
        first = self.plant.n_states + len(self.experiment.inputs)
        for place, name in enumerate(self.free, first):
            if not (
                self._rates.tape.uses(place) or self._outputs.tape.uses(place) or name in self.plant.delay_parameters
            ):
                raise InputError(
                    f"--free: {name} has no effect on the plant ({self.plant.physics.place}). Leave it out."
                )
