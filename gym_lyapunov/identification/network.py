"""The last resort: a small neural state-space model, with two states for each output."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gym_lyapunov.identification.experiment import Experiment, suffixes
from gym_lyapunov.identification.least_squares import cost_of, error_of, fitted
from gym_lyapunov.identification.model import GAINS_DIFFER, TIMES_DIFFER, FittedModel, Role, Unknown, dead_time
from gym_lyapunov.identification.records import excerpts
from gym_lyapunov.identification.simulation import Row, Simulation
from gym_lyapunov.identification.state_space import StateSpaceModel
from gym_lyapunov.identification.transfer_functions.search import first_guess
from gym_lyapunov.plants import neural
from gym_lyapunov.symbolic import Value, Vector, array

_TITLE = "a neural state-space model"
_UNITS = 4  # of each small network, for one output
_N_TRAINED = 6
_N_TRIED = 2
_N_MERGED = 3
_FIRST_EVALUATIONS = 35
_MERGED_EVALUATIONS = 20
_FIRST_ROWS = 3000
_WORK = 2e7  # rows times unknowns, for each of the two stages
_FEWEST_EVALUATIONS = 5
_WEIGHT_DECAY = 0.05  # the prior of a weight, in standard deviations of the outputs
_FIRST_OUTPUT_WEIGHTS = 0.01  # so that it starts as its linear part
_FASTEST = 0.3  # radians in a sample, at which Euler steps of the first guess are still stable


class NetworkShape:
    """The sizes and the scaling of the network for an experiment.

    Args:
        experiment: The experiment.
        n_merged: Of how many small networks it has the hidden units.

    Attributes:
        n_states: The outputs are the first half.
        center: As `neural.dynamics` takes it.
        scale: Likewise.
        delays: The names of the inputs' dead times.
    """

    def __init__(self, experiment: Experiment, n_merged: int = _N_MERGED) -> None:
        n_outputs = len(experiment.outputs)
        hidden = np.outer([-1.0, 1.0], np.ones(n_outputs))
        extents = np.hstack([experiment.output_extent, hidden, experiment.input_extent])
        self.n_states = 2 * n_outputs
        self.center = extents.mean(axis=0)
        self.scale = np.ptp(extents, axis=0) / 2
        self.delays = [f"delay{suffix}" for suffix in suffixes(experiment.inputs)]
        width = len(self.center) + 1
        units = n_merged * (_UNITS + n_outputs - 1)
        self._shapes = {"linear": (self.n_states, width), "hidden": (units, width), "output": (self.n_states, units)}

    def names(self, matrix: str) -> list[str]:
        """Name the entries of the matrix `linear`, `hidden` or `output`, row by row."""
        return [f"{matrix} {row} {column}" for row, column in itertools.product(*map(range, self._shapes[matrix]))]

    def matrices(self, values: Mapping[str, Value]) -> dict[str, Vector]:
        """Gather the matrices from their entries by name, which may be symbols."""
        return {
            name: array([values[each] for each in self.names(name)]).reshape(shape)
            for name, shape in self._shapes.items()
        }


def fitted_network(experiment: Experiment, to_beat: float) -> FittedModel | None:
    """Train small networks from random starts, and go on from the mean of the best.

    A single network fits a short log well and predicts another by luck. All start from the same linear part, so their
    states mean about the same, and the mean of their rates is one network with all their hidden units.

    Args:
        experiment: The experiment.
        to_beat: The error that it must stay below to be of use, in standard deviations of the outputs.

    Returns:
        That network, or None if the first small ones do not even fit the data so well.
    """
    small = NetworkShape(experiment, 1)
    guess = _linear_guess(experiment, small)
    model = _model(experiment, small, *guess)
    first_records = excerpts(experiment.records, _FIRST_ROWS)
    linear = FittedModel(model.holding([*small.names("hidden"), *small.names("output")]), first_records, {})
    linear = fitted(linear).of(model)
    rng = np.random.default_rng(0)
    trained = []
    for _ in range(_N_TRAINED):
        first = {name: rng.normal() for name in small.names("hidden")}
        first |= {name: rng.normal(0, _FIRST_OUTPUT_WEIGHTS) for name in small.names("output")}
        trained.append(_trained(linear.changed(first), _FIRST_EVALUATIONS, _N_TRAINED))
        if len(trained) == _N_TRIED and min(map(error_of, trained)) > to_beat:
            return None
    best = sorted(trained, key=cost_of)[:_N_MERGED]
    parts = [small.matrices(each.values) for each in best]
    mean = {
        "linear": np.mean([each["linear"] for each in parts], axis=0),
        "hidden": np.vstack([each["hidden"] for each in parts]),
        "output": np.hstack([each["output"] for each in parts]) / _N_MERGED,
    }
    shape = NetworkShape(experiment)
    weights = {name: value for key, own in mean.items() for name, value in zip(shape.names(key), own.flat, strict=True)}
    merged = best[0].of(_model(experiment, shape, *guess)).changed(weights)
    return _trained(merged.on(experiment.records), _MERGED_EVALUATIONS, 1)


def with_its_factors(network: FittedModel) -> FittedModel:
    """Fix a network's weights and free its `gain` and `speed`, so that those can take ranges as parameters do."""
    model = network.model
    assert isinstance(model, StateSpaceModel)
    frozen = model.holding(model.named(Role.COEFFICIENT), network)
    shared = [
        each._replace(low=-math.inf, high=math.inf) if each.role is Role.PARAMETER else each for each in frozen.shared
    ]
    return network.of(replace(frozen, unknowns=shared))


def _trained(start: FittedModel, evaluations: int, n_runs: int) -> FittedModel:
    affordable = _WORK / n_runs / sum(map(len, start.records)) / start.is_free.sum()
    return fitted(start, evaluations=int(np.clip(affordable, _FEWEST_EVALUATIONS, evaluations)))


def _model(
    experiment: Experiment, shape: NetworkShape, speed: float, delays: np.ndarray, linear: np.ndarray
) -> StateSpaceModel:
    shared = [
        Unknown("gain", Role.PARAMETER, sign=1.0, repeatability=GAINS_DIFFER).fixed(),
        Unknown("speed", Role.PARAMETER, math.log(speed), sign=1.0, repeatability=TIMES_DIFFER).fixed(),
        *(dead_time(name, experiment, delay) for name, delay in zip(shape.delays, delays, strict=True)),
        *(
            Unknown(name, Role.COEFFICIENT, first, prior=_WEIGHT_DECAY)
            for name, first in zip(shape.names("linear"), linear.ravel(), strict=True)
        ),
        *(
            Unknown(name, Role.COEFFICIENT, prior=_WEIGHT_DECAY)
            for name in (*shape.names("hidden"), *shape.names("output"))
        ),
    ]
    n_outputs = len(experiment.outputs)

    def step(x: Vector, coordinates: Vector, row: Row) -> tuple[Vector, Vector]:
        values = {each.name: each.value(coordinate) for each, coordinate in zip(shared, coordinates, strict=True)}
        u = array([row.input(source, values[name]) for source, name in enumerate(shape.delays)])
        rate = neural.dynamics(
            x, u, values["gain"], values["speed"], shape.center, shape.scale, **shape.matrices(values)
        )
        return x + experiment.dt * rate, x[:n_outputs]

    records = [*experiment.records, *experiment.tests]
    states = {}
    for record in records:
        first = zip(np.pad(record.first_output, (0, n_outputs)), shape.scale, strict=False)
        states[record.number] = [Unknown(f"x{k}", Role.STATE, *own, prior=_WEIGHT_DECAY) for k, own in enumerate(first)]
    return StateSpaceModel(experiment, _TITLE, Simulation(step, shape.n_states, len(shared), records), shared, states)


def _linear_guess(experiment: Experiment, shape: NetworkShape) -> tuple[float, np.ndarray, np.ndarray]:
    """Each output as a second-order system of the input that explains most of it. Its hidden state is its rate."""
    n_outputs = len(experiment.outputs)
    sources = range(len(experiment.inputs))
    linear = np.zeros((shape.n_states, len(shape.center) + 1))
    delays = np.zeros(len(sources))
    frequencies = []
    for output in range(n_outputs):
        guess, source = min((first_guess(experiment, output, source), source) for source in sources)
        frequency, damping = np.exp(guess.constants)
        frequency = min(frequency, _FASTEST / experiment.dt)
        rate = n_outputs + output
        column = shape.n_states + source
        linear[output, rate] = frequency
        gain = guess.gain * shape.scale[column] / shape.scale[output]
        linear[rate, [output, rate, column]] = frequency * np.array(
            [-1, -2 * damping - frequency * experiment.dt, gain]
        )
        delays[source] = guess.delay
        frequencies.append(frequency)
    return max(frequencies), delays, linear / max(frequencies)
