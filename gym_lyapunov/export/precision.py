"""Whether a controller survives the float32 of an export."""

import casadi as ca
import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.arrays import thinned
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.export.stages import traced_law
from gym_lyapunov.symbolic import Traced
from gym_lyapunov.symbolic.rewriting import in_single_precision, to_single
from gym_lyapunov.tasks import Task

_SATISFACTION_LOSS = 0.01  # the most that rounding may cost any objective
_INPUT_ERROR = 1e-4  # of an input's range, where there is no spec to judge by
_MOST_WORK = 1e9  # instructions. Rounding spoils a law in most cases or in none, so a sample will do
_FEWEST_CASES = 64
_WATCHED_LENGTHS = 2  # of a run, since a rounded loop never stands quite still
_NEAR_ZERO = 10  # a target within this many scales of zero is read to a millionth of its scale
_PROBES = 64  # pairs of readings near the equilibrium, where there is no spec to judge by
_PROBE_REACH = 8 * 2.0**-23  # their relative distance from it, which is a few steps of float32


class PrecisionError(InputError):
    """An export is refused, since in float32 it would not be the controller that was scored."""


class RoundedLaw:
    """A controller's `Law` with the rounding of an export.

    Args:
        controller: The controller to export.
        throughout: Whether all of it computes in float32. Otherwise it computes in float64, from readings in float32.
    """

    def __init__(self, controller: Controller, throughout: bool) -> None:
        law = traced_law(controller, single=throughout)
        self.rest_input = controller.rest_input
        self.n_memory = law.initial.n_out
        self.measured = controller.measured
        self.nominal_targets = controller.nominal_targets
        self.follows_paths = controller.follows_paths
        self._controller = controller
        n = controller.n_read
        self._n_inputs = len(controller.inputs)
        functions = law.initial, law.take_over, law.act
        rounded = [Traced(in_single_precision(each.function), {}) if throughout else each for each in functions]
        self._initial, self._take_over, self._law = rounded
        reading = ca.SX.sym("reading", n)
        self._read = Traced.of(reading, ca.vertcat(*map(to_single, ca.vertsplit(reading))))

    def gain_memory(self, memory: np.ndarray) -> np.ndarray:
        """That of the controller's own memory, without what rounding has lost."""
        return self._controller.gain_memory(memory[: self._controller.n_memory])

    def initial(self, reading: np.ndarray) -> np.ndarray:
        """The memory after a reset, from the rounded reading."""
        return self._initial(self._read(reading))

    def take_over(self, reading: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The memory for a bumpless transfer from the input `u`, from the rounded reading."""
        return self._take_over(self._read(reading), u)

    def law(self, reading: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The input and the next memory, from the rounded reading."""
        result = self._law(self._read(reading), memory)
        return result[..., : self._n_inputs], result[..., self._n_inputs :]


def require_precision(controller: Controller, throughout: bool, task: Task | None) -> None:
    """Refuse a controller that float32 spoils.

    Args:
        controller: The controller to export.
        throughout: Whether all of it computes in float32. Otherwise it computes in float64, from readings in float32.
        task: The task on which the rounded law must keep its limits, and each satisfaction to within 0.01. Without one,
            rounding must move no input by over 0.01% of its range near the equilibrium.

    Raises:
        PrecisionError: If it fails that test.
    """
    if task is not None and not throughout and (np.abs(task.operating_point.x) <= _NEAR_ZERO * task.scaling.x).all():
        return
    rounded = RoundedLaw(controller, throughout)
    loss = _change_near_equilibrium(controller, rounded) if task is None else _loss_on(task, controller, rounded)
    if loss is None:
        return
    names = controller.states if task is None else tuple(task.plant.states)
    equilibrium = controller.rest_state if task is None else task.operating_point.x
    scale = 1 if task is None else task.scaling.x
    place = int((np.abs(equilibrium) / scale).argmax())  # float32 resolves the state furthest from zero worst
    value = equilibrium[place]
    step = np.spacing(np.float32(abs(value)))
    cause = f" It resolves {names[place]} only to {step:.2g} at {value:.9g}." if value else ""
    check = "" if task is not None else " To judge it by the spec instead, give that (--spec)."
    raise PrecisionError(
        f"in float32, {loss}.{cause} Export C in double precision, or measure the states from their targets.{check}"
    )


def single_precision_fault(controller: Controller, task: Task) -> str:
    """Tell how float32 spoils a controller's C, as `require_precision` would. If it does not, the text is empty."""
    try:
        require_precision(controller, throughout=True, task=task)
    except PrecisionError as error:
        return str(error)
    return ""


def _loss_on(task: Task, controller: Controller, rounded: RoundedLaw) -> str | None:
    """What the rounded law loses on the task's final cases, as a clause, or None."""
    task.require_fit(controller)
    cases = final_cases(task)
    affordable = int(_MOST_WORK / Scorer.of(task, controller).instructions / task.scored_steps)
    cases = cases.rows(thinned(np.arange(len(cases.box)), max(affordable, _FEWEST_CASES)))
    longest = _WATCHED_LENGTHS * task.scored_steps
    exact = Scorer.of(task, controller).run(cases.values, longest=longest)
    coarse = Scorer.of(task, rounded).run(cases.values, longest=longest)
    if coarse.exceeded.any() and not exact.exceeded.any():
        return "the loop exceeds a limit"
    unrounded = satisfactions(task, cases, exact)[0]
    with_rounding = satisfactions(task, cases, coarse)[0]
    for name, before, after in zip(task.objectives, unrounded, with_rounding, strict=True):
        if after < before - _SATISFACTION_LOSS:
            return f"the objective {name} scores {after:.3f} and not {before:.3f}"
    return None


def _change_near_equilibrium(controller: Controller, rounded: RoundedLaw) -> str | None:
    """Which input rounding moves too far near the equilibrium, as a clause, or None."""
    fractions = np.random.default_rng(0).uniform(-1, 1, (_PROBES, 2, controller.n_read))
    errors = []
    for first, second in controller.rest_reading * (1 + _PROBE_REACH * fractions):  # two samples, for a derivative
        exact, coarse = (law.law(second, law.initial(first))[0] for law in (controller, rounded))
        errors.append(np.abs(coarse - exact))
    fractions_of_range = np.max(errors, axis=0) / np.ptp(controller.input_limits, axis=0)
    if (fractions_of_range <= _INPUT_ERROR).all():
        return None
    name = controller.inputs[int(fractions_of_range.argmax())]
    return f"rounding alone moves {name} by {100 * fractions_of_range.max():.2g}% of its range at the target"
