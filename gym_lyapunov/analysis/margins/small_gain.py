"""Whether a loop stays stable under all errors of one kind at once, by the small-gain theorem.

Each error is a factor 1 + d on one signal, where |d| has a bound at each frequency. With M the response from what
the errors add to the signals that they act on, the loop is stable for all of them if the spectral radius of |M| times
those bounds stays below 1 (Safonov's Perron bound on the structured singular value). That is sufficient, and for one
dead time nearly necessary.
"""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.margins.open_loop import OpenLoop, Side
from gym_lyapunov.controllers import PID, Loop
from gym_lyapunov.linear.stability import KINK_OFFSET
from gym_lyapunov.linear.systems import Feedback, product
from gym_lyapunov.memo import cache_by_identity
from gym_lyapunov.symbolic import TINY
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.margins import AskedMargins

_SQUARINGS = 3  # so the power iteration takes 8 steps


class _SampledErrors:
    """How much each dead time's largest errors change the nominal sampled plant.

    Part of a sample of delay moves the zeros that sampling makes, so near the Nyquist frequency it can change the
    gain many times over, and not only the phase.
    """

    def __init__(self, task: Task) -> None:
        mismatch = ModelErrors(task, seed=0).mismatch
        idle_loop = Loop(state=next(iter(task.sensed)), input=next(iter(task.plant.inputs)))
        no_feedback = PID(**task.frame, loops=(idle_loop,))
        opened = OpenLoop(task, lambda _: no_feedback, 0, mismatch)
        changes = np.diag(mismatch.longest)
        errors = mismatch.rows("delays", np.vstack([np.zeros(len(changes)), changes, -changes]))
        points = task.trim.at(np.tile(task.trim.nominal_conditions, (len(errors), 1)))
        states = opened.at_equilibrium(points, np.zeros((len(errors), 0)))
        self._plants = opened.plants(states, points.u, Side(KINK_OFFSET, KINK_OFFSET), errors)
        rows = _one_hot([each.output for each in mismatch.dead_times], opened.measured)
        columns = _one_hot([each.input for each in mismatch.dead_times], list(task.plant.inputs))
        # An input's dead time delays every output, and a sensor's delays every input.
        rows = np.where(rows.any(axis=1, keepdims=True), rows, 1.0)
        columns = np.where(columns.any(axis=1, keepdims=True), columns, 1.0)
        scales = task.scales
        rows /= [scales.get(name, 1.0) for name in opened.measured]
        self._weights = rows[:, :, None] * (columns * task.scaling.u)[:, None]
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def sizes(self, frequencies: np.ndarray) -> np.ndarray:
        """The largest relative change that each dead time's error makes.

        Args:
            frequencies: In radians per sample.

        Returns:
            Fractions of the part of the plant that each delays, of shape (n_frequencies, n_dead_times).
        """
        if self._last is None or self._last[0] is not frequencies:  # a tuner asks for the same ones again and again
            self._last = frequencies, self._sizes(frequencies)
        return self._last[1]

    def _sizes(self, frequencies: np.ndarray) -> np.ndarray:
        responses = self._plants.response(frequencies)
        nominal = responses[0]
        changed = responses[1:].reshape(2, len(self._weights), *responses.shape[1:])
        # The axes are s: the error's sign, k: the dead time, f: the frequency, i: the output, j: the input.
        changes = np.einsum("kij,skfij->sfk", self._weights, np.abs(changed - nominal)).max(axis=0)
        delayed_part = np.einsum("kij,fij->fk", self._weights, np.abs(nominal))
        return np.asarray(changes / (delayed_part + TINY))


@cache_by_identity
def _sampled_errors(task: Task, _: AskedMargins) -> _SampledErrors:
    return _SampledErrors(task)


class SmallGain:
    """The small-gain test of a task's loops, under the errors that its margins ask for.

    Args:
        task: The task whose plant is in the loops.
        measured: The names of the signals that the controller reads. Dead times of other outputs do not count.
        model_errors: The sizes of the input and delay errors.
    """

    def __init__(self, task: Task, measured: Sequence[str], model_errors: ModelErrors) -> None:
        self._input_error = model_errors.input_error
        mismatch = model_errors.mismatch
        self._places = [place for place, each in enumerate(mismatch.dead_times) if each.output in (None, *measured)]
        self._changes = np.array(mismatch.longest)[self._places]
        self._input = _one_hot([mismatch.dead_times[place].input for place in self._places], list(task.plant.inputs))
        self._output = _one_hot([mismatch.dead_times[place].output for place in self._places], measured)
        self._sampled = _sampled_errors(task, task.margins) if self._places else None

    def __call__(self, loop: Feedback, frequencies: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Bound the structured singular value, for input errors or delay errors, whichever gives more.

        Args:
            loop: One linearised loop, which must be stable.
            frequencies: In radians per sample.
            sensitivity: The loop's `input_sensitivity` there, of shape (n_frequencies, n_inputs, n_inputs).

        Returns:
            The bound at each frequency. If all are below 1, no error destabilises the loop.
        """
        complementary = sensitivity - np.eye(sensitivity.shape[-1])
        bound = self._input_error * _spectral_radius(np.abs(complementary))
        if self._sampled is None:
            return bound
        sizes = 2 * np.sin(np.minimum(np.outer(frequencies, self._changes), np.pi) / 2)  # |exp(-j w change) - 1|
        sizes = np.maximum(sizes, self._sampled.sizes(frequencies)[:, self._places])
        if self._input.any(axis=1).all() and self._output.any(axis=1).all():
            # Each error is that of one element of the plant, so a smaller matrix has the radius of |M|.
            elements = np.einsum("fk,ki,kj->fij", sizes, self._output, self._input)
            reaching = np.abs(product(sensitivity, loop.controller.response(frequencies)))
            additive = elements * np.abs(loop.plant.response(frequencies))
            return np.asarray(np.maximum(bound, _spectral_radius(product(reaching, additive))))
        response = self._around_the_dead_times(loop, frequencies, sensitivity)
        return np.asarray(np.maximum(bound, _spectral_radius(np.abs(response) * sizes[:, None])))

    def _around_the_dead_times(self, loop: Feedback, frequencies: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """M, with a column for what is added behind each dead time and a row for what enters each."""
        has_input = self._input.sum(axis=1) > 0
        has_output = self._output.sum(axis=1) > 0
        at_inputs = self._input.T * ~has_output
        if not has_output.any():
            places = self._input.argmax(axis=1)
            return np.asarray(sensitivity[..., places[:, None], places] - np.eye(len(places)))
        plant = loop.plant.response(frequencies)
        controller = loop.controller.response(frequencies)
        reaching = product(sensitivity, at_inputs + product(controller, self._output.T))
        commanded = reaching - at_inputs
        outputs = product(plant, reaching) + self._output.T * has_input  # before the sensors' own dead times
        inputs = self._input.argmax(axis=1)
        measured = self._output.argmax(axis=1)
        through_elements = plant[..., measured, inputs, None] * reaching[..., inputs, :]
        of_the_plant = np.where(has_output[:, None], through_elements, commanded[..., inputs, :])
        return np.where(has_input[:, None], of_the_plant, outputs[..., measured, :])


def _one_hot(names: Sequence[str | None], among: Sequence[str]) -> np.ndarray:
    """A row for each of the `names`, with a 1 at its place `among` the others. None gives a row of zeros."""
    return np.array([[name == other for other in among] for name in names], dtype=np.float64).reshape(-1, len(among))


def _spectral_radius(matrices: np.ndarray) -> np.ndarray:
    """A close upper bound on the spectral radius of non-negative matrices, by Collatz and Wielandt.

    Computing the eigenvalues would take far longer.
    """
    if matrices.shape[-1] == 1:
        return matrices[..., 0, 0]
    if matrices.shape[-1] == 2:
        (a, b), (c, d) = np.moveaxis(matrices, (-2, -1), (0, 1))
        return np.asarray((a + d) / 2 + np.sqrt((a - d) ** 2 / 4 + b * c))
    power = matrices
    for _ in range(_SQUARINGS):
        power = power @ power
    vector = power.sum(axis=-1, keepdims=True) + TINY
    return np.asarray((matrices @ vector / vector).max(axis=(-2, -1)))
