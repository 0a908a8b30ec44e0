"""How a policy is wired to a plant: what it observes, and what its action does.

An env and the controller made from a policy trained on it share these records, so the two cannot differ.
"""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from gym_lyapunov.controllers.base import NO_MEMORY, Controller
from gym_lyapunov.controllers.fuzzy import blend
from gym_lyapunov.controllers.parts import initial_of, run_parts, taken_over
from gym_lyapunov.controllers.storage import Part
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.errors import InputError
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.schema import Number, Numbers, Strict
from gym_lyapunov.symbolic import Value, Vector, array


class Features(Strict):
    """(what it sees - center) / scale. With a scorecard, then the elapsed share and each reachable satisfaction.

    It sees the state, the whole reading of sensors and targets, or the estimate of the controller that it corrects.
    """

    center: Numbers
    scale: Numbers
    scorecard: Scorecard | None = None
    sees: Literal["sensors", "estimate"] | None = None

    @model_validator(mode="after")
    def _positive(self) -> Self:
        if self.center.ndim != 1 or self.scale.shape != self.center.shape or (self.scale <= 0).any():
            raise InputError("center and scale need one value for each state, and scales must be positive")
        return self

    @classmethod
    def raw(cls, n_states: int, scorecard: Scorecard | None = None) -> Self:
        return cls(center=np.zeros(n_states), scale=np.ones(n_states), scorecard=scorecard)

    @property
    def size(self) -> int:
        return len(self.center) + (0 if self.scorecard is None else 1 + len(self.scorecard.objectives))

    def scaled(self, reading: Vector, parts: Sequence[Controller], memory: Vector) -> Vector:
        """`memory` is that of the `parts`, which the policy corrects or blends."""
        seen = reading[..., : len(self.center)]
        if self.sees == "estimate":
            seen = parts[0].estimate(reading, memory)
        elif self.sees is None and parts and parts[0].targets:  # the state, as if the target had not moved
            seen = seen - (parts[0].steady(parts[0].full_reading(reading)).x - parts[0].rest_state)
        return (seen - self.center) / self.scale

    def __call__(self, scaled: Vector, step: Value = 0, tally: Vector = NO_MEMORY) -> Vector:
        """The observation after `step` steps, where `tally` is the scorecard's memory."""
        if self.scorecard is None:
            return scaled
        return array([*scaled, np.minimum(step / self.scorecard.steps, 1.0), *self.scorecard.reachable(tally)])


class ActionMap(Strict):
    """What an action in [-1, 1] does.

    direct: it spans the input range.
    correct: it adds up to the whole input range to the input of one controller, so it can overrule that.
    blend: it weighs two controllers, with w = (a + 1) / 2 on the first.

    With a `gate`, a correction is scaled by s / (1 + s), where s is the sum of the squares of the features times
    these weights. It then has neither value nor slope at rest, so the loop there is the corrected controller's.
    With a `trained_range`, a correction acts only within that.

    Its memory is that of the parts, and then the wait of any trained range.
    """

    mode: Literal["direct", "correct", "blend"] = "direct"
    parts: tuple[Part, ...] = ()
    gate: tuple[Number, ...] | None = None
    trained_range: TrainedRange | None = None

    @model_validator(mode="after")
    def _enough_parts(self) -> Self:
        if len(self.parts) != (needed := ("direct", "correct", "blend").index(self.mode)):
            raise InputError(f"mode {self.mode} takes {needed} controllers, not {len(self.parts)}")
        if self.trained_range is not None:
            if self.mode != "correct":
                raise InputError("only a correction can have a trained range")
            self.trained_range.check(self.parts[0])
        return self

    @property
    def n_memory(self) -> int:
        return sum(part.n_memory for part in self.parts) + self._n_waits

    def initial(self, reading: Vector) -> Vector:
        return np.concatenate([initial_of(self.parts, reading), self._first_wait(reading)])

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        return np.concatenate([taken_over(self.parts, reading, u), self._first_wait(reading)])

    def seen(self, features: Features, reading: Vector, memory: Vector) -> Vector:
        """The scaled features."""
        return features.scaled(reading, self.parts, self._split(memory)[0])

    @property
    def _n_waits(self) -> int:
        return int(self.trained_range is not None)

    def _first_wait(self, reading: Vector) -> Vector:
        if self.trained_range is None:
            return NO_MEMORY
        return array([self.trained_range.first_wait(self.parts[0], reading)])

    def _split(self, memory: Vector) -> list[Vector]:
        return np.split(memory, [len(memory) - self._n_waits])

    def n_actions(self, n_inputs: int) -> int:
        return 1 if self.mode == "blend" else n_inputs

    def at_rest(self, limits: np.ndarray, rest_input: np.ndarray) -> np.ndarray:
        """The action that holds the plant at rest: no correction, an even blend, or else the rest input."""
        low, high = limits
        return (
            (2 * rest_input - high - low) / (high - low)
            if self.mode == "direct"
            else np.zeros(self.n_actions(len(low)))
        )

    def __call__(
        self, limits: np.ndarray, action: Vector, reading: Vector, memory: Vector, features: Features
    ) -> tuple[Vector, Vector]:
        """The input, within `limits`, and the next memory."""
        (low, high) = limits
        action = np.clip(action, -1.0, 1.0)
        if self.mode == "direct":
            return (high + low) / 2 + (high - low) / 2 * action, memory
        if self.gate is not None:
            action = action * (1 - 1 / (1 + np.sum((self.seen(features, reading, memory) * self.gate) ** 2)))
        if self.mode == "correct":
            (base,) = self.parts
            (memory, wait) = self._split(memory)
            if self.trained_range is not None:
                wait = array([self.trained_range.waiting(base, reading, memory, wait[0])])
                action = np.where(wait[0] > 0, 0.0, action)
            u, memory = base.corrected(reading, memory, (high - low) * action)
            return np.clip(u, low, high), np.concatenate([memory, wait])
        inputs, memory = run_parts(self.parts, reading, memory)
        return np.clip(blend(blend_weights(action[0]), inputs), low, high), memory


def blend_weights(action: Value) -> Vector:
    """The two weights that an action stands for, along the first axis."""
    return array([(1 + action) / 2, (1 - action) / 2])
