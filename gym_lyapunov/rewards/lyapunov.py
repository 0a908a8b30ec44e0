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
"""Gives a step's terms from the state, the next state, and whether the next state exceeds a limit."""

LYAPUNOV_WEIGHT = 0.1  # on the Lyapunov reward R_L
FUZZY_WEIGHT = 3 / 8  # on the fuzzy reward R_F
TOLERANCE = 1e-3  # up to this, V counts as zero
PENALTY = -1.0  # the whole reward of a step that exceeds a limit
AT_REST = 5.0  # R_L where V counts as zero (Algorithm 2)
FALLING = 1.0  # R_L elsewhere, if V fell (Algorithm 2)

_SYMMETRY_TOLERANCE = 1e-8  # for a P that is scaled to a unit diagonal
_LEAST_EIGENVALUE = 1e-14  # of that scaled P

# The consequents, in thirds, with a row for each set of the angle and a column for each set of the rate.
_ORDINARY_THIRDS = [
    [0, 1, 2, 3, 4, 3],
    [1, 2, 3, 4, 5, 4],
    [2, 3, 4, 5, 4, 3],
    [3, 4, 5, 4, 3, 2],
    [4, 5, 4, 3, 2, 1],
    [3, 4, 3, 2, 1, 0],
]
_BONUS = [0, 0.5, 1, 1, 0.5, 0]  # added to each row


def cartpole_rules(max_angle: float = np.pi / 2, max_rate: float = 5.0) -> RuleTable:
    """Build the paper's fuzzy reward (Table I and eq. 5).

    Args:
        max_angle: The sets of the angle span this far either way, in rad.
        max_rate: The sets of the rate span this far either way, in rad/s.

    Returns:
        The table of 36 rules on (angle, rate).
    """
    inputs = [Partition.even(-limit, limit, 6) for limit in (max_angle, max_rate)]
    return RuleTable(inputs, np.array(_ORDINARY_THIRDS) / 3 + np.array(_BONUS)[:, None], "min")


def error_rate_rules(errors: Vector, changes: Vector, spans: np.ndarray, change_spans: np.ndarray) -> Vector:
    """Apply the paper's table to any number of errors, each with its own rate.

    Args:
        errors: The errors after a step, of shape (n_errors,).
        changes: How far each has moved in that step.
        spans: The sets of each error span this far either way.
        change_spans: The sets of each change span this far either way.

    Returns:
        The fuzzy reward of each error, from 0 to 8/3. It is highest near 0, and on the way there.
    """
    return cartpole_rules(1.0, 1.0)(np.stack([errors / spans, changes / change_spans], axis=-1))


def lyapunov_function(P: ArrayLike | None = None, V: StateFunction | None = None) -> StateFunction:
    """Check a Lyapunov function that is given either as a matrix or as a function.

    Args:
        P: A symmetric positive definite matrix, of shape (n_states, n_states).
        V: A function of the state, in place of `P`.

    Returns:
        The function `V(x) = x' P x`, or else `V` itself.

    Raises:
        InputError: If both or neither are given, `P` is not symmetric positive definite, or `V` cannot be called.
    """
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
    scaled = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))  # free of the states' units
    if not np.allclose(scaled, scaled.T, atol=_SYMMETRY_TOLERANCE):
        raise InputError("P must be symmetric positive definite, but it is not symmetric")
    if np.linalg.eigvalsh(scaled)[0] <= _LEAST_EIGENVALUE:
        raise InputError(f"P must be positive definite, but has the eigenvalue {np.linalg.eigvalsh(matrix)[0]:.3g}")

    def quadratic(x: Vector) -> Value:
        if len(x) != size:
            raise InputError(f"P is {size} by {size}, but the state has {len(x)} entries")
        return np.sum((x @ matrix) * x)

    return quadratic


@dataclass(frozen=True)
class LyapunovFuzzy:
    """The weighted sum of a Lyapunov reward R_L and a fuzzy reward R_F (eq. 6).

    R_L is 5 where V is within `tolerance`, 1 where V fell in the step, and otherwise 0.

    Attributes:
        V: The Lyapunov function. None leaves R_L out.
        rules: Gives R_F from the next state. None leaves R_F out.
        lyapunov_weight: The weight on R_L, at least 0.
        fuzzy_weight: The weight on R_F, at least 0.
        tolerance: The value up to which V counts as zero.
        penalty: Replaces the whole reward on a step that exceeds a limit.
        spans: In place of `rules`, the rows (spans, change_spans) of `error_rate_rules` on every state. R_F is then
            their mean.
    """

    V: StateFunction | None
    rules: StateFunction | None
    lyapunov_weight: float = LYAPUNOV_WEIGHT
    fuzzy_weight: float = FUZZY_WEIGHT
    tolerance: float = TOLERANCE
    penalty: float = PENALTY
    spans: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name in ("lyapunov_weight", "fuzzy_weight", "tolerance"):
            number(name, getattr(self, name), 0)
        number("penalty", self.penalty)

    def __call__(self, x: Vector, x_next: Vector, violated: Value) -> Terms:
        """Compute the reward of one step.

        Args:
            x: The state before the step, measured from the equilibrium.
            x_next: The state after it.
            violated: Whether `x_next` exceeds a limit.

        Returns:
            The `reward`, and its unweighted terms for `info`.
        """
        terms: Terms = {}
        total: Value = 0.0
        if self.V is not None:
            value = self.V(x_next)
            falls = value < self.V(x)
            terms = {
                "reward_lyapunov": np.where(value <= self.tolerance, AT_REST, np.where(falls, FALLING, 0.0)),
                "lyapunov_value": value,
                "lyapunov_falls": falls,
            }
            total = total + self.lyapunov_weight * terms["reward_lyapunov"]
        if self.spans is not None:
            if len(x) != self.spans.shape[1]:
                raise InputError(f"there are spans for {self.spans.shape[1]} entries, but the state has {len(x)}")
            terms["reward_fuzzy"] = np.sum(error_rate_rules(x_next, x_next - x, *self.spans)) / len(x)
        elif self.rules is not None:
            terms["reward_fuzzy"] = self.rules(x_next)
        if "reward_fuzzy" in terms:
            total = total + self.fuzzy_weight * terms["reward_fuzzy"]
        terms["reward_penalty"] = np.where(violated, self.penalty, 0.0)
        return {"reward": np.where(violated, self.penalty, total), **terms}


def threshold_reward(angle: Value, violated: Value, threshold: float, penalty: float = PENALTY) -> Terms:
    """Compute the paper's baseline reward, which is 1 near upright, the penalty past a limit, and otherwise 0.

    Args:
        angle: The angle from upright after the step, in rad.
        violated: Whether the step exceeded a limit.
        threshold: The size of angle below which the reward is 1, in rad.
        penalty: The reward past a limit.

    Returns:
        The `reward`, and its terms for `info`.
    """
    near = np.where(np.abs(angle) < threshold, 1.0, 0.0)
    return {
        "reward": np.where(violated, penalty, near),
        "reward_threshold": near,
        "reward_penalty": np.where(violated, penalty, 0.0),
    }
