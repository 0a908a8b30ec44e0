"""An env as two traced functions. The single env, the vector envs and the compiled rollout all run these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np

from gym_lyapunov.controllers import Drive, Network, Observer, frame
from gym_lyapunov.controllers.base import initial_of
from gym_lyapunov.errors import count
from gym_lyapunov.files import digest
from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.rewards import Scorecard
from gym_lyapunov.rewards.satisfaction import earned, payments
from gym_lyapunov.symbolic import Traced, array, trace

MAX_HOLD = 200


@dataclass(frozen=True)
class StepReward:
    """A reward for each step, `(x, next x, violated) -> terms`. The episode ends only past a limit."""

    terms: Callable[[Any, Any, Any], dict[str, Any]]


@dataclass(frozen=True)
class ObjectiveReward:
    """The satisfaction reward, shaped by `potentials(x)`. The episode ends with the scorecard's last step.

    With a `discount`, the shaping is the running cost that is worth the same to a learner with that discount. Its
    critics are smoother, but it no longer cancels from the undiscounted return.
    """

    potentials: Callable[[Any], Any]
    scalar: bool = True
    discount: float | None = None


@dataclass(frozen=True, eq=False)
class EnvModel:
    """An episode's memory is the plant state, then everything else that the next step depends on.

    Attributes:
        boxes: Where episodes start, (boxes, 2, n_states + n_uncertain). Each box is equally likely.
        judged: Which objectives count on which box. One that does not count is paid in full.
        hold: The plant steps for which one action is held.
        corners: The share of draws, for each range, that land on one of its ends.
        rest_shift: From the uncertain parameters to how far the signals rest from the scorecard's values.
    """

    plant: Plant
    card: Scorecard
    boxes: np.ndarray
    observer: Observer
    reward: StepReward | ObjectiveReward
    drive: Drive = field(default_factory=Drive)
    uncertain: tuple[str, ...] = ()
    judged: np.ndarray | None = None
    hold: int = 1
    corners: float = 0.0
    rest_shift: Traced | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hold", count("hold", self.hold, 1, MAX_HOLD))
        for part in self.drive.parts:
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
        return self.drive.n_actions(self.plant.n_inputs)

    @property
    def n_draws(self) -> int:
        """How many uniform numbers one start takes."""
        return int(self.boxes.shape[2]) + 1

    @property
    def vector_valued(self) -> bool:
        return isinstance(self.reward, ObjectiveReward) and not self.reward.scalar

    @cached_property
    def digest(self) -> str:
        """Identifies all that the env computes: starts, physics, observation and reward."""
        return digest([self.begin.tape.digest(), self.advance.tape.digest()])

    @cached_property
    def wiring(self) -> dict[str, Any]:
        """All the fields but the layers of the `Network` that runs a policy trained here, as plain data."""
        shell = Network.model_construct(
            **frame(self.plant, self.rest), observer=self.observer, drive=self.drive, hold=self.hold
        )
        return shell.model_dump(mode="json", exclude_none=True, exclude={"layers", "kind"})

    @cached_property
    def begin(self) -> Traced:
        """`(uniform numbers, state, 1 to start at that state) -> memory, obs`."""
        return trace(self._begin, self.n_draws, self.plant.n_states, 1)

    @cached_property
    def advance(self) -> Traced:
        """`(memory, action) -> memory, obs, reward, terminated`, and the entries of `info`."""
        return trace(self._advance, sum(self._sizes.values()), self.n_actions)

    @cached_property
    def _sizes(self) -> dict[str, int]:
        k = len(self.card.objectives) if isinstance(self.reward, ObjectiveReward) else 0
        return {
            "x": self.plant.n_states,
            "constants": self.plant.sampled(self.uncertain).constants.n_out,
            "step": 1,
            "parts": sum(part.n_memory for part in self.drive.parts),
            "tally": 2 * len(self.card.objectives),
            "judged": k,
            "levels": 2 * k,
            "shift": 0 if self.rest_shift is None else self.rest_shift.n_out,
            "observed tally": 0 if self.rest_shift is None else 2 * len(self.card.objectives),
        }

    def _pack(self, memory: Mapping[str, Any]) -> dict[str, Any]:
        """A controller does not know the parameters, so it observes a tally about the nominal rest point."""
        tally = memory["tally"] if self.rest_shift is None else memory["observed tally"]
        obs = self.observer(memory["x"], memory["step"][0], tally)
        return {"memory": np.concatenate([memory[name] for name in self._sizes]), "obs": obs}

    def _begin(self, uniforms: Any, state: Any, given: Any) -> dict[str, Any]:
        n, k = self.plant.n_states, self._sizes["judged"]
        chosen = np.floor(uniforms[0] * len(self.boxes)) == np.arange(len(self.boxes))
        low, high = (chosen @ self.boxes[:, side] for side in (0, 1))
        case = low + (high - low) * np.clip((uniforms[1:] - self.corners / 2) / (1 - self.corners), 0.0, 1.0)
        x = np.where(given[0], state, case[:n])
        judged = np.ones(k) if self.judged is None else np.where(given[0], 1.0, chosen @ self.judged)[:k]
        memory = {
            "x": x,
            "constants": self.plant.sampled(self.uncertain).constants(case[n:]),
            "step": np.zeros(1),
            "parts": initial_of(self.drive.parts, x),
            "judged": judged,
            "levels": np.zeros(2 * k),
            "shift": np.zeros(0) if self.rest_shift is None else self.rest_shift(case[n:]),
            "observed tally": np.zeros(0) if self.rest_shift is None else self.card.open(x),
        }
        return self._pack({**memory, "tally": self.card.open(self._shifted(memory, x))})

    def _shifted(self, memory: Mapping[str, np.ndarray], signals: np.ndarray) -> np.ndarray:
        """x, or x and u, moved so that this episode's rest point lies on the nominal one."""
        return signals if self.rest_shift is None else signals - memory["shift"][: len(signals)]

    def _advance(self, flat: Any, action: Any) -> dict[str, Any]:
        before = self._unpack(flat)
        sample = trace(self._sample, len(flat), len(action))
        after = sample.named(flat, action)
        for _ in range(self.hold - 1):
            stopped = np.logical_or(after["violated"], self._over(self._unpack(after["memory"])))
            following = sample.named(after["memory"], action)
            after = {name: np.where(stopped, value, following[name]) for name, value in after.items()}
        memory, violated = self._unpack(after["memory"]), after["violated"]
        ended = np.logical_or(violated, self._over(memory))
        if isinstance(self.reward, StepReward):
            paid = self.reward.terms(before["x"], memory["x"], violated)
        else:
            memory["levels"], paid = self._pay(self.reward, memory, ended, violated)
        measures = np.where(violated, np.inf, self.card.measures(memory["tally"], memory["step"][0]))
        info = {"input": after["input"], "limit_violation": violated, "measures": measures}
        return {**self._pack(memory), "terminated": ended, **paid, **info}

    def _unpack(self, flat: Any) -> dict[str, Any]:
        return dict(zip(self._sizes, np.split(flat, np.cumsum(list(self._sizes.values()))), strict=False))

    def _over(self, memory: Mapping[str, Any]) -> Any:
        return isinstance(self.reward, ObjectiveReward) and memory["step"][0] >= self.card.steps

    def _sample(self, flat: Any, action: Any) -> dict[str, Any]:
        """One plant step. Physics that gives NaN or overflows counts as exceeding a limit, and leaves x as it was."""
        memory = self._unpack(flat)
        u, memory["parts"] = self.drive(self.plant.input_limits, action, memory["x"], memory["parts"])
        following = self.plant.sampled(self.uncertain).advance(memory["x"], u, memory["constants"])
        memory["x"] = np.where(np.sum(np.abs(following)) < 1e30, following, memory["x"])
        shifted_x, shifted_u = np.split(self._shifted(memory, np.concatenate([memory["x"], u])), [self.plant.n_states])
        memory["tally"] = self.card.update(memory["tally"], memory["step"][0], shifted_u, shifted_x)
        if self.rest_shift is not None:
            memory["observed tally"] = self.card.update(memory["observed tally"], memory["step"][0], u, memory["x"])
        memory["step"] = memory["step"] + 1
        return {"memory": self._pack(memory)["memory"], "input": u, "violated": ~self.plant.inside(following)}

    def _pay(self, reward: ObjectiveReward, memory: Mapping[str, Any], ended: Any, violated: Any) -> tuple[Any, Any]:
        """Exceeding a limit keeps the potential and costs 1 more, or a discounting learner would be paid to crash."""
        levels = earned(self.card, memory["tally"], memory["step"][0], ended, violated)
        levels = np.where(np.logical_or(memory["judged"], violated), levels, 1.0)
        potentials = array(reward.potentials(self._shifted(memory, memory["x"])))
        if reward.discount is None:
            shaping = np.where(violated, potentials - 1.0, np.where(ended, 0.0, potentials))
        else:
            plain, shaped = np.split(memory["levels"], 2)
            shaping = shaped - plain + np.where(ended, potentials - violated, (1 - reward.discount) * potentials)
        return payments(memory["levels"], levels, shaping, reward.scalar)
