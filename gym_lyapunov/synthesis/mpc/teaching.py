"""A predictive controller as the teacher of a network.

Without its solver, the controller is an estimator and a smooth feedback law, which is cheap and has the same margins
at rest. The network corrects that law, so all that it must learn from the teacher is what the constraints change.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.scoring.case_samples import tuning_cases
from gym_lyapunov.analysis.scoring.scores import trial_score
from gym_lyapunov.controllers import MPC, Network
from gym_lyapunov.controllers.network import flat_weights, with_weights
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.symbolic import Value, Vector, trace
from gym_lyapunov.symbolic.repetition import record
from gym_lyapunov.tasks import Task

_ALLOWED_LOSS = 0.02  # of score, for gains that do not adapt, and so a law that can be proved
_RUNS = 128
_ACTS = 1e-4  # of an input's range: a smaller correction counts as none
_DITHER = 0.03  # of an input's range, at most
_DITHER_RATES = (0.02, 0.5)  # radians in a sample
_STREAM = 13  # keeps these random numbers apart from all others of the same seed


class Student(NamedTuple):
    """The law that a network corrects.

    Attributes:
        base: The predictive controller without its solver.
        teacher: The same with it.
        score: That of the base on trial cases, or 0 if it lacks its margins.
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
    score = partial(trial_score, task, seed=seed)
    teacher = mpc.model_copy(update={"adapts": False})
    if mpc.adapts and not (score(teacher) >= score(mpc) - _ALLOWED_LOSS and check_margins(task, teacher, seed).met):
        teacher = mpc
    base = teacher.model_copy(update={"iterations": 0})
    own = score(base)
    return Student(base, teacher, own if own and check_margins(task, base, seed).met else 0.0)


class Teacher:
    """Says what a predictive controller would have done in a network's own runs, as in DAgger (Ross et al., 2011).

    The runs are those of the spec, under the model's errors and a dither on the inputs.

    Args:
        task: The task.
        mpc: The controller to imitate.
        network: A correction to that controller without its solver. Only its wiring and its shape count.
        seed: Picks the cases and the dither.
    """

    def __init__(self, task: Task, mpc: MPC, network: Network, seed: int) -> None:
        (base,) = network.parts
        model_errors = ModelErrors(task, seed)
        process = Process(task.plant, task.loop_setup, peaks=False, mismatch=model_errors.mismatch)
        loop = ClosedLoop(process, mpc)
        ranges = np.ptp(mpc.input_limits, axis=0)

        def begin(case: Vector, errors: Vector) -> Vector:
            return loop.start(process.begin(process.case_layout.resolve(case), mpc.rest_input, errors))

        def step(
            state: Vector, phases: Vector, rates: Vector, sizes: Vector, handover: Vector, weights: Vector
        ) -> tuple[Value, ...]:
            now = loop.layout.split(state)
            reading = process.reading(now.process, mpc)
            scaled = network.features.scaled(reading, [base], now.memory)
            observation = network.features(scaled)
            gate = network.action_map.gating(scaled)
            own = network.model_copy(update={"layers": with_weights(network.layers, weights)}).action(observation)
            wanted = (mpc.law(reading, now.memory)[0] - base.law(reading, now.memory)[0]) / ranges
            taken = wanted + handover * (gate * np.clip(own, -1, 1) - wanted) + sizes * np.sin(phases)
            u, memory = base.corrected(reading, now.memory, ranges * taken)
            following = np.concatenate([process.advance(now.process, u)[0], memory])
            return following, phases + rates, task.plant.inside(loop.true_state(state)), gate, wanted, observation

        cases = tuning_cases(task, seed)
        self._runs = model_errors.none(cases).joined(model_errors.drawn(cases))
        m = len(ranges)
        self._n_inputs = m
        self._begin = trace(begin, cases.values.shape[1], self._runs.errors.shape[1])
        self._step = trace(step, loop.layout.size, m, m, m, 1, len(flat_weights(network.layers)))
        self._n_recorded = 2 + m + network.features.size
        self._steps = task.tuning_steps
        self._rng = np.random.default_rng([seed, _STREAM])

    def demonstrations(self, weights: np.ndarray, handover: float, count: int) -> Demonstrations:
        """Run the loop, and label its samples.

        Args:
            weights: The network's, as one vector.
            handover: From 0, at which the teacher drives, to 1, at which the network does.
            count: The most samples to give. Half are of those in which a constraint acts.

        Returns:
            Samples from the runs, while those keep the limits of the states.
        """
        rng = self._rng
        m = self._n_inputs
        runs = self._runs.rows(rng.integers(len(self._runs.errors), size=_RUNS))
        dither = [rng.uniform(low, high, (_RUNS, m)) for low, high in ((0, 2 * np.pi), _DITHER_RATES, (0, _DITHER))]
        constants = np.tile(np.r_[handover, weights], (_RUNS, 1))
        first = np.hstack([self._begin(runs.cases.values, runs.errors), *dither, constants])
        history = record(self._step, first, self._steps, self._n_recorded)
        rows = history[np.logical_and.accumulate((history[..., 0] > 0) & np.isfinite(history).all(axis=-1), axis=1)]
        _, gates, corrections, observations = np.split(rows, [1, 2, 2 + m], axis=1)
        acts = np.abs(corrections).max(axis=1) > _ACTS
        chosen = np.concatenate([rng.permutation(np.flatnonzero(each))[: count // 2] for each in (acts, ~acts)])
        return Demonstrations(observations[chosen], gates[chosen], corrections[chosen])
