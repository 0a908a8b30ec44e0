"""The rewards that the env of a task can pay, fitted to that task."""

from collections.abc import Callable

import numpy as np

from gym_lyapunov.envs.reward_kinds import DenseReward, ObjectiveReward, StepReward
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.fuzzy import RuleTable
from gym_lyapunov.objectives.scorecard import RunContext
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards.dense import ObjectivePayments, Transition, tracking
from gym_lyapunov.rewards.lyapunov import (
    FUZZY_WEIGHT,
    LYAPUNOV_WEIGHT,
    TOLERANCE,
    StateFunction,
    StepTerms,
    error_rate_rules,
)
from gym_lyapunov.rewards.satisfaction import band_potentials, log_potential
from gym_lyapunov.symbolic import Vector, array
from gym_lyapunov.tasks import Task

REWARDS = ("tracking", "lyapunov_fuzzy", "satisfaction")
_SHARED_WEIGHT = 0.25  # on the potential that all objectives share, relative to each one's own
_SHARPNESS = 400  # the shared potential is quadratic within a twentieth of a full-size error
_UNLIMITED_TABLE = 1.5  # where a state has no limit, the fuzzy table spans this many of its scales either way
_CROSSING_TIME = 0.03  # of the horizon: the fuzzy sets of a rate end at the speed that crosses a scale in this time


def reward_of(
    task: Task, name: str | None, vector: bool, shaping: float, discount: float | None
) -> StepReward | ObjectiveReward | DenseReward:
    """Build the reward of a task's env.

    Args:
        task: The task.
        name: One of `REWARDS`, or None for the one that the task's learner names.
        vector: Whether it has an entry for each objective.
        shaping: The weight on the satisfaction reward's dense term.
        discount: If given, that term is paid as the running cost that is equivalent under this discount factor.

    Returns:
        The reward.

    Raises:
        InputError: If the name is unknown, or `vector` is asked of a learner's Lyapunov reward.
    """
    if name is None and task.learner.reward != "objectives":
        if vector:
            raise InputError(f"the {task.learner.reward} reward is one number, so vector must be False")
        return StepReward(paper_reward(task))
    require_known("reward", [name or "satisfaction"], REWARDS)
    if name in (None, "satisfaction"):
        return ObjectiveReward(_potentials(task, shaping), not vector, discount)
    return DenseReward(tracking if name == "tracking" else lyapunov_fuzzy(task), task.scaling.signals, not vector)


def lyapunov_fuzzy(task: Task) -> ObjectivePayments:
    """Generalise the reward of Chen, Lam, Shi and Xiao (2020) to a task, with their weights and their table.

    V is the `riccati_function`. It counts as zero on its largest level set that lies within every band.

    Args:
        task: The task.

    Returns:
        The payments. Each objective has the Lyapunov reward, and the fuzzy one of its own signal's error and rate.
        One on an input has the mean of the fuzzy rewards of the states instead.
    """
    n = task.plant.n_states
    paper = LyapunovFuzzy(riccati_function(task), None, tolerance=_level_within_the_bands(task))
    spans = task.scaling.signals[: -task.plant.n_inputs]
    change_spans = spans / max(_CROSSING_TIME * task.steps, 1)
    places = [task.signals.index(each.signal) for each in task.objectives.values()]

    def payments(step: Transition) -> Vector:
        falling = paper(step.before[:n], step.after[:n], False)["reward_lyapunov"]
        rules = error_rate_rules(step.after, step.after - step.before, spans, change_spans)
        fuzzy = array([rules[place] if place < len(rules) else np.mean(rules[:n]) for place in places])
        return LYAPUNOV_WEIGHT * falling + FUZZY_WEIGHT * fuzzy

    return payments


def _riccati_matrix(task: Task) -> np.ndarray:
    """The P of `riccati_function`."""
    scaling = task.scaling
    _, p = scaling.regulator(np.ones(len(scaling.x)), np.ones(len(scaling.u)))
    symmetric = (p + p.T) / 2
    normalised = symmetric / np.diag(p).max()
    return np.asarray(normalised / np.outer(scaling.x, scaling.x))


def _level_within_the_bands(task: Task) -> float:
    """The largest V at which every band holds, or the paper's tolerance if there is none.

    Where x' P x <= c, the largest value of the signal C x is the root of c C inv(P) C'.
    """
    rows = np.vstack([np.eye(task.plant.n_states), task.scaling.physical_model.C])
    spreads = dict(zip(task.signals, np.diag(rows @ np.linalg.solve(_riccati_matrix(task), rows.T)), strict=False))
    banded = [each for each in task.objectives.values() if each.is_plain and spreads.get(each.signal)]
    return min((each.band**2 / spreads[each.signal] for each in banded if each.band), default=TOLERANCE)


def riccati_function(task: Task) -> StateFunction:
    """Build a Lyapunov function from the cost to go of the LQR with unit weights in scaled units.

    Args:
        task: Gives the linear model and the scales.

    Returns:
        V of the state's error from the equilibrium, in the plant's own units. It is at most 1 for an error of one
        scale in any one state.
    """
    return lyapunov_function(_riccati_matrix(task))


def fuzzy_rules(task: Task) -> RuleTable | None:
    """Stretch the paper's fuzzy table over a task's state limits.

    Args:
        task: A task whose states are a position and its rate.

    Returns:
        The table, on the errors from the equilibrium. None unless the task's learner asks for `lyapunov_fuzzy`.

    Raises:
        InputError: If it asks for that, and the plant does not have two states.
    """
    if task.learner.reward != "lyapunov_fuzzy":
        return None
    if task.plant.n_states != 2:
        raise InputError(
            "the fuzzy table takes two states, a position and its rate. Use reward: lyapunov, or the env's "
            'keyword reward="lyapunov_fuzzy".'
        )
    room = np.abs(task.plant.state_limits - task.operating_point.x).max(axis=0)
    return cartpole_rules(*np.where(np.isfinite(room), room, _UNLIMITED_TABLE * task.scaling.x))


def paper_reward(task: Task) -> StepTerms:
    """Build the Lyapunov or Lyapunov-fuzzy reward that a task's learner asks for.

    Args:
        task: Its learner's `P` gives V. Without one, `riccati_function` does.

    Returns:
        The function `(x, next x, violated) -> terms`, which measures the states from the nominal equilibrium.

    Raises:
        InputError: If `P` or the fuzzy table does not fit the plant.
    """
    with located("learner"):
        value = riccati_function(task) if task.learner.P is None else lyapunov_function(task.learner.P)
        value(task.operating_point.x)  # refuses a P of the wrong size here, where the message can name the learner
        reward = LyapunovFuzzy(value, fuzzy_rules(task), tolerance=task.learner.tolerance)
    equilibrium = task.operating_point.x
    return lambda x, x_next, violated: reward(x - equilibrium, x_next - equilibrium, violated)


def _potentials(task: Task, weight: float) -> Callable[[Vector, RunContext], Vector]:
    """Each objective's own potential, plus a shared one that pays for any fall in the Lyapunov function."""
    value = riccati_function(task)

    def potentials(signals: Vector, context: RunContext) -> Vector:
        error = signals[: task.plant.n_states] - task.operating_point.x
        shared = log_potential(_SHARPNESS * value(error))
        return weight * (band_potentials(task.scorecard, signals, context) + _SHARED_WEIGHT * shared)

    return potentials
