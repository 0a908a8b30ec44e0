"""The rewards of Chen, Lam, Shi and Xiao (2020)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError, finite_array, number
from gym_lyapunov.fuzzy import Partition, RuleTable
from gym_lyapunov.symbolic import Value, Vector

StateFunction = Callable[[Vector], Value]
Terms = dict[str, Value]
"""The `reward` of a step, and its parts, which go into `info`."""
StepTerms = Callable[[Vector, Vector, Value], Terms]
"""From the state, the next state, and whether that exceeds a limit."""

LYAPUNOV_WEIGHT = 0.1
FUZZY_WEIGHT = 3 / 8
TOLERANCE = 1e-3
PENALTY = -1.0
AT_REST, FALLING = 5.0, 1.0  # Algorithm 2

_ORDINARY_THIRDS = [
    [0, 1, 2, 3, 4, 3],
    [1, 2, 3, 4, 5, 4],
    [2, 3, 4, 5, 4, 3],
    [3, 4, 5, 4, 3, 2],
    [4, 5, 4, 3, 2, 1],
    [3, 4, 3, 2, 1, 0],
]
_BONUS = [0, 0.5, 1, 1, 0.5, 0]


def cartpole_rules(max_angle: float = np.pi / 2, max_rate: float = 5.0) -> RuleTable:
    """Table I and eq. 5: 36 rules on (angle, rate)."""
    inputs = [Partition.even(-limit, limit, 6) for limit in (max_angle, max_rate)]
    return RuleTable(inputs, np.array(_ORDINARY_THIRDS) / 3 + np.array(_BONUS)[:, None], "min")


def lyapunov_function(P: ArrayLike | None = None, V: StateFunction | None = None) -> StateFunction:
    """V(x) = x' P x for a symmetric positive definite P, or else the given V."""
    if (P is None) == (V is None):
        raise InputError("give either a matrix P or a function V")
    if V is not None:
        if not callable(V):
            raise InputError("V must be a function of the state. Pass a matrix as P.")
        return V
    size = max(np.array(P, dtype=object).shape[:1], default=1)
    matrix = finite_array("P", P, (size, size))
    if (np.diag(matrix) <= 0).any():
        raise InputError("P must be positive definite, but its diagonal is not positive")
    unit = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))  # free of the states' units
    if not np.allclose(unit, unit.T, atol=1e-8):
        raise InputError("P must be symmetric positive definite, but it is not symmetric")
    if np.linalg.eigvalsh(unit)[0] <= 1e-14:
        raise InputError(f"P must be positive definite, but has the eigenvalue {np.linalg.eigvalsh(matrix)[0]:.3g}")

    def quadratic(x: Vector) -> Value:
        if len(x) != size:
            raise InputError(f"P is {size} by {size}, but the state has {len(x)} entries")
        return np.sum((x @ matrix) * x)

    return quadratic


@dataclass(frozen=True)
class LyapunovFuzzy:
    """Eq. 6, with either part optional. `penalty` replaces the whole reward on a step that exceeds a limit."""

    V: StateFunction | None
    rules: StateFunction | None
    lyapunov_weight: float = LYAPUNOV_WEIGHT
    fuzzy_weight: float = FUZZY_WEIGHT
    tolerance: float = TOLERANCE
    penalty: float = PENALTY

    def __post_init__(self) -> None:
        for name in ("lyapunov_weight", "fuzzy_weight", "tolerance"):
            number(name, getattr(self, name), 0)
        number("penalty", self.penalty)

    def __call__(self, x: Vector, following: Vector, violated: Value) -> Terms:
        """The reward and its unweighted terms, for the step from x to `following`."""
        terms: Terms = {}
        total: Value = 0.0
        if self.V is not None:
            value = self.V(following)
            falls = value < self.V(x)
            terms = {
                "reward_lyapunov": np.where(value <= self.tolerance, AT_REST, np.where(falls, FALLING, 0.0)),
                "lyapunov_value": value,
                "lyapunov_falls": falls,
            }
            total = total + self.lyapunov_weight * terms["reward_lyapunov"]
        if self.rules is not None:
            terms["reward_fuzzy"] = self.rules(following)
            total = total + self.fuzzy_weight * terms["reward_fuzzy"]
        terms["reward_penalty"] = np.where(violated, self.penalty, 0.0)
        return {"reward": np.where(violated, self.penalty, total), **terms}


def threshold_reward(angle: Value, violated: Value, threshold: float, penalty: float = PENALTY) -> Terms:
    """The paper's baseline: 1 near upright, the penalty past a limit, and otherwise 0."""
    near = np.where(np.abs(angle) < threshold, 1.0, 0.0)
    return {
        "reward": np.where(violated, penalty, near),
        "reward_threshold": near,
        "reward_penalty": np.where(violated, penalty, 0.0),
    }
