"""A trained policy as a controller, with its scaling and limits built in."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from gym_lyapunov.controllers.base import NO_MEMORY, Controller, initial_of
from gym_lyapunov.controllers.wiring import Drive, Observer
from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Numbers, Positive, Strict
from gym_lyapunov.symbolic import HUGE, array


class Layer(Strict):
    """activation(weight @ input + bias)."""

    weight: Numbers
    bias: Numbers
    activation: Literal["tanh", "relu", "none"] = "none"

    def __call__(self, values: Any) -> Any:
        total = values @ self.weight.T + self.bias
        return (
            np.tanh(total)
            if self.activation == "tanh"
            else np.maximum(total, 0)
            if self.activation == "relu"
            else total
        )


class Normaliser(Strict):
    """The frozen statistics of SB3's VecNormalize."""

    mean: Numbers
    std: Numbers
    clip: Positive

    def __call__(self, observation: Any) -> Any:
        return np.clip((observation - self.mean) / self.std, -self.clip, self.clip)


class Network(Controller):
    """Observe, normalise, apply the layers, and drive the plant with the action, renewed every `hold` samples."""

    kind: Literal["network"] = "network"
    observer: Observer
    normaliser: Normaliser | None = None
    layers: Annotated[tuple[Layer, ...], Field(min_length=1)]
    drive: Drive = Drive()
    hold: PositiveInt = 1

    def _check(self) -> None:
        size = self.observer.size
        if len(self.observer.center) != len(self.states):
            raise InputError("the observer needs one center for each state")
        if (norm := self.normaliser) and not (norm.mean.shape == norm.std.shape == (size,) and norm.std.min() > 0):
            raise InputError(f"the normaliser needs {size} means and positive deviations")
        for index, layer in enumerate(self.layers):
            if layer.bias.ndim != 1 or layer.weight.shape != (len(layer.bias), size):
                raise InputError(f"layer {index} must take {size} values, with one bias for each row of weights")
            size = len(layer.bias)
        if size != self.drive.n_actions(len(self.inputs)):
            raise InputError(f"the last layer gives {size} actions, which does not fit {len(self.inputs)} inputs")
        if any((part.states, part.inputs) != (self.states, self.inputs) for part in self.drive.parts):
            raise InputError("the driven controllers must have the same states and inputs")

    @property
    def timed(self) -> bool:
        """Whether the law counts samples, so that it is not one fixed function of the state."""
        return self.hold > 1 or self.observer.scorecard is not None

    def action(self, features: Any) -> Any:
        for layer in self.layers:
            features = layer(features)
        return features

    def sense(self, x: Any, memory: Any) -> tuple[Any, Any]:
        """The first layer's input, and the memory with the scorecard brought up to x."""
        step, u, held, tally, parts = self._split(memory)
        if (card := self.observer.scorecard) is not None:
            tally = np.where((step[0] > 0) & (step[0] <= card.steps), card.update(tally, step[0] - 1, u, x), tally)
        features = self.observer(x, step[0] if self.timed else 0, tally)
        features = features if self.normaliser is None else self.normaliser(features)
        return np.clip(features, -HUGE, HUGE), np.concatenate([step, u, held, tally, parts])

    def act(self, x: Any, memory: Any, action: Any) -> tuple[Any, Any]:
        """The input for the last layer's output, and the next memory."""
        step, _, held, tally, parts = self._split(memory)
        if self.hold > 1:
            action = np.where(np.fmod(step[0], self.hold) == 0, action, held)
        u, parts = self.drive(self.input_limits, action, x, parts)
        if not self.timed:
            return u, parts
        end = self.hold + (self.observer.scorecard.steps + 1 if self.observer.scorecard else 0)
        step = np.where(step + 1 < end, step + 1, step + 1 - self.hold)  # bounded, so that float32 can count for ever
        return u, np.concatenate([step, u, action, tally, parts])

    def _law(self, x: Any, memory: Any) -> tuple[Any, Any]:
        features, memory = self.sense(x, memory)
        return self.act(x, memory, self.action(features))

    def _initial(self, x: Any) -> Any:
        card = self.observer.scorecard
        tally = NO_MEMORY if card is None else card.open(x)
        return array([*np.zeros(sum(self._sizes[:3])), *tally, *initial_of(self.drive.parts, x)])

    @property
    def _sizes(self) -> list[int]:
        """Of the step count, the last input, the held action and the scorecard's memory."""
        card = self.observer.scorecard
        sizes = [1, len(self.inputs), len(self.layers[-1].bias), 0 if card is None else 2 * len(card.objectives)]
        return sizes if self.timed else [0, 0, 0, 0]

    def _split(self, memory: Any) -> list[Any]:
        return np.split(memory, np.cumsum(self._sizes))

    def centred(self) -> Self:
        """The same network with its last bias moved, so that it gives the rest input at the target."""
        low, high = self.input_limits
        wanted = (2 * self.rest_input - high - low) / (high - low) if self.drive.mode == "direct" else 0.0
        features, _ = self.sense(self.rest_state, self.initial(self.rest_state))
        last = self.layers[-1]
        if last.activation != "none" or self.drive.mode == "blend":
            raise InputError("only a network with a linear last layer that drives the inputs can be centred")
        moved = Layer(weight=last.weight, bias=last.bias + (wanted - self.action(features)))
        return self.model_copy(update={"layers": (*self.layers[:-1], moved)})
