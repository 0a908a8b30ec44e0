"""A predictive controller as the teacher of a network.

Without its solver, the controller is an estimator and a smooth feedback law, which is cheap and has the same margins
at rest. The network corrects that law, so all that it must learn from the teacher is what the constraints change.
"""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.scoring.case_samples import tuning_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import satisfactions
from gym_lyapunov.controllers import MPC, Controller, Network
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.repetition import record
from gym_lyapunov.tasks import Task

_ALLOWED_LOSS = 0.02  # of score, for gains that do not adapt, and so a law that can be proved
_RUNS = 128
_SAMPLES = 16_000  # half of them are those in which a constraint acts
_ACTS = 1e-4  # of an input's range: a smaller correction counts as none
_DITHER = 0.03  # of an input's range, at most
_DITHER_RATES = (0.02, 0.5)  # radians in a sample
_STREAM = 13  # keeps these random numbers apart from all others of the same seed


class Student(NamedTuple):
    """The law that a network corrects.

    Attributes:
        base: The predictive controller without its solver.
        teacher: The same with it.
        score: That of the base on the tuning cases, or 0 if it lacks its margins.
    """

    base: MPC
    teacher: MPC
    score: float


class Demonstrations(NamedTuple):
    """What the teacher did, with a row for each sample.

    Attributes:
        observations: The network's.
        gates: The factor on its action, of shape (samples, 1).
        corrections: The teacher's input minus the base's, as a fraction of each input's range.
    """

    observations: np.ndarray
    gates: np.ndarray
    corrections: np.ndarray


def student_of(task: Task, mpc: MPC, seed: int) -> Student:
    """Take the solver out of a predictive controller, and fix its covariance and terminal weight if that costs little.

    Args:
        task: The task that it was tuned for.
        mpc: The controller.
        seed: Picks the cases.

    Returns:
        The base for a correction, and its teacher.
    """
    cases = tuning_cases(task, seed)

    def score(controller: Controller) -> float:
        return float(satisfactions(task, cases, Scorer.of(task, controller).run(cases.values)).min())

    teacher = mpc.model_copy(update={"adapts": False})
    if mpc.adapts and not (score(teacher) >= score(mpc) - _ALLOWED_LOSS and check_margins(task, teacher, seed).met):
        teacher = mpc
    base = teacher.model_copy(update={"iterations": 0})
    own = score(base)
    return Student(base, teacher, own if own and check_margins(task, base, seed).met else 0.0)


def demonstrations(task: Task, teacher: MPC, network: Network, seed: int) -> Demonstrations:
    """Record the teacher in the spec's cases, under the model's errors and a dither on its inputs.

    The dither shows the network how to come back from its own errors, which the teacher alone would never make.

    Args:
        task: The task.
        teacher: The controller to imitate.
        network: A correction to that controller without its solver. Only its wiring counts.
        seed: Picks the cases and the dither.

    Returns:
        Samples from the runs, while those keep the limits.
    """
    (base,) = network.parts
    model_errors = ModelErrors(task, seed)
    process = Process(task.plant, task.loop_setup, peaks=False, mismatch=model_errors.mismatch)
    loop = ClosedLoop(process, teacher)
    ranges = np.ptp(teacher.input_limits, axis=0)

    def begin(case: Vector, errors: Vector) -> Vector:
        return loop.start(process.begin(process.case_layout.resolve(case), teacher.rest_input, errors))

    def step(state: Vector, phases: Vector, rates: Vector, sizes: Vector) -> tuple[Vector, ...]:
        now = loop.layout.split(state)
        reading = process.reading(now.process, teacher)
        scaled = network.features.scaled(reading, [base], now.memory)
        correction = (teacher.law(reading, now.memory)[0] - base.law(reading, now.memory)[0]) / ranges
        u, memory = teacher.corrected(reading, now.memory, sizes * ranges * np.sin(phases))
        following = np.concatenate([process.advance(now.process, u)[0], memory])
        is_inside = task.plant.inside(loop.true_state(state))
        shown = network.action_map.gating(scaled), correction, network.features(scaled)
        return following, phases + rates, is_inside, *shown

    rng = np.random.default_rng([seed, _STREAM])
    cases = tuning_cases(task, seed)
    runs = model_errors.none(cases).joined(model_errors.drawn(cases))
    runs = runs.rows(rng.integers(len(runs.errors), size=_RUNS))
    states = trace(begin, runs.cases.values.shape[1], runs.errors.shape[1])(runs.cases.values, runs.errors)
    m = len(ranges)
    dither = [rng.uniform(*ends, (_RUNS, m)) for ends in ((0, 2 * np.pi), _DITHER_RATES, (0, _DITHER))]
    traced = trace(step, loop.layout.size, m, m, m)
    history = record(traced, np.hstack([states, *dither]), task.tuning_steps, 2 + m + network.features.size)
    rows = history[np.logical_and.accumulate((history[..., 0] > 0) & np.isfinite(history).all(axis=-1), axis=1)]
    _, gates, corrections, observations = np.split(rows, [1, 2, 2 + m], axis=1)
    acts = np.abs(corrections).max(axis=1) > _ACTS
    chosen = np.concatenate([rng.permutation(np.flatnonzero(each))[: _SAMPLES // 2] for each in (acts, ~acts)])
    return Demonstrations(observations[chosen], gates[chosen], corrections[chosen])
