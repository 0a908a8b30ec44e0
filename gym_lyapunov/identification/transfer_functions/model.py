"""One output as a sum of transfer functions, with a static curve at an input or at the output."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, lru_cache

import numpy as np

from gym_lyapunov.identification.experiment import Experiment, suffixes
from gym_lyapunov.identification.model import GAINS_DIFFER, TIMES_DIFFER, Model, Role, Unknown, dead_time
from gym_lyapunov.identification.records import Record
from gym_lyapunov.identification.transfer_functions.shapes import PartialFractions, Shape
from gym_lyapunov.plants.adapters.curves import Curve
from gym_lyapunov.symbolic.tangent import Differentiated

N_SEGMENTS = 5  # of a curve. It is odd, so that the middle of the range is no corner
MOST_DAMPING = 1.1  # beyond this, two lags say the same more plainly
OFFSET = "offset"
_MOST_DAMPING_BESIDE_A_LAG = 3.0
_LEAST_DAMPING = 0.002
_SHORTEST_LAG = 0.1  # samples
_LONGEST_LAG = 20  # records
_STEEPEST = 2.5  # the logarithm of a segment's slope over the middle one's
_DIFFERENCE = 1e-6  # of an unknown's scale


class Beginning(Enum):
    """How records begin. The values say so in words."""

    AT_REST = "at rest"
    AT_REST_AT_ZERO = "at rest with the input at 0"
    ANYWHERE = "in any state"


@dataclass(frozen=True, eq=False)
class TransferModel(Model):
    """The output's curve at: an offset, plus each element's response to its input's curve, plus its free response.

    Attributes:
        experiment: The experiment.
        output: The index of the output.
        shapes: For each input, the shape of its element, or None if it has no effect.
        beginning: How the records begin. One that is a step always begins at rest.
        curved_inputs: The indices of the inputs that have a curve.
        curved_output: Whether the output has one.
        drifts: Whether each record has a steady drift of its own, as from a load that was not logged.
    """

    experiment: Experiment
    output: int
    shapes: tuple[Shape | None, ...]
    beginning: Beginning = Beginning.AT_REST
    curved_inputs: tuple[int, ...] = ()
    curved_output: bool = False
    drifts: bool = False

    @property
    def outputs(self) -> list[int]:
        """Its one output."""
        return [self.output]

    @property
    def title(self) -> str:
        """Its shapes and curves in words."""
        inputs = [each.name for each in self.experiment.inputs]
        parts = [shape.title + f" from {inputs[source]}" * (len(inputs) > 1) for source, shape in self.elements()]
        curved = [inputs[source] for source in self.curved_inputs]
        curved += [self.experiment.outputs[self.output].name] * self.curved_output
        curves = f", with a static curve on {' and '.join(curved)}" * bool(curved)
        return ("; ".join(parts) or "a constant") + curves + ", beside a steady drift" * self.drifts

    @cached_property
    def shared(self) -> list[Unknown]:
        """Each element's gain, dead time and constants, and then the curves' slopes."""
        unknowns = [each for source, shape in self.elements() for each in self._of_an_element(source, shape)]
        for curve in (*self.curved_inputs, *["output"] * self.curved_output):
            names = (f"slope {segment} of {curve}" for segment in range(N_SEGMENTS - 1))
            unknowns += [Unknown(name, Role.COEFFICIENT, low=-_STEEPEST, high=_STEEPEST) for name in names]
        return unknowns

    @property
    def integrates(self) -> bool:
        """Whether any element has an integrator."""
        return any(shape.integrates for _, shape in self.elements())

    def elements(self) -> Iterator[tuple[int, Shape]]:
        """Go through the inputs that have an effect, by their index and their shape."""
        return ((source, shape) for source, shape in enumerate(self.shapes) if shape is not None)

    def suffix(self, source: int) -> str:
        """Give what follows the names of one input's constants."""
        return self._suffixes[source]

    def with_shape(self, source: int, shape: Shape | None) -> "TransferModel":
        """Give one input another shape."""
        return replace(self, shapes=(*self.shapes[:source], shape, *self.shapes[source + 1 :]))

    def is_at_rest(self, record: Record) -> bool:
        """Tell whether a record begins in a steady state."""
        return record.is_a_step or self.beginning is not Beginning.ANYWHERE

    def input_before(self, record: Record) -> np.ndarray:
        """Give the inputs before a record's first row."""
        return 0 * record.first_input if self.beginning is Beginning.AT_REST_AT_ZERO else record.input_before

    def own(self, record: Record) -> list[Unknown]:
        """The offset and any drift; and of each element its state, and the input that holds its integrator still."""
        scale = float(self.experiment.output_scales[self.output])
        role = Role.STATE if self.integrates else Role.OFFSET
        unknowns = [Unknown(OFFSET, role, float(record.first_output[self.output]), scale)]
        unknowns += [Unknown("drift", Role.COEFFICIENT, scale=scale)] * self.drifts
        for source, shape in self.elements():
            of_it = [Unknown(f"state {mode} of {source}", Role.STATE, scale=scale) for mode in range(shape.n_modes)]
            if shape.integrates:
                before = float(self.input_before(record)[source])
                of_it.append(Unknown(f"balance of {source}", Role.OFFSET, before, self._input_spans[source]))
            unknowns += [each.fixed() for each in of_it] if self.is_at_rest(record) else of_it
        return unknowns

    def for_a_test(self, record: Record) -> list[tuple[Model, Sequence[Role]]]:
        """A record that begins at rest has its own offset. One that does not has that of the fitted records."""
        beginnings = dict.fromkeys([Beginning.AT_REST, self.beginning, Beginning.ANYWHERE])
        models = [replace(self, beginning=beginning) for beginning in beginnings]
        return [(each, [Role.STATE, *[Role.OFFSET] * each.is_at_rest(record)]) for each in models]

    def curve(self, coordinates: np.ndarray, source: int | None) -> Curve:
        """Make a static curve. It leaves both ends of the logged range as they are, so a gain is the mean one.

        Args:
            coordinates: Those of the shared unknowns.
            source: The index of an input, or None for the output.

        Returns:
            The curve, which is the identity for a signal that has none.
        """
        experiment = self.experiment
        low, high = experiment.output_extent[:, self.output] if source is None else experiment.input_extent[:, source]
        curves = [*self.curved_inputs, *[None] * self.curved_output]
        if source not in curves:
            return Curve(np.array([low, high]), np.array([low, high]))
        first = len(self.shared) - (len(curves) - curves.index(source)) * (N_SEGMENTS - 1)
        slopes = np.exp(np.insert(coordinates[first : first + N_SEGMENTS - 1], N_SEGMENTS // 2, 0.0))
        bent = low + (high - low) * np.r_[0.0, np.cumsum(slopes)] / slopes.sum()
        curve = Curve(np.linspace(low, high, N_SEGMENTS + 1), bent)
        return curve.inverse if source is None else curve

    def predict(self, coordinates: np.ndarray, record: Record) -> np.ndarray:
        """The output, as one column."""
        linear = self.linear_part(coordinates, record)
        return np.asarray(self.curve(coordinates, None)(linear) if self.curved_output else linear)[:, None]

    def differentiate(self, coordinates: np.ndarray, record: Record, places: np.ndarray) -> Differentiated:
        """By differences. Most unknowns leave the elements' responses as they are, and those are cached."""
        unknowns = [*self.shared, *self.own(record)]
        predicted = self.predict(coordinates, record)
        jacobian = np.empty((len(places), *predicted.shape))
        for column, place in enumerate(places):
            step = _DIFFERENCE * unknowns[place].scale
            moved = coordinates.copy()
            moved[place] += step
            jacobian[column] = (self.predict(moved, record) - predicted) / step
        return Differentiated(predicted, np.moveaxis(jacobian, 0, -1))

    def linear_part(self, coordinates: np.ndarray, record: Record) -> np.ndarray:
        """Simulate a record up to the output's curve. The arguments are those of `predict`."""
        numbers = coordinates.tolist()
        shared = iter(numbers)
        own = iter(numbers[len(self.shared) :])
        total = np.full(len(record), next(own))
        if self.drifts:
            total += next(own) * record.dt / self.experiment.longest * np.arange(len(record))
        for source, shape in self.elements():
            gain, delay, *constants = (next(shared) for _ in range(2 + len(shape.names)))
            before = float(self.input_before(record)[source])
            points = tuple(self.curve(coordinates, source).values) if source in self.curved_inputs else ()
            curve = _curve_through(self.experiment, source, points)
            total += gain * _response(self.experiment, record, source, points, before, shape, tuple(constants), delay)
            states = [next(own) for _ in range(shape.n_modes)]
            if any(states):
                total += _free_responses(shape, tuple(constants), record.dt, len(record)) @ states
            if shape.integrates:
                total += gain * (curve(before) - curve(next(own))) * record.dt * np.arange(len(record))
            else:
                total += gain * (curve(before) - curve(self.experiment.input_extent[:, source].mean()))
        return total

    @cached_property
    def _suffixes(self) -> list[str]:
        of_the_output = suffixes(self.experiment.outputs)[self.output]
        return [of_the_output + of_it for of_it in suffixes(self.experiment.inputs)]

    @cached_property
    def _input_spans(self) -> list[float]:
        return list(np.ptp(self.experiment.input_extent, axis=0).tolist())

    def _of_an_element(self, source: int, shape: Shape) -> list[Unknown]:
        experiment = self.experiment
        dt = experiment.dt
        longest = experiment.longest
        gain_scale = np.ptp(experiment.output_extent[:, self.output]) / self._input_spans[source]
        lags = math.log(_SHORTEST_LAG * dt), math.log(_LONGEST_LAG * longest)
        most_damping = _MOST_DAMPING_BESIDE_A_LAG if shape.lags or shape.integrates else MOST_DAMPING
        bounds = {
            "lag": lags,
            "lag2": lags,
            "frequency": (-lags[1], math.log(math.pi / dt)),
            "damping": (math.log(_LEAST_DAMPING), math.log(most_damping)),
        }
        unknowns = [
            Unknown("gain", Role.PARAMETER, scale=gain_scale / (longest / 10 if shape.integrates else 1)),
            dead_time("delay", experiment),
        ]
        for name in shape.names:
            if name == "lead":
                unknowns.append(Unknown(name, Role.PARAMETER, scale=math.sqrt(dt * longest)))
            else:
                unknowns.append(Unknown(name, Role.PARAMETER, 0.0, 1.0, *bounds[name], sign=1.0))
        return [
            each._replace(
                name=each.name + self.suffix(source),
                repeatability=GAINS_DIFFER if each.name == "gain" else TIMES_DIFFER,
            )
            for each in unknowns
        ]


def element_at(shape: Shape, coordinates: Sequence[float], dt: float) -> PartialFractions:
    """Make an element from the coordinates of its constants, which are logarithms but for the `lead`."""
    pairs = zip(shape.names, coordinates, strict=True)
    return PartialFractions(shape, {name: value if name == "lead" else math.exp(value) for name, value in pairs}, dt)


def _curve_through(experiment: Experiment, source: int, values: tuple[float, ...]) -> Curve:
    """With no values it is the identity."""
    ends = experiment.input_extent[:, source]
    return Curve(np.linspace(ends[0], ends[1], len(values)), np.array(values)) if values else Curve(ends, ends)


@lru_cache(maxsize=16)
def _response(
    experiment: Experiment,
    record: Record,
    source: int,
    points: tuple[float, ...],
    before: float,
    shape: Shape,
    constants: tuple[float, ...],
    delay: float,
) -> np.ndarray:
    curve = _curve_through(experiment, source, points)
    change = np.asarray(curve(record.u[:, source]) - curve(before))
    return element_at(shape, constants, record.dt).response(change, delay)


@lru_cache(maxsize=8)
def _free_responses(shape: Shape, constants: tuple[float, ...], dt: float, rows: int) -> np.ndarray:
    return element_at(shape, constants, dt).free_responses(rows)
