"""A trained policy as a controller, with its scaling and limits built in."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveInt

from gym_lyapunov.controllers.base import NO_MEMORY, Controller
from gym_lyapunov.controllers.parts import gain_memories
from gym_lyapunov.controllers.wiring import ActionMap, Features
from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Number, Numbers, Positive, Strict
from gym_lyapunov.symbolic import HUGE, Layout, Vector, array


class Layer(Strict):
    """A dense layer of a network: `activation(weight @ input + bias)`.

    Attributes:
        weight: The matrix, of shape (n_out, n_in).
        bias: The offsets, of shape (n_out,).
        activation: `tanh`, `relu`, `elu`, or `none` for a linear layer.
        alpha: An ELU tends to minus this value. None stands for 1.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import Layer
        >>> Layer(weight=[[1], [-1]], bias=[0, 0], activation="relu")(np.array([2.0])).tolist()
        [2.0, 0.0]
    """

    weight: Numbers
    bias: Numbers
    activation: Literal["tanh", "relu", "elu", "none"] = "none"
    alpha: Number | None = None

    def __call__(self, values: Vector) -> Vector:
        """The outputs, of shape (..., n_out), for `values` of shape (..., n_in)."""
        total = values @ self.weight.T + self.bias
        if self.activation == "tanh":
            return np.tanh(total)
        if self.activation == "relu":
            return np.maximum(total, 0)
        if self.activation == "elu":
            return np.maximum(total, 0) + self.elu_alpha * (np.exp(np.minimum(total, 0)) - 1)
        return total

    @property
    def augmented(self) -> np.ndarray:
        """The weights, with the bias as a last column."""
        return np.column_stack([self.weight, self.bias])

    @property
    def elu_alpha(self) -> float:
        """The `alpha` of an ELU, with its default filled in."""
        return 1.0 if self.alpha is None else self.alpha


def flat_weights(layers: Sequence[Layer]) -> np.ndarray:
    """Flatten a network's parameters into one vector.

    Args:
        layers: The layers, in order.

    Returns:
        Each layer's weights, row by row, and then its bias.
    """
    return np.concatenate([part.ravel() for layer in layers for part in (layer.weight, layer.bias)])


def with_weights(layers: Sequence[Layer], flat: Vector) -> tuple[Layer, ...]:
    """Copy layers with other parameters.

    Args:
        layers: They give the shapes and the activations.
        flat: The parameters, in the order of `flat_weights`. They may be symbols.

    Returns:
        The new layers.
    """
    filled = []
    for layer in layers:
        weight, bias, flat = np.split(flat, np.cumsum([layer.weight.size, layer.bias.size]))
        filled.append(layer.model_copy(update={"weight": weight.reshape(layer.weight.shape), "bias": bias}))
    return tuple(filled)


class Normaliser(Strict):
    """The frozen observation statistics of SB3's `VecNormalize`.

    Attributes:
        mean: Subtracted from each entry of the observation.
        std: The standard deviation by which each entry is then divided.
        clip: The largest size of a normalised entry.
    """

    mean: Numbers
    std: Numbers
    clip: Positive

    def __call__(self, observation: Vector) -> Vector:
        """Normalise and clip an `observation`, as `VecNormalize` does."""
        return np.clip((observation - self.mean) / self.std, -self.clip, self.clip)


class _Memory(NamedTuple):
    """The memory of a `Network`. One that is not `timed` has only the last two parts."""

    step: Vector
    u: Vector  # the last input
    held: Vector  # the action
    tally: Vector  # the scorecard's memory
    filtered: Vector  # the filters' memory
    parts: Vector  # the action map's memory


class Network(Controller):
    """A neural policy as a controller: it observes, normalises, applies its layers, and maps the action to the input.

    Attributes:
        features: What it observes, and how that is scaled. Files store it as `observer`.
        normaliser: The statistics of a `VecNormalize`, if it was trained with one.
        layers: The dense layers, from the observation to the action.
        action_map: What the action does. Files store it as `drive`.
        hold: The number of samples for which each action is held.

    Example:
        >>> from gym_lyapunov import Features, Layer, Network, Plant, frame
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-2, 2)})
        >>> layer = Layer(weight=[[-1]], bias=[0], activation="tanh")
        >>> network = Network(**frame(lag), features=Features.raw(1), layers=[layer])
        >>> network([0.5]).round(3).tolist()
        [-0.924]
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)  # the aliases are the stored keys

    kind: Literal["network"] = "network"
    features: Features = Field(alias="observer")
    normaliser: Normaliser | None = None
    layers: Annotated[tuple[Layer, ...], Field(min_length=1)]
    action_map: ActionMap = Field(ActionMap(), alias="drive")
    hold: PositiveInt = 1

    def _check(self) -> None:
        size = self.features.size
        self._require_parts(self.action_map.parts)
        if len(self.features.center) != self._n_seen:
            raise InputError("the observer needs one center for each state, or each other value that it sees")
        if self.features.sees is not None and self.features.scorecard is not None:
            raise InputError("the policy observes its own progress, which no sensor gives. Train with progress=False.")
        if self.features.filters is not None:
            self.features.filters.check(self._n_seen, len(self.inputs))
        if self.action_map.center is not None and len(self.action_map.center) != len(self.inputs):
            raise InputError("the drive needs one center for each input")
        if (norm := self.normaliser) and not (norm.mean.shape == norm.std.shape == (size,) and norm.std.min() > 0):
            raise InputError(f"the normaliser needs {size} means and positive deviations")
        for index, layer in enumerate(self.layers):
            if layer.bias.ndim != 1 or layer.weight.shape != (len(layer.bias), size):
                raise InputError(f"layer {index} must take {size} values, with one bias for each row of weights")
            size = len(layer.bias)
        if size != self.action_map.n_actions(len(self.inputs)):
            raise InputError(f"the last layer gives {size} actions, which does not fit {len(self.inputs)} inputs")
        if (gate := self.action_map.gate) is not None and len(gate) != len(self.features.center):
            raise InputError("the gate needs one weight for each center")

    @property
    def _n_seen(self) -> int:
        if self.features.sees != "estimate":
            return len(self.states) if self.features.sees is None else len(self.measured) + len(self.targets)
        if self.action_map.mode != "correct":
            raise InputError("only a correction can see an estimate")
        base = self.action_map.parts[0]
        return len(base.estimate(base.rest_reading, base.initial(base.rest_reading)))

    @property
    def parts(self) -> tuple[Controller, ...]:
        """The controllers that the network corrects or blends."""
        return self.action_map.parts

    @property
    def timed(self) -> bool:
        """Whether the law counts samples, so that it is not one fixed function of the state."""
        return self.hold > 1 or self.features.scorecard is not None

    @property
    def has_fixed_gains(self) -> bool:
        """That of its parts. A correction's gate removes the network from the linearisation."""
        return all(part.has_fixed_gains for part in self.parts)

    def gain_memory(self, memory: Vector) -> Vector:
        """Those of its parts."""
        return gain_memories(self.parts, self._layout.split(memory).parts)

    def action(self, features: Vector) -> Vector:
        """Apply the layers.

        Args:
            features: The first layer's input, from `sense`.

        Returns:
            The last layer's output, not yet clipped to [-1, 1].
        """
        for layer in self.layers:
            features = layer(features)
        return features

    def sense(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """Compute the observation: the part of the law before the layers.

        Args:
            reading: The measurements, and then the set-points.
            memory: From the sample before, of shape (n_memory,).

        Returns:
            The first layer's input, and the memory with any scorecard brought up to date.
        """
        now = self._layout.split(memory)
        card = self.features.scorecard
        x = reading[: len(self.states)]
        step = now.step[0] if self.timed else 0
        if card is not None:
            running = (step > 0) & (step <= card.steps)
            now = now._replace(tally=np.where(running, card.update(now.tally, step - 1, now.u, x), now.tally))
        scaled = self.action_map.seen(self.features, reading, now.parts)
        features = self.features(scaled, step, now.tally, now.filtered)
        if self.normaliser is not None:
            features = self.normaliser(features)
        return np.clip(features, -HUGE, HUGE), self._layout.join(now)

    def act(self, reading: Vector, memory: Vector, action: Vector) -> tuple[Vector, Vector]:
        """Turn an action into the plant's input: the part of the law after the layers.

        Args:
            reading: The measurements, and then the set-points.
            memory: From `sense`.
            action: The last layer's output. It is ignored while an earlier action is held.

        Returns:
            The input, of shape (n_inputs,), and the next memory.
        """
        now = self._layout.split(memory)
        card = self.features.scorecard
        if self.hold > 1:
            action = np.where(np.fmod(now.step[0], self.hold) == 0, action, now.held)
        u, parts = self.action_map(self.input_limits, action, reading, now.parts, self.features)
        filtered = self.features.updated(reading, u, now.filtered)
        if not self.timed:
            return u, np.concatenate([filtered, parts])
        end = self.hold if card is None else self.hold + card.steps + 1
        # The count wraps around by whole holds, so that it stays exact in float32.
        step = np.where(now.step + 1 < end, now.step + 1, now.step + 1 - self.hold)
        return u, self._layout.join(_Memory(step, u, action, now.tally, filtered, parts))

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        features, memory = self.sense(reading, memory)
        return self.act(reading, memory, self.action(features))

    def _initial(self, reading: Vector) -> Vector:
        return self._first_memory(reading, self.features.initial(reading), self.action_map.initial(reading))

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        return self._first_memory(reading, self.features.take_over(reading, u), self.action_map.take_over(reading, u))

    def _first_memory(self, reading: Vector, filtered: Vector, parts: Vector) -> Vector:
        card = self.features.scorecard
        zeros = self._layout.split(np.zeros(self._layout.size))
        tally = NO_MEMORY if card is None else card.open(reading[: len(self.states)])
        return array(self._layout.join(zeros._replace(tally=tally, filtered=filtered, parts=parts)))

    @property
    def _layout(self) -> Layout[_Memory]:
        card = self.features.scorecard
        always = {"filtered": self.features.n_memory, "parts": self.action_map.n_memory}
        if not self.timed:
            return Layout(_Memory, step=0, u=0, held=0, tally=0, **always)
        tally = 0 if card is None else card.n_memory
        return Layout(_Memory, step=1, u=len(self.inputs), held=len(self.layers[-1].bias), tally=tally, **always)

    def widened(self, fraction: float) -> Self:
        """Widen the limits of a correction or a blend. A network that drives the inputs directly stays as it is."""
        if not (parts := self.action_map.parts):  # the action spans the limits, so they are part of the law
            return self
        action_map = self.action_map.model_copy(update={"parts": tuple(part.widened(fraction) for part in parts)})
        return super().widened(fraction).model_copy(update={"action_map": action_map})

    def centred(self) -> Self:
        """Move the last layer's bias, so that the network gives the equilibrium input at the nominal equilibrium.

        Returns:
            The moved copy, or the network itself if a gate already makes its correction vanish there.

        Raises:
            InputError: If the last layer is not linear, or the network blends controllers.
        """
        if self.action_map.gate is not None:
            return self
        wanted = self.action_map.at_rest(self.input_limits, self.rest_input)
        features, _ = self.sense(self.rest_reading, self.initial(self.rest_reading))
        last = self.layers[-1]
        if last.activation != "none" or self.action_map.mode == "blend":
            raise InputError("only a network with a linear last layer that drives the inputs can be centred")
        moved = Layer(weight=last.weight, bias=last.bias + (wanted - self.action(features)))
        return self.model_copy(update={"layers": (*self.layers[:-1], moved)})


def idle_base(controller: Controller) -> Controller | None:
    """Detect a correction that is always zero, and so has the same law as the controller that it corrects.

    Args:
        controller: Any controller.

    Returns:
        The corrected controller if this is such a correction, or else None.
    """
    if not isinstance(controller, Network) or controller.action_map.mode != "correct" or controller.timed:
        return None
    if controller.has_own_law:
        return None
    return None if flat_weights(controller.layers[-1:]).any() else controller.action_map.parts[0]


def is_learned(controller: Controller) -> bool:
    """Tell a learned controller from a classical one.

    Args:
        controller: Any controller, with all that it holds.

    Returns:
        Whether a network contributes to its law. A correction that is always zero does not.
    """
    if isinstance(controller, Network):
        base = idle_base(controller)
        return base is None or is_learned(base)
    return any(map(is_learned, controller.parts))
