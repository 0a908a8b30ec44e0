"""Choosing a model for an experiment, and measuring it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.identification.equations.search import equation_candidates
from gym_lyapunov.identification.equations.structure import GreyBoxProblem
from gym_lyapunov.identification.experiment import Experiment, never_moves
from gym_lyapunov.identification.feedback import require_excitation
from gym_lyapunov.identification.model import FittedModel
from gym_lyapunov.identification.network import fitted_network, with_its_factors
from gym_lyapunov.identification.prediction import held_out_predictions, prediction_of_a_test
from gym_lyapunov.identification.ranges import ParameterRange, ranges_of
from gym_lyapunov.identification.records import Record
from gym_lyapunov.identification.sensor_traits import resolution_of, white_noise_in
from gym_lyapunov.identification.transfer_functions.search import transfer_candidates
from gym_lyapunov.identification.validation import (
    CrossValidation,
    cross_validate,
    folds_for,
    leaves_only_noise,
    simplest,
)
from gym_lyapunov.progress import Progress

_WORTH_A_NETWORK = 0.05  # of the outputs' standard deviations: a smaller error is good enough for control
_LEAST_TRAVEL = 6  # of an input's range. A network has nothing to learn from fewer moves
_NETWORK_GAIN = 0.7  # the factor on the held-out error, since a network's is the more flattering
_NO_MODEL = 0.95  # of an output's standard deviation
_NO_STEP_RESPONSE = 0.4  # likewise
_NEGLIGIBLE_NOISE = 1e-4  # likewise
_VISIBLE_RESOLUTION = 0.5  # of the noise: finer steps are lost in it
_VISIBLE_NOISE = 0.1  # of the resolution, likewise


class SensorErrors(NamedTuple):
    """What the logs show of a sensor, with 0 for what is negligible.

    Attributes:
        noise: The standard deviation of its white noise.
        resolution: The step between its levels.
    """

    noise: float
    resolution: float


@dataclass(frozen=True, eq=False)
class Identified:
    """The chosen model.

    Attributes:
        experiment: The experiment.
        estimates: One for each output, or one for all.
        ranges: Those of its parameters and dead times, by name.
        candidates: All that were compared, the chosen ones among them.
    """

    experiment: Experiment
    estimates: Sequence[FittedModel]
    ranges: dict[str, ParameterRange]
    candidates: Sequence[CrossValidation]

    @cached_property
    def simulated(self) -> dict[Record, np.ndarray]:
        """The outputs that it gives for each record, the tests included."""
        found = {each: np.hstack([own.predict(each) for own in self.estimates]) for each in self.experiment.records}
        for test in self.experiment.tests:
            found[test] = np.hstack([prediction_of_a_test(own, test) for own in self.estimates])
        return found

    @cached_property
    def fitted_errors(self) -> np.ndarray:
        """Each output's root mean square error on the rows that it was fitted to."""
        return _errors({record: self.simulated[record] for record in self.experiment.records})

    @cached_property
    def held_out_errors(self) -> np.ndarray:
        """Each output's root mean square error on the tests or, without any, on rows that were held out."""
        if self.experiment.tests:
            return _errors({record: self.simulated[record] for record in self.experiment.tests})
        predictions = map(np.hstack, zip(*map(held_out_predictions, self.estimates), strict=True))
        return _errors(dict(zip(self.experiment.records, predictions, strict=True)))

    @cached_property
    def sensors(self) -> list[SensorErrors]:
        """For each output. A fast signal passes for noise, and so does a model's error, so the lesser counts."""
        records = self.experiment.records
        found = []
        for output, scale in enumerate(self.experiment.output_scales):
            logged = np.concatenate([record.samples[output].values for record in records])
            errors = np.concatenate([record.errors(self.simulated[record][:, output], output) for record in records])
            total = min(white_noise_in(logged), white_noise_in(errors))
            resolution = resolution_of(logged)
            resolution *= resolution > max(_VISIBLE_RESOLUTION * total, _NEGLIGIBLE_NOISE * scale)
            noise = np.sqrt(max(total**2 - resolution**2 / 12, 0.0))  # rounding has that variance
            found.append(
                SensorErrors(
                    float(noise * (noise > max(_VISIBLE_NOISE * resolution, _NEGLIGIBLE_NOISE * scale))),
                    float(resolution),
                )
            )
        return found


def identify_without_equations(experiment: Experiment, progress: Progress) -> Identified:
    """Choose the simplest transfer functions or, if those fall far short, a network.

    Args:
        experiment: The experiment.
        progress: Called with each stage.

    Returns:
        The model.
    """
    require_excitation(experiment)
    candidates = []
    chosen = []
    for output in range(len(experiment.outputs)):
        progress("Fitting transfer functions", output / len(experiment.outputs))
        candidates += (own := transfer_candidates(experiment, output))
        chosen.append(simplest(own))
    _require_a_response(experiment, chosen)
    error = np.sqrt(np.mean([each.error**2 for each in chosen]))
    to_beat = _NETWORK_GAIN * error
    network = None
    if _may_need_a_network(experiment, chosen, error):
        progress("Training a network", 0.0)
        network = fitted_network(experiment, to_beat)
    if network is not None:
        poorest = max(chosen, key=lambda each: each.error)
        candidates.append(cross_validate(network, folds_for(poorest.estimate)))
        if candidates[-1].error < to_beat:
            factors = with_its_factors(network)
            return Identified(experiment, [network], ranges_of(cross_validate(factors, folds_for(factors))), candidates)
    ranges = {name: own for each in chosen for name, own in ranges_of(each).items()}
    return Identified(experiment, [each.estimate for each in chosen], ranges, candidates)


def identify_with_equations(structure: GreyBoxProblem, progress: Progress) -> Identified:
    """Fit the user's parameters, with dead times and offsets where those pay.

    Args:
        structure: The plant and the experiment.
        progress: Called with each stage.

    Returns:
        The model.
    """
    progress("Fitting the parameters", 0.0)
    candidates = equation_candidates(structure)
    chosen = simplest(candidates)
    _require_a_response(structure.experiment, [chosen], "the equations, their first guesses and the columns' units")
    return Identified(structure.experiment, [chosen.estimate], ranges_of(chosen), candidates)


def _may_need_a_network(experiment: Experiment, chosen: Sequence[CrossValidation], error: float) -> bool:
    is_rich = bool((experiment.input_travel >= _LEAST_TRAVEL).all())
    return is_rich and error > _WORTH_A_NETWORK and not all(leaves_only_noise(each.estimate) for each in chosen)


def _require_a_response(
    experiment: Experiment, chosen: Sequence[CrossValidation], suspects: str = "the columns"
) -> None:
    worst = max(chosen, key=lambda each: each.error)
    if worst.error > _NO_STEP_RESPONSE and all(record.is_a_step for record in experiment.records):
        raise never_moves(experiment.inputs[0], experiment.records[0].first_input[0])
    if worst.error > _NO_MODEL:
        outputs = " and ".join(experiment.outputs[output].name for output in worst.estimate.model.outputs)
        inputs = " and ".join(each.name for each in experiment.inputs)
        raise InputError(
            f"no model predicts {outputs} from {inputs} better than its mean does. Check {suspects}, or log a test "
            "with larger steps."
        )


def _errors(predictions: dict[Record, np.ndarray]) -> np.ndarray:
    n_outputs = next(iter(predictions.values())).shape[1]
    by_output = (
        [each.errors(own[:, output], output) for each, own in predictions.items()] for output in range(n_outputs)
    )
    return np.array([np.sqrt(np.square(np.concatenate(errors)).mean()) for errors in by_output])
