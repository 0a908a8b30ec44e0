"""An env as two traced functions. The single env, the vector envs and the compiled rollout all run these."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypedDict, cast

import cloudpickle
import numpy as np

from gym_lyapunov.controllers import ActionMap, Features, Network, frame
from gym_lyapunov.controllers.base import initial_of
from gym_lyapunov.errors import count
from gym_lyapunov.files import JsonObject, digest
from gym_lyapunov.loop import Disturbance, Process
from gym_lyapunov.loop.process import UNDISTURBED
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.rewards.lyapunov import StepTerms, Terms
from gym_lyapunov.rewards.satisfaction import earned, payments
from gym_lyapunov.symbolic import Layout, Traced, Value, Vector, array, trace

MAX_HOLD = 200
_OVERFLOW = 1e30  # an observation of such a state would not fit float32


class Wiring(TypedDict):
    """All the stored fields but the layers of the `Network` that runs a policy. Models keep it."""

    states: list[str]
    inputs: list[str]
    dt: float
    input_limits: list[list[float]]
    rest_state: list[float]
    rest_input: list[float]
    observer: JsonObject  # its `Features`
    drive: JsonObject  # its `ActionMap`
    hold: int


def wiring_for(plant: Plant, rest: Rest | None, features: Features, action_map: ActionMap, hold: int) -> Wiring:
    shell = Network.model_construct(**frame(plant, rest), features=features, action_map=action_map, hold=hold)
    return cast(Wiring, shell.model_dump(mode="json", exclude_none=True, exclude={"layers", "kind"}))


class _Episode(NamedTuple):
    """An episode's memory: everything that the next step depends on."""

    process: Vector  # it begins with the plant's x
    step: Vector
    parts: Vector  # the memory of the controllers that the action corrects or blends
    tally: Vector  # the scorecard's memory
    judged: Vector  # 1 for each objective that counts from this start
    levels: Vector  # what each objective has paid so far: plain, and then shaped
    shift: Vector  # of this episode's rest point from the nominal one
    observed_tally: Vector


@dataclass(frozen=True)
class StepReward:
    """A reward for each step, `(x, next x, violated) -> terms`. The episode ends only past a limit."""

    terms: StepTerms


@dataclass(frozen=True)
class ObjectiveReward:
    """The satisfaction reward, shaped by `potentials(x)`. The episode ends with the scorecard's last step.

    With a `discount`, the shaping is the running cost that is worth the same to a learner with that discount. Its
    critics are smoother, but it no longer cancels from the undiscounted return.
    """

    potentials: Callable[[Vector], Vector]
    scalar: bool = True
    discount: float | None = None


@dataclass(frozen=True, eq=False)
class EnvModel:
    """A `Process`, with a policy's features and action map, and a reward.

    Attributes:
        boxes: Where episodes start, (boxes, 2, n_states + n_uncertain). Each box is equally likely.
        judged: Which objectives count on which box. One that does not count is paid in full.
        hold: The plant steps for which one action is held.
        corners: The share of draws, for each range, that land on one of its ends.
        rest_shift: From the uncertain parameters to how far the signals rest from the scorecard's values.
        input_error: Each episode draws a gain on its inputs, within this share of 1.
    """

    plant: Plant
    card: Scorecard
    boxes: np.ndarray
    features: Features
    reward: StepReward | ObjectiveReward
    action_map: ActionMap = field(default_factory=ActionMap)
    uncertain: tuple[str, ...] = ()
    judged: np.ndarray | None = None
    hold: int = 1
    corners: float = 0.0
    rest_shift: Traced | None = None
    disturbance: Disturbance = UNDISTURBED
    input_error: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "hold", count("hold", self.hold, 1, MAX_HOLD))
        for part in self.action_map.parts:
            part.require_fit(self.plant)

    def __getstate__(self) -> bytes:
        """Rewards are closures and plants may come from a script, which plain pickle cannot send to a worker."""
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    @property
    def rest(self) -> Rest:
        return Rest(*np.split(self.card.rest, [self.plant.n_states]))

    @property
    def n_actions(self) -> int:
        return self.action_map.n_actions(self.plant.n_inputs)

    @property
    def n_draws(self) -> int:
        """How many uniform numbers one start takes."""
        return int(self.boxes.shape[2]) + 1 + bool(self.input_error)

    @property
    def vector_valued(self) -> bool:
        return isinstance(self.reward, ObjectiveReward) and not self.reward.scalar

    @cached_property
    def digest(self) -> str:
        """Identifies all that the env computes: starts, physics, observation and reward."""
        return digest([self.begin.tape.digest(), self.advance.tape.digest()])

    @cached_property
    def wiring(self) -> Wiring:
        return wiring_for(self.plant, self.rest, self.features, self.action_map, self.hold)

    @cached_property
    def begin(self) -> Traced:
        """`(uniform numbers, state, 1 to start at that state) -> memory, obs`."""
        return trace(self._begin, self.n_draws, self.plant.n_states, 1)

    @cached_property
    def advance(self) -> Traced:
        """`(memory, action) -> memory, obs, reward, terminated`, and the entries of `info`."""
        return trace(self._advance, self._layout.size, self.n_actions)

    @cached_property
    def process(self) -> Process:
        return Process(self.plant, self.uncertain, self.disturbance, peaks=False, scaled=bool(self.input_error))

    @cached_property
    def _layout(self) -> Layout[_Episode]:
        paid = len(self.card.objectives) if isinstance(self.reward, ObjectiveReward) else 0
        return Layout(
            _Episode,
            process=self.process.layout.size,
            step=1,
            parts=sum(part.n_memory for part in self.action_map.parts),
            tally=self.card.n_memory,
            judged=paid,
            levels=2 * paid,
            shift=0 if self.rest_shift is None else self.rest_shift.n_out,
            observed_tally=0 if self.rest_shift is None else self.card.n_memory,
        )

    def _outputs(self, episode: _Episode) -> dict[str, Vector]:
        """A controller does not know the parameters, so it observes a tally about the nominal rest point."""
        tally = episode.tally if self.rest_shift is None else episode.observed_tally
        obs = self.features(self.process.measure(episode.process), episode.step[0], tally)
        return {"memory": self._layout.join(episode), "obs": obs}

    def _begin(self, uniforms: Vector, state: Vector, given: Vector) -> dict[str, Vector]:
        n, blank = self.plant.n_states, self._layout.split(np.zeros(self._layout.size))
        # A traced function cannot index, so a row of one 1 among 0s picks the box, and `given` picks the start.
        chosen = np.floor(uniforms[0] * len(self.boxes)) == np.arange(len(self.boxes))
        low, high = (chosen @ self.boxes[:, side] for side in (0, 1))
        # Each draw is stretched beyond its range and clipped, so that the share `corners` lands on the ends.
        shares = np.clip((uniforms[1:] - self.corners / 2) / (1 - self.corners), 0.0, 1.0)
        case, gain = low + (high - low) * shares[: len(low)], 1 + self.input_error * (2 * shares[-1] - 1)
        x, parameters = np.where(given[0], state, case[:n]), case[n:]
        judged = np.ones(len(blank.judged))
        if self.judged is not None:
            judged = np.where(given[0], 1.0, chosen @ self.judged)[: len(judged)]
        process = self.process.initial(np.concatenate([x, parameters]), self.rest.u, gain)
        episode = blank._replace(process=process, parts=initial_of(self.action_map.parts, x), judged=judged)
        if self.rest_shift is not None:
            episode = episode._replace(shift=self.rest_shift(parameters), observed_tally=self.card.open(x))
        return self._outputs(episode._replace(tally=self.card.open(self._shifted(episode, x))))

    def _shifted(self, episode: _Episode, signals: Vector) -> Vector:
        """x, or x and u, moved so that this episode's rest point lies on the nominal one."""
        return signals if self.rest_shift is None else signals - episode.shift[: len(signals)]

    def _advance(self, flat: Vector, action: Vector) -> dict[str, Value]:
        sample = trace(self._sample, len(flat), len(action))
        after = sample.named(flat, action)
        for _ in range(self.hold - 1):
            stopped = np.logical_or(after["violated"], self._over(self._layout.split(after["memory"])))
            following = sample.named(after["memory"], action)
            after = {name: np.where(stopped, value, following[name]) for name, value in after.items()}
        episode, violated = self._layout.split(after["memory"]), after["violated"]
        ended = np.logical_or(violated, self._over(episode))
        if isinstance(self.reward, StepReward):
            paid = self.reward.terms(self._x(self._layout.split(flat)), self._x(episode), violated)
        else:
            levels, paid = self._pay(self.reward, episode, ended, violated)
            episode = episode._replace(levels=levels)
        measures = np.where(violated, np.inf, self.card.measures(episode.tally, episode.step[0]))
        info = {"input": after["input"], "limit_violation": violated, "measures": measures}
        return {**self._outputs(episode), "terminated": ended, **paid, **info}

    def _x(self, episode: _Episode) -> Vector:
        return self.process.true_state(episode.process)

    def _over(self, episode: _Episode) -> Value:
        return isinstance(self.reward, ObjectiveReward) and episode.step[0] >= self.card.steps

    def _sample(self, flat: Vector, action: Vector) -> dict[str, Value]:
        """One plant step. Physics that gives NaN or overflows counts as exceeding a limit, and leaves x as it was."""
        before, card = self._layout.split(flat), self.card
        reading = self.process.measure(before.process)
        u, parts = self.action_map(self.plant.input_limits, action, reading, before.parts, self.features)
        process, sample = self.process.advance(before.process, u)
        x = np.where(np.sum(np.abs(sample.x)) < _OVERFLOW, sample.x, self._x(before))
        shifted_x, shifted_u = np.split(self._shifted(before, np.concatenate([x, u])), [self.plant.n_states])
        after = before._replace(
            process=self.process.with_state(process, x),
            step=before.step + 1,
            parts=parts,
            tally=card.update(before.tally, before.step[0], shifted_u, shifted_x),
        )
        if self.rest_shift is not None:
            after = after._replace(observed_tally=card.update(before.observed_tally, before.step[0], u, x))
        return {"memory": self._layout.join(after), "input": u, "violated": np.logical_not(self.plant.inside(sample.x))}

    def _pay(self, reward: ObjectiveReward, episode: _Episode, ended: Value, violated: Value) -> tuple[Vector, Terms]:
        """Exceeding a limit keeps the potential and costs 1 more, or a discounting learner would be paid to crash."""
        levels = earned(self.card, episode.tally, episode.step[0], ended, violated)
        levels = np.where(np.logical_or(episode.judged, violated), levels, 1.0)
        potentials = array(reward.potentials(self._shifted(episode, self._x(episode))))
        if reward.discount is None:
            shaping = np.where(violated, potentials - 1.0, np.where(ended, 0.0, potentials))
        else:
            # The shaping paid so far stays, and each step adds the running cost (1 - discount) potential.
            plain, shaped = np.split(episode.levels, 2)
            shaping = shaped - plain + np.where(ended, potentials - violated, (1 - reward.discount) * potentials)
        return payments(episode.levels, levels, shaping, reward.scalar)
