"""How a policy is wired to a plant: what it observes, and what its action does.

An env and the controller made from a policy trained on it share these records, so the two cannot differ.
"""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from gym_lyapunov.controllers.base import NO_MEMORY, Controller
from gym_lyapunov.controllers.filter_bank import FilterBank
from gym_lyapunov.controllers.fuzzy import blend
from gym_lyapunov.controllers.parts import initial_memory, run_parts, transfer_memory
from gym_lyapunov.controllers.storage import Part
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.errors import InputError
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.schema import Number, Numbers, Positive, Strict, stored_unless
from gym_lyapunov.symbolic import Value, Vector, array


class Features(Strict):
    """What a policy observes: `(its signals - center) / scale`.

    The observation goes on with the outputs of any filters. With a scorecard, it ends with the elapsed fraction of the
    horizon, and the satisfaction that each objective can still reach.

    Attributes:
        center: The value of each signal that is observed as 0.
        scale: The deviation of each signal that is observed as 1.
        scorecard: The objectives whose progress it observes, if any.
        sees: The signals. None stands for the state, `sensors` for the measurements and the set-points, and `estimate`
            for the `Controller.estimate` of the controller that it corrects.
        filters: The bank of filters that is its memory, if it has one.
        bound: The size to which each entry is clipped, if any.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import Features
        >>> features = Features(center=[40.0], scale=[10.0])
        >>> features.scaled(np.array([55.0]), parts=(), memory=np.zeros(0)).tolist()
        [1.5]
    """

    center: Numbers
    scale: Numbers
    scorecard: Scorecard | None = None
    sees: Literal["sensors", "estimate"] | None = None
    filters: FilterBank | None = stored_unless(None)
    bound: Positive | None = stored_unless(None)

    @model_validator(mode="after")
    def _positive(self) -> Self:
        if self.center.ndim != 1 or self.scale.shape != self.center.shape or (self.scale <= 0).any():
            raise InputError("center and scale need one value for each state, and scales must be positive")
        if self.filters is not None and self.sees != "sensors":
            raise InputError("only features that see the sensors can have filters")
        return self

    @classmethod
    def raw(cls, n_states: int, scorecard: Scorecard | None = None) -> Self:
        """Build features that observe the state without scaling.

        Args:
            n_states: The number of entries to observe.
            scorecard: The objectives whose progress is observed too, if any.

        Returns:
            Features with centers of 0 and scales of 1.
        """
        return cls(center=np.zeros(n_states), scale=np.ones(n_states), scorecard=scorecard)

    @property
    def size(self) -> int:
        """The number of entries in the observation."""
        return self.n_sensed + (0 if self.scorecard is None else 1 + len(self.scorecard.objectives))

    @property
    def n_sensed(self) -> int:
        """The number of leading entries that follow from the sensors alone, which are all but the scorecard's."""
        return len(self.center) + (0 if self.filters is None else self.filters.size)

    @property
    def n_memory(self) -> int:
        """The number of entries in the filters' memory."""
        return 0 if self.filters is None else self.filters.n_memory

    def initial(self, reading: Vector) -> Vector:
        """Compute the filters' memory after a reset.

        Args:
            reading: The first measurements, and then the set-points.

        Returns:
            The memory of a loop that has stood there, with the inputs at their nominal equilibrium.
        """
        return NO_MEMORY if self.filters is None else self.take_over(reading, self.filters.input_center)

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        """Compute the filters' memory in steady operation.

        Args:
            reading: The present measurements, and then the set-points.
            u: The input that has acted so far.

        Returns:
            The memory, of shape (n_memory,).
        """
        return NO_MEMORY if self.filters is None else self.filters.at_rest(self._deviations(reading), u)

    def updated(self, reading: Vector, u: Vector, memory: Vector) -> Vector:
        """Advance the filters by one sample.

        Args:
            reading: The measurements, and then the set-points.
            u: The input that is commanded in this sample.
            memory: The filters' memory from the sample before.

        Returns:
            Their next memory.
        """
        return memory if self.filters is None else self.filters.updated(self._deviations(reading), u, memory)

    def _deviations(self, reading: Vector) -> Vector:
        return reading[: len(self.center)] - self.center

    def scaled(self, reading: Vector, parts: Sequence[Controller], memory: Vector) -> Vector:
        """Compute the scaled signals: the observation without the entries of the filters and the scorecard.

        Args:
            reading: The measurements, and then the set-points.
            parts: The controllers that the policy corrects or blends.
            memory: Their joined memory.

        Returns:
            An entry for each `center`.
        """
        seen = reading[..., : len(self.center)]
        if self.sees == "estimate":
            seen = parts[0].estimate(reading, memory)
        elif self.sees is None and parts and parts[0].targets:  # the state, as if the target had not moved
            base = parts[0]
            equilibrium_shift = base.steady(base.full_reading(reading)).x - base.rest_state
            seen = seen - equilibrium_shift
        return (seen - self.center) / self.scale

    def __call__(
        self, scaled: Vector, step: Value = 0, tally: Vector = NO_MEMORY, filtered: Vector = NO_MEMORY
    ) -> Vector:
        """The observation after `step` steps, where `tally` is the scorecard's memory and `filtered` the filters'."""
        sensed = scaled
        if self.filters is not None:
            sensed = array([*scaled, *self.filters.outputs(scaled * self.scale, filtered)])
        if self.bound is not None:
            sensed = np.clip(sensed, -self.bound, self.bound)
        if self.scorecard is None:
            return sensed
        return array([*sensed, np.minimum(step / self.scorecard.steps, 1.0), *self.scorecard.reachable(tally)])


class ActionMap(Strict):
    """How a policy's action in [-1, 1] becomes the plant's input.

    There are three modes:

    - `direct`: the action spans the input range. With a `center`, 0 gives that input, and 1 is as far as the further
      limit. The nearer one saturates, since a separate slope for each side would put a kink at the equilibrium.
    - `correct`: it adds up to the whole input range to the input of one controller, so it can overrule that.
    - `blend`: it weighs two controllers, with `w = (a + 1) / 2` on the first.

    Its memory is that of the parts, and then the hold-off counter of any trained range.

    Attributes:
        mode: `direct`, `correct` or `blend`.
        parts: The controllers that it corrects or blends: none, one or two, as the mode needs.
        gate: A weight for each feature. A correction is then scaled by `s / (1 + s)`, where s is the sum of the squares
            of the weighted features. It and its derivative vanish at the equilibrium, so the linearised loop is that of
            the corrected controller.
        trained_range: If given, a correction acts only within it.
        center: The input that a direct action of 0 gives. None stands for the middle of the range.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import ActionMap, Features
        >>> limits = np.array([[0.0], [100.0]])
        >>> u, memory = ActionMap()(limits, np.array([0.5]), np.zeros(1), np.zeros(0), Features.raw(1))
        >>> u.tolist()
        [75.0]
    """

    mode: Literal["direct", "correct", "blend"] = "direct"
    parts: tuple[Part, ...] = ()
    gate: tuple[Number, ...] | None = None
    trained_range: TrainedRange | None = None
    center: tuple[Number, ...] | None = stored_unless(None)

    @model_validator(mode="after")
    def _enough_parts(self) -> Self:
        if len(self.parts) != (needed := ("direct", "correct", "blend").index(self.mode)):
            raise InputError(f"mode {self.mode} takes {needed} controllers, not {len(self.parts)}")
        if self.center is not None and self.mode != "direct":
            raise InputError("only a direct action can have a center")
        if self.trained_range is not None:
            if self.mode != "correct":
                raise InputError("only a correction can have a trained range")
            self.trained_range.check(self.parts[0])
        return self

    @property
    def n_memory(self) -> int:
        """The number of entries in its memory."""
        return sum(part.n_memory for part in self.parts) + self._n_waits

    def initial(self, reading: Vector) -> Vector:
        """Compute the memory after a reset.

        Args:
            reading: The first measurements, and then the set-points.

        Returns:
            The memory, of shape (n_memory,).
        """
        return np.concatenate([initial_memory(self.parts, reading), self._first_wait(reading)])

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        """Compute the memory for a bumpless transfer.

        Args:
            reading: The present measurements, and then the set-points.
            u: The input from which the parts are to continue, of shape (n_inputs,).

        Returns:
            The memory, of shape (n_memory,).
        """
        return np.concatenate([transfer_memory(self.parts, reading, u), self._first_wait(reading)])

    def seen(self, features: Features, reading: Vector, memory: Vector) -> Vector:
        """Compute the scaled signals that the policy observes.

        Args:
            features: What it observes.
            reading: The measurements, and then the set-points.
            memory: The action map's memory.

        Returns:
            The result of `Features.scaled` for these parts.
        """
        return features.scaled(reading, self.parts, self._split(memory)[0])

    def gating(self, scaled: Vector) -> Value:
        """Compute the gate's factor on the action.

        Args:
            scaled: The signals that the policy observes, from `seen`.

        Returns:
            From 0 at the equilibrium to 1 far from it. It is 1 without a gate.
        """
        return 1.0 if self.gate is None else 1 - 1 / (1 + np.sum((scaled * self.gate) ** 2))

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
        """Count the entries of an action.

        Args:
            n_inputs: The number of the plant's inputs.

        Returns:
            1 for a blend, or else one for each input.
        """
        return 1 if self.mode == "blend" else n_inputs

    def at_rest(self, limits: np.ndarray, rest_input: np.ndarray) -> np.ndarray:
        """Compute the action that holds the plant at its equilibrium.

        Args:
            limits: The inputs' rows (low, high), of shape (2, n_inputs).
            rest_input: The input at the equilibrium, of shape (n_inputs,).

        Returns:
            The action that gives that input directly. For a correction or a blend it is zero.
        """
        low, high = limits
        if self.mode != "direct":
            return np.zeros(self.n_actions(len(low)))
        if self.center is not None:
            return np.asarray((rest_input - self.center) / reach(limits, self.center))
        action: np.ndarray = (2 * rest_input - high - low) / (high - low)
        return action

    def __call__(
        self, limits: np.ndarray, action: Vector, reading: Vector, memory: Vector, features: Features
    ) -> tuple[Vector, Vector]:
        """Turn an action into the plant's input.

        Args:
            limits: The inputs' rows (low, high), of shape (2, n_inputs).
            action: The policy's output, which is clipped to [-1, 1].
            reading: The measurements, and then the set-points.
            memory: From the sample before, of shape (n_memory,).
            features: What the policy observes, for the gate.

        Returns:
            The input within `limits`, and the next memory.
        """
        low, high = limits
        action = np.clip(action, -1.0, 1.0)
        if self.center is not None:
            return np.clip(np.array(self.center) + reach(limits, self.center) * action, low, high), memory
        if self.mode == "direct":
            return (high + low) / 2 + (high - low) / 2 * action, memory
        if self.gate is not None:
            action = action * self.gating(self.seen(features, reading, memory))
        if self.mode == "correct":
            (base,) = self.parts
            memory, wait = self._split(memory)
            if self.trained_range is not None:
                wait = array([self.trained_range.waiting(base, reading, memory, wait[0])])
                action = np.where(wait[0] > 0, 0.0, action)
            u, memory = base.corrected(reading, memory, (high - low) * action)
            return np.clip(u, low, high), np.concatenate([memory, wait])
        inputs, memory = run_parts(self.parts, reading, memory)
        return np.clip(blend(blend_weights(action[0]), inputs), low, high), memory


def reach(limits: np.ndarray, center: Sequence[float] | np.ndarray) -> np.ndarray:
    """Measure how far each input can move from a value.

    Args:
        limits: The inputs' rows (low, high), of shape (2, n_inputs).
        center: The value, of shape (n_inputs,).

    Returns:
        The distance to the further limit of each input.
    """
    return np.asarray(np.abs(limits - center).max(axis=0))


def blend_weights(action: Value) -> Vector:
    """Convert a blending action into the weights of its two controllers.

    Args:
        action: A number in [-1, 1], or an array of them.

    Returns:
        `(1 + action) / 2` and `(1 - action) / 2`, along the first axis.
    """
    return array([(1 + action) / 2, (1 - action) / 2])
