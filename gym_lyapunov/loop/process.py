"""All of a loop but its controller: the plant, and what stands between the two."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gym_lyapunov.plants import Plant
from gym_lyapunov.symbolic import Layout, Value, Vector, array

_MODULUS, _MULTIPLIER = 2147483647.0, 48271.0  # Park and Miller's generator, whose products are exact in float64


@dataclass(frozen=True)
class Disturbance:
    """What stands between a controller and its plant.

    Attributes:
        bias: Added to each input after its limits.
        noise: The half-width of uniform noise on each measured state.
        delay: The samples by which inputs arrive late. Until then the rest input acts.
    """

    bias: Value = 0.0
    noise: Value = 0.0
    delay: int = 0
    seed: int = 0


UNDISTURBED = Disturbance()


class ProcessState(NamedTuple):
    x: Vector
    constants: Vector  # what the plant works out once from the case's parameters
    queue: Vector  # the inputs that are on their way, the next to arrive first
    generator: Vector  # of the noise, if there is any
    gain: Vector  # on the inputs that reach the plant, if they are scaled


class Sample(NamedTuple):
    """What happened in one sample."""

    u: Vector  # as commanded
    applied: Vector  # what reached the plant
    x: Vector  # at its end
    lowest: Vector  # of each state on the way there
    highest: Vector


class Process:
    """A plant and its disturbances, as pure functions of one flat state that can be traced.

    Args:
        varied: The parameters that differ between cases. A case is a start state, then a value for each of these.
        peaks: Whether to look between the samples. Without that, a sample's lowest and highest states are its last.
        scaled: Whether each run has its own gain on the inputs, as under an input error.
    """

    def __init__(
        self,
        plant: Plant,
        varied: Sequence[str] = (),
        disturbance: Disturbance = UNDISTURBED,
        peaks: bool = True,
        scaled: bool = False,
    ) -> None:
        self.plant, self.varied, self._disturbance, self._peaks = plant, tuple(varied), disturbance, peaks
        self._sampled = plant.sampled(varied, peaks)
        self._noisy = bool(np.any(disturbance.noise))
        self.layout = Layout(
            ProcessState,
            x=plant.n_states,
            constants=self._sampled.constants.n_out,
            queue=disturbance.delay * plant.n_inputs,
            generator=int(self._noisy),
            gain=int(scaled),
        )
        self._scaled = scaled

    @property
    def dynamic(self) -> np.ndarray:
        """The places in the state of what feedback acts on, without the case's constants and the noise."""
        return self.layout.places("x", "queue")

    @property
    def case_size(self) -> int:
        return self.plant.n_states + len(self.varied)

    def initial(self, case: Vector, rest_input: Vector, gain: Value = 1.0) -> Vector:
        x, parameters = case[: self.plant.n_states], case[self.plant.n_states :]
        seed = np.random.default_rng(self._disturbance.seed).integers(1, int(_MODULUS), size=int(self._noisy))
        queue = np.tile(rest_input, self._disturbance.delay)
        constants, gains = self._sampled.constants(parameters), array([gain] if self._scaled else [])
        return self.layout.join(ProcessState(x, constants, queue, seed.astype(np.float64), gains))

    def true_state(self, state: Vector) -> Vector:
        """The plant's x."""
        return self.layout.split(state).x

    def with_state(self, state: Vector, x: Vector) -> Vector:
        """The same, but for the plant's x."""
        return self.layout.join(self.layout.split(state)._replace(x=x))

    def measure(self, state: Vector) -> Vector:
        """What a controller reads."""
        now = self.layout.split(state)
        if not self._noisy:
            return now.x
        shares = [2 * draw[0] / _MODULUS - 1 for draw in self._draws(now.generator)]
        return now.x + array(shares) * self._disturbance.noise

    def advance(self, state: Vector, u: Vector) -> tuple[Vector, Sample]:
        """One sample under the commanded input u."""
        now, m = self.layout.split(state), self.plant.n_inputs
        waiting = np.concatenate([now.queue, u])
        applied, queue = waiting[:m] + self._disturbance.bias, waiting[m:]
        if self._scaled:
            applied = applied * now.gain
        result = self._sampled.advance(now.x, applied, now.constants)
        x, lowest, highest = np.split(result, 3) if self._peaks else (result, result, result)
        generator = self._draws(now.generator)[-1] if self._noisy else now.generator
        following = now._replace(x=x, queue=queue, generator=generator)
        return self.layout.join(following), Sample(u, applied, x, lowest, highest)

    def keeps_limits(self, sample: Sample) -> Value:
        """The extremes pass over NaN, so the last state is checked too."""
        return self.plant.inside(sample.x) & self.plant.inside(sample.lowest) & self.plant.inside(sample.highest)

    def _draws(self, generator: Vector) -> list[Vector]:
        """The generator's next states, one for each measurement."""
        draws = []
        for _ in range(self.plant.n_states):
            generator = np.fmod(generator * _MULTIPLIER, _MODULUS)
            draws.append(generator)
        return draws
