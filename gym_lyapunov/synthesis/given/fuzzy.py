"""The scales of a user's fuzzy system, and the places of its consequents.

The rules and the memberships stay as they are, and only the points of the universes move. So the result is a plain
Mamdani system. Each universe moves alike on both sides of its value at rest, which keeps a symmetric system at rest.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller, FuzzySystem
from gym_lyapunov.fuzzy.inference import Inference, Variable
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.scalars import is_symbolic
from gym_lyapunov.synthesis.given.gains import REACH
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization

_LARGEST_STRETCH = 4.0  # of the gap between two consequents, beyond the output's scale
_MOST_GAPS = 4  # that are stretched on their own, counted outwards
_SAME_PEAK = 0.02  # of the universe's width
_LARGEST_SHIFT = 0.5  # of the universe's width, for an output that is the input itself


class _Stretch(NamedTuple):
    """How one universe moves.

    Attributes:
        centre: The point that stays, but for a shift.
        gaps: The rising distances from it at which a further factor begins.
        shifts: Whether the whole universe can be shifted too.
    """

    centre: float
    gaps: np.ndarray
    shifts: bool = False

    @property
    def n_parameters(self) -> int:
        return 1 + len(self.gaps) + self.shifts

    def moved(self, variable: Variable, parameters: Vector) -> Variable:
        """The parameters are the scale, the factor after each gap, and any shift as a fraction of the width."""
        offsets = variable.universe - self.centre
        edges = np.r_[0.0, self.gaps, np.inf]
        lengths = np.sign(offsets)[:, None] * (np.clip(np.abs(offsets)[:, None], edges[:-1], edges[1:]) - edges[:-1])
        factors = array([parameters[0], *(parameters[0] * each for each in parameters[1 : 1 + len(self.gaps)])])
        shift = parameters[-1] * np.ptp(variable.universe) if self.shifts else 0.0
        return variable.model_copy(update={"universe": lengths @ factors + self.centre + shift})


class _Searched(FuzzySystem):
    """The system while its parameters are symbols. It scales each input's value in place of that one's universe."""

    input_scales: dict[str, tuple[float, object]]  # the centre and the scale, by label

    def _infer(self, place: int, values: Vector) -> Value:
        inference = self.inferences[place]
        centres, scales = zip(*(self.input_scales[each.label] for each in inference.inputs), strict=True)
        return inference(array(centres) + (values - array(centres)) / array(scales))


class FuzzyScales(Parametrization):
    """A user's fuzzy system with other universes.

    Args:
        system: The controller.
    """

    def __init__(self, system: FuzzySystem) -> None:
        self._system = system
        self._stretches: dict[str, _Stretch] = {}
        reading = system.rest_reading
        for inference in system.inferences:
            at_rest = system.antecedents(inference, reading, system.initial(reading))
            for variable, centre in zip(inference.inputs, at_rest.tolist(), strict=True):
                self._stretches[variable.label] = _Stretch(centre, np.zeros(0))
            output = inference.output
            is_the_input = system.ports[output.label].value is not None
            centre = float(inference(at_rest))
            self._stretches[output.label] = _Stretch(centre, _gaps(output, centre), is_the_input)
        self.n_parameters = sum(each.n_parameters for each in self._stretches.values())

    def guesses(self) -> np.ndarray:
        """The system as it was given."""
        return np.full((1, self.n_parameters), 0.5)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """Those of each variable in turn."""
        columns = []
        for stretch, own in zip(self._stretches.values(), self._split(2 * points.T - 1).values(), strict=True):
            columns += [REACH ** own[0], *_LARGEST_STRETCH ** own[1 : 1 + len(stretch.gaps)]]
            columns += [_LARGEST_SHIFT * own[-1]] * stretch.shifts
        return np.column_stack(columns)

    def controller(self, parameters: Vector) -> Controller:
        """A `FuzzySystem`."""
        own = self._split(parameters)
        is_searched = is_symbolic(parameters)

        def moved(variable: Variable) -> Variable:
            return self._stretches[variable.label].moved(variable, own[variable.label])

        def tuned(inference: Inference) -> Inference:
            inputs = inference.inputs if is_searched else tuple(map(moved, inference.inputs))
            return inference.model_copy(update={"inputs": inputs, "output": moved(inference.output)})

        fields = {name: getattr(self._system, name) for name in FuzzySystem.model_fields}
        fields["inferences"] = tuple(map(tuned, self._system.inferences))
        if not is_searched:
            return FuzzySystem.model_construct(**fields)
        scales = {label: (stretch.centre, own[label][0]) for label, stretch in self._stretches.items()}
        return _Searched.model_construct(**fields, input_scales=scales)

    def _split(self, values: Vector) -> Mapping[str, Vector]:
        ends = np.cumsum([each.n_parameters for each in self._stretches.values()])
        return dict(zip(self._stretches, np.split(values, ends[:-1]), strict=True))


def _gaps(output: Variable, centre: float) -> np.ndarray:
    """The distances from the centre to the peaks of the consequents, but for the outermost."""
    distances = np.sort([abs(output.peak(name) - centre) for name in output.sets])
    distinct = distances[np.diff(distances, prepend=0.0) > _SAME_PEAK * np.ptp(output.universe)]
    return np.asarray(distinct[:-1][:_MOST_GAPS])
