"""An env as two traced functions. The single env, the vector envs and the compiled rollout all run these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cloudpickle
import numpy as np

from gym_lyapunov.arrays import stretched
from gym_lyapunov.controllers import ActionMap, ControllerInterface, Features, frame
from gym_lyapunov.controllers.parts import shared_interface
from gym_lyapunov.envs.reward_kinds import DenseReward, ObjectiveReward, StepReward
from gym_lyapunov.envs.stored_wiring import Wiring, wiring_for
from gym_lyapunov.errors import InputError, count
from gym_lyapunov.files import digest
from gym_lyapunov.loop import LoopSetup, Perturbation, Process
from gym_lyapunov.loop.cases import NO_SCENARIO, Case, ResolvedCase
from gym_lyapunov.loop.closed_loop import first_memory
from gym_lyapunov.loop.setup import UNPERTURBED
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.plants.output_limits import can_be_passed
from gym_lyapunov.rewards.dense import Transition, caution
from gym_lyapunov.rewards.lyapunov import PENALTY, Terms
from gym_lyapunov.rewards.satisfaction import earned, payments
from gym_lyapunov.symbolic import HUGE, TINY, Layout, Traced, Value, Vector, array, trace
from gym_lyapunov.tasks.case_set import CaseSet
from gym_lyapunov.trim import OperatingPoint

MAX_HOLD = 200  # plant steps for one action
_OVERFLOW = 1e30  # an observation of such a state would not fit float32


class _Reader(NamedTuple):
    """A part of the wiring that has memory, as a reader of the process."""

    measured: tuple[str, ...]
    nominal_targets: Mapping[str, float]
    follows_paths: bool
    part: ActionMap | Features

    def initial(self, reading: Vector) -> Vector:
        """Its memory at the start of a run."""
        return self.part.initial(reading)

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        """Its memory for a bumpless transfer from the input u."""
        return self.part.take_over(reading, u)


class Episode(NamedTuple):
    """An episode's memory: everything that the next step depends on.

    Attributes:
        process: The state of the `Process`, which begins with the plant's x.
        step: The number of plant steps so far, of shape (1,).
        parts: The action map's memory.
        tally: The scorecard's memory.
        judged: 1 for each objective that counts in this episode, and 0 for the others. Empty under a `StepReward`.
        levels: What each objective has paid so far, unshaped and then shaped. Empty under a `StepReward`.
        observed_tally: The scorecard's memory with errors taken from the nominal equilibrium, since a controller does
            not know the parameters. Empty where `tally` serves for the observation.
        filtered: The memory of the features' filters, if they have any.
        last_input: The input of the step before. Empty except under a `DenseReward`.
    """

    process: Vector
    step: Vector
    parts: Vector
    tally: Vector
    judged: Vector
    levels: Vector
    observed_tally: Vector
    filtered: Vector
    last_input: Vector


@dataclass(frozen=True, eq=False)
class EnvModel:
    """A `Process`, with a policy's features and action map, and a reward.

    Attributes:
        plant: The plant.
        card: The objectives, and the length of a run.
        boxes: The ranges from which episodes draw their cases, of shape (n_boxes, 2, the size of a case). Each box is
            equally likely.
        features: How a reading becomes an observation.
        reward: What each step pays, and when the episode ends.
        action_map: How an action becomes the plant's inputs. By default, it spans their limits.
        loop_setup: The sensors and the layout of a case. By default, every state is measured and a case is its start.
        judged: Which objectives count on which box, of shape (n_boxes, n_objectives). One that does not count has a
            satisfaction of 1. By default, all count.
        hold: The number of plant steps for which one action is held, up to `MAX_HOLD`.
        corners: The fraction of draws, for each range, that land on one of its ends.
        interface: The interface of the controller that the policy becomes, if it reads more than the state.
        state_scale: The size of each state. By default, the features' scale.
        perturbation: An input bias, noise or delay beyond those of the spec. By default there is none.
        input_error: Each episode draws a gain on each input, within this fraction of 1.
        delay_error: Each episode draws each dead time within this fraction of its nominal value.
        true_state: Whether the observation ends with what no controller knows: the true errors of the states, and then
            how far the inputs at the episode's equilibrium lie from the nominal ones. Both are scaled.
        case_set: The cases of a task, whose boxes are the first of `boxes`. A reset can then pick a scenario, and
            `info` has each step's `cost` and the last one's `score`.
    """

    plant: Plant
    card: Scorecard
    boxes: np.ndarray
    features: Features
    reward: StepReward | ObjectiveReward | DenseReward
    action_map: ActionMap = field(default_factory=ActionMap)
    loop_setup: LoopSetup | None = None
    judged: np.ndarray | None = None
    hold: int = 1
    corners: float = 0.0
    interface: ControllerInterface | None = None
    state_scale: np.ndarray | None = None
    perturbation: Perturbation = UNPERTURBED
    input_error: float = 0.0
    delay_error: float = 0.0
    true_state: bool = False
    case_set: CaseSet | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hold", count("hold", self.hold, 1, MAX_HOLD))
        for part in self.action_map.parts:
            part.require_fit(self.plant)
            part.require_storable()  # a model keeps it as data
            if len(part.states) != self.plant.n_states:
                raise InputError("a policy can only correct or blend controllers that were made for this very model")

    def __getstate__(self) -> bytes:
        """Rewards are closures and plants may come from a script, which plain pickle cannot send to a worker."""
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    @property
    def operating_point(self) -> OperatingPoint:
        """The nominal equilibrium."""
        return OperatingPoint(self.card.rest[: self.plant.n_states], self.card.rest[-self.plant.n_inputs :])

    @property
    def scale(self) -> np.ndarray:
        """The size of each state, in its own unit."""
        return self.features.scale if self.state_scale is None else self.state_scale

    @property
    def n_actions(self) -> int:
        """The number of entries in an action."""
        return self.action_map.n_actions(self.plant.n_inputs)

    @property
    def n_observations(self) -> int:
        """The number of entries in an observation."""
        return self.features.size + self.true_state * len(self.plant.signals)

    @property
    def action_at_rest(self) -> np.ndarray:
        """The action that holds the plant at its nominal equilibrium."""
        return self.action_map.at_rest(self.plant.input_limits, self.operating_point.u)

    @cached_property
    def n_draws(self) -> int:
        """How many uniform numbers one start takes, for its box, then its case, then its model errors."""
        return int(self.boxes.shape[2]) + 1 + len(self.largest_errors)

    @property
    def vector_valued(self) -> bool:
        """Whether the reward has an entry for each objective."""
        return not (isinstance(self.reward, StepReward) or self.reward.scalar)

    @cached_property
    def digest(self) -> str:
        """A hash of all that the env computes, which is its starts, physics, observation and reward."""
        return digest([self.begin.tape.digest(), self.advance.tape.digest()])

    @cached_property
    def wiring(self) -> Wiring:
        """What a policy of this env needs to become a controller."""
        return wiring_for(self._frame, self.features, self.action_map, self.hold)

    def draws(self, rng: np.random.Generator, corners: float, errors: np.ndarray) -> np.ndarray:
        """Draw rows of uniform numbers for `begin`, with more of them on the ends of their ranges.

        Args:
            rng: The source of the numbers.
            corners: The fraction of draws, for each range, that land on one of its ends.
            errors: The model errors of each start, as fractions from -1 to 1 of the `largest_errors`. Of shape
                (n_starts, len(largest_errors)).

        Returns:
            Numbers from 0 to 1, of shape (n_starts, n_draws).
        """
        uniforms = rng.random((len(errors), self.n_draws))
        uniforms[:, 1:] = stretched(uniforms[:, 1:], corners)
        noise = 1 + self.process.case_layout.places("noise")  # the first number picks the box
        uniforms[:, noise] = rng.random((len(errors), len(noise)))  # a noise seed is no harder at its ends
        uniforms[:, self.n_draws - errors.shape[1] :] = (errors + 1) / 2
        return uniforms

    @cached_property
    def begin(self) -> Traced:
        """The traced reset, `(uniform numbers, state, 1 to start at that state) -> memory, obs`."""
        return trace(self._begin, self.n_draws, self.plant.n_states, 1)

    @cached_property
    def begin_at(self) -> Traced:
        """The traced reset to a given case, `(case, errors, 1 for each objective that counts) -> memory, obs`."""

        def begin(case: Vector, errors: Vector, judged: Vector) -> dict[str, Vector]:
            return self._begin_at(self.process.case_layout.resolve(case), errors, judged)

        return trace(begin, self.boxes.shape[2], len(self.largest_errors), len(self.card.objectives))

    @cached_property
    def advance(self) -> Traced:
        """The traced step, `(memory, action) -> memory, obs, reward, terminated` and the entries of `info`."""
        return trace(self._advance, self.layout.size, self.n_actions)

    @cached_property
    def process(self) -> Process:
        """The plant with its actuators and sensors, and with any errors in their gains and dead times."""
        sensors = {} if self.loop_setup is None else self.loop_setup.sensors
        uncertain = () if self.loop_setup is None else self.loop_setup.case_layout.uncertain
        mismatch = Mismatch.relative(self.plant, sensors, self.delay_error, uncertain)
        has_errors = self.input_error or mismatch.dead_times
        return Process(
            self.plant, self.loop_setup, self.perturbation, peaks=False, mismatch=mismatch if has_errors else None
        )

    @cached_property
    def largest_errors(self) -> np.ndarray:
        """The largest errors, if any, of the inputs' gains as fractions, and then of the dead times in samples."""
        if (mismatch := self.process.mismatch) is None:
            return np.zeros(0)
        return np.concatenate([np.full(mismatch.n_inputs, self.input_error), mismatch.longest])

    @cached_property
    def layout(self) -> Layout[Episode]:
        """The positions of an `Episode`'s parts in the flat memory."""
        n_paid = 0 if isinstance(self.reward, StepReward) else len(self.card.objectives)
        return Layout(
            Episode,
            process=self.process.layout.size,
            step=1,
            parts=self.action_map.n_memory,
            tally=self.card.n_memory,
            judged=n_paid,
            levels=2 * n_paid,
            observed_tally=self.card.n_memory if self._observes_another_tally else 0,
            filtered=self.features.n_memory,
            last_input=self.plant.n_inputs if isinstance(self.reward, DenseReward) else 0,
        )

    @cached_property
    def _frame(self) -> ControllerInterface:
        own = self.interface or frame(self.plant, self.operating_point)
        if not self.action_map.parts:
            return own
        shared = shared_interface(self.action_map.parts)
        return own.model_copy(update={name: shared[name] for name in ("sensors", "feedforward", "first_targets")})

    @cached_property
    def _parts(self) -> _Reader:
        return _Reader(self._frame.measured, self._frame.nominal_targets, self._frame.follows_paths, self.action_map)

    @property
    def _observes_another_tally(self) -> bool:
        """A controller knows neither its equilibrium's shift, nor the level to which its input was rounded."""
        case_layout = self.process.case_layout
        shifts = case_layout.shifts and case_layout.equilibria is not None
        return (shifts or self.plant.resolution is not None) and self.features.sees is None

    def goal(self, memory: np.ndarray) -> np.ndarray:
        """Find the equilibrium that an episode should now reach, given its parameters and set-points.

        Args:
            memory: The episode's flat memory.

        Returns:
            The state at that equilibrium, of shape (n_states,).
        """
        shift = self.process.shift(self.layout.split(memory).process)
        if shift is None:
            return self.operating_point.x
        return np.asarray(self.operating_point.x + shift[: self.plant.n_states], dtype=np.float64)

    def observation(self, episode: Episode) -> Vector:
        """Compute what the policy sees.

        Args:
            episode: The episode's memory.

        Returns:
            The observation, of shape (n_observations,).
        """
        tally = episode.observed_tally if self._observes_another_tally else episode.tally
        scaled = self.action_map.seen(self.features, self._reading(episode), episode.parts)
        observation = self.features(scaled, episode.step[0], tally, episode.filtered)
        if not self.true_state:
            return observation
        point = self.operating_point
        errors = (self.states_and_outputs(episode)[: len(point.x)] - point.x) / self.scale
        shift = self.process.shift(episode.process)
        input_shift = np.zeros(len(point.u)) if shift is None else shift[-len(point.u) :]
        truth = array([*errors, *(2 * input_shift / np.ptp(self.plant.input_limits, axis=0))])
        bound = self.features.bound
        return array([*observation, *(truth if bound is None else np.clip(truth, -bound, bound))])

    def _outputs(self, episode: Episode) -> dict[str, Vector]:
        return {"memory": self.layout.join(episode), "obs": self.observation(episode)}

    def _reading(self, episode: Episode) -> Vector:
        return self.process.reading(episode.process, self._parts)

    def _begin(self, uniforms: Vector, state: Vector, given: Vector) -> dict[str, Vector]:
        # A traced function cannot index, so a row of one 1 among 0s picks the box, and `given` picks the start.
        chosen = np.floor(uniforms[0] * len(self.boxes)) == np.arange(len(self.boxes))
        low = chosen @ self.boxes[:, 0]
        high = chosen @ self.boxes[:, 1]
        drawn, errors = self._drawn(uniforms, low, high)
        case = self._unless_given(self.process.case_layout.split(drawn), state, given[0])
        judged = np.ones(len(self.card.objectives))
        if self.judged is not None:
            judged = np.where(given[0], 1.0, chosen @ self.judged)
        resolved = self.process.case_layout.resolve(case)._replace(off=np.zeros(1))  # no box is a power-on
        return self._begin_at(resolved, errors, judged)

    def _drawn(self, uniforms: Vector, low: Vector, high: Vector) -> tuple[Vector, Vector]:
        """The case between `low` and `high`, and the model errors, that a start's uniform numbers stand for."""
        case_draws, error_draws = np.split(stretched(uniforms[1:], self.corners), [len(low)])
        errors = self.largest_errors * (2 * error_draws - 1)
        if self.plant.method == "discrete":  # its dead times are whole samples
            errors[self.plant.n_inputs :] = np.floor(errors[self.plant.n_inputs :] + 0.5)
        return low + (high - low) * case_draws, errors

    def begin_within(self, uniforms: np.ndarray, boxes: np.ndarray, judged: np.ndarray) -> dict[str, np.ndarray]:
        """Begin episodes as `begin` does, but within other boxes of cases.

        Args:
            uniforms: Of shape (n_starts, n_draws).
            boxes: Of shape (n_boxes, 2, the size of a case). Each is equally likely.
            judged: Which objectives count on which box, of shape (n_boxes, n_objectives).

        Returns:
            The `memory` and the `obs`, with a row for each start.
        """
        chosen = (uniforms[:, 0] * len(boxes)).astype(int)
        cases, errors = zip(
            *(self._drawn(row, *box) for row, box in zip(uniforms, boxes[chosen], strict=True)), strict=True
        )
        return self.begin_at.named(np.array(cases), np.array(errors), judged[chosen].astype(np.float64))

    def _begin_at(self, resolved: ResolvedCase, errors: Vector, judged: Vector) -> dict[str, Vector]:
        process = self.process
        blank = self.layout.split(np.zeros(self.layout.size))
        beginning = process.begin(resolved, self.operating_point.u, errors)
        parts = first_memory(process, beginning, self._parts)
        episode = blank._replace(process=beginning.state, parts=parts, judged=judged[: len(blank.judged)])
        if self.features.n_memory:
            filtered = first_memory(process, beginning, self._parts._replace(part=self.features))
            episode = episode._replace(filtered=filtered)
        episode = episode._replace(last_input=beginning.u[: len(blank.last_input)])
        if self._observes_another_tally:
            episode = episode._replace(observed_tally=self.card.open(self._x(episode)))
        signals, earlier_input = process.about_nominal_equilibrium(beginning.state, beginning.u)
        tally = self.card.open(signals, earlier_input, process.context(beginning.state))
        return self._outputs(episode._replace(tally=tally))

    def _unless_given(self, drawn: Case, state: Vector, given: Value) -> Vector:
        """The drawn case or, if a start is `given`, that state with nominal set-points and no scenario."""
        case_layout = self.process.case_layout
        case = drawn._replace(x=np.where(given, state, drawn.x))
        if case_layout.scenarios:
            nominal = case_layout.nominal_targets
            case = case._replace(
                targets=np.where(given, nominal, case.targets),
                origins=np.where(given, nominal[: len(case.origins)], case.origins),
                scenario=np.where(given, NO_SCENARIO, case.scenario),
            )
        return case_layout.join(case)

    def states_and_outputs(self, episode: Episode) -> Vector:
        """Read the true states and outputs, moved so that the episode's equilibrium lies on the nominal one.

        Args:
            episode: The episode's memory.

        Returns:
            The states and then the outputs, in their own units.
        """
        return self.process.about_nominal_equilibrium(episode.process, self.operating_point.u)[0]

    def since_the_event(self, episode: Episode) -> Value:
        """Count the plant steps since the scenario's event.

        Args:
            episode: The episode's memory.

        Returns:
            That number, which is negative before the event.
        """
        event = self.process.event(episode.process)
        return episode.step[0] if event is None else episode.step[0] - event

    def _advance(self, flat: Vector, action: Vector) -> dict[str, Value]:
        """One env step, which is `hold` plant steps, or fewer if the episode ends among them."""
        sample = trace(self.sample, len(flat), len(action))
        after = sample.named(flat, action)
        for _ in range(self.hold - 1):
            stopped = np.logical_or(after["violated"], self._over(self.layout.split(after["memory"])))
            following = sample.named(after["memory"], action)
            if "payments" in following:
                following["payments"] = following["payments"] + after["payments"]
            after = {name: np.where(stopped, value, following[name]) for name, value in after.items()}
        episode = self.layout.split(after["memory"])
        violated = after["violated"]
        ended = np.logical_or(violated, self._over(episode))
        terminated = violated if isinstance(self.reward, DenseReward) else ended
        if isinstance(self.reward, StepReward):
            states = self.states_and_outputs if self.process.case_layout.scenarios else self._x
            x = states(self.layout.split(flat))[: self.plant.n_states]
            x_next = states(episode)[: self.plant.n_states]
            paid = self.reward.terms(x, x_next, violated)
        elif isinstance(self.reward, DenseReward):
            unshaped = self._earned(episode, ended, violated)
            levels, paid = payments(episode.levels, unshaped, np.zeros(len(unshaped)), self.reward.scalar)
            episode = episode._replace(levels=levels)
            each = np.where(violated, PENALTY, after["payments"] / self.hold)
            paid |= {"reward": np.sum(each) / len(each) if self.reward.scalar else each, "vector_reward": each}
        else:
            levels, paid = self._pay(self.reward, episode, ended, violated)
            episode = episode._replace(levels=levels)
        measures = np.where(violated, np.inf, self.card.measures(episode.tally, self.since_the_event(episode)))
        info = {"input": after["input"], "limit_violation": violated, "measures": measures}
        if self.process.loop_setup.outputs:
            info["outputs"] = self.process.states_and_outputs(episode.process)[self.plant.n_states :]
        return {**self._outputs(episode), "terminated": terminated, **paid, **info}

    def _x(self, episode: Episode) -> Vector:
        return self.process.true_state(episode.process)

    def _over(self, episode: Episode) -> Value:
        return not isinstance(self.reward, StepReward) and episode.step[0] >= self.card.steps

    def sample(self, flat: Vector, action: Vector) -> dict[str, Value]:
        """Take one plant step. Physics that gives NaN or overflows counts as exceeding a limit, and leaves x alone.

        Args:
            flat: The episode's flat memory.
            action: Of shape (n_actions,).

        Returns:
            The next `memory`, the commanded `input`, whether a limit was `violated`, and any dense `payments`.
        """
        before = self.layout.split(flat)
        card = self.card
        reading = self._reading(before)
        u, parts = self.action_map(self.plant.input_limits, action, reading, before.parts, self.features)
        process, sample = self.process.advance(before.process, u)
        x = np.where(np.sum(np.abs(sample.x)) < _OVERFLOW, sample.x, self._x(before))
        process = self.process.with_state(process, x)
        shifted_signals, shifted_u = self.process.about_nominal_equilibrium(process, sample.u, before.process)
        context = self.process.context(process, before.process)
        tally = card.update(before.tally, before.step[0], shifted_u, shifted_signals, context)
        after = before._replace(process=process, step=before.step + 1, parts=parts, tally=tally)
        after = after._replace(filtered=self.features.updated(reading, u, before.filtered))
        if self._observes_another_tally:
            after = after._replace(observed_tally=card.update(before.observed_tally, before.step[0], u, x))
        inside = self.process.keeps_limits(sample) if self.plant.limits else self.plant.inside(sample.x)
        dense = {}
        if isinstance(self.reward, DenseReward):
            errors = card.in_tolerances(
                before.tally, before.step[0], shifted_u, shifted_signals, context, self.reward.scales
            )
            nominal = card.rest[: len(shifted_signals)]
            banded = np.array([each.band is not None for each in card.objectives.values()])
            transition = Transition(
                errors, banded, self.states_and_outputs(before) - nominal, shifted_signals - nominal
            )
            moves = 2 * (u - before.last_input) / np.ptp(self.plant.input_limits, axis=0)
            dense["payments"] = self.reward.payments(transition) * caution(moves, self._nearness(after))
            after = after._replace(last_input=u)
        return {"memory": self.layout.join(after), "input": sample.u, "violated": np.logical_not(inside), **dense}

    def _nearness(self, episode: Episode) -> Vector:
        """For each limit, how much of the way to it from the episode's equilibrium its signal has gone."""
        plant = self.plant
        places = [self.card.signals.index(name) for name in plant.limited_signals]
        errors = self.states_and_outputs(episode)[places] - self.card.rest[places]
        equilibrium = self.process.limited_signals(episode.process) - errors
        counted = can_be_passed(plant) & (np.abs(plant.signal_limits) < HUGE)
        fractions = []
        for side, place in np.argwhere(counted):
            outward = 2 * side - 1
            room = outward * (plant.signal_limits[side, place] - equilibrium[place])
            fractions.append(outward * errors[place] / np.maximum(room, TINY))
        return array(fractions)

    def _earned(self, episode: Episode, ended: Value, violated: Value) -> Vector:
        """Each objective's unshaped level. One that does not count in this episode has 1, except past a limit."""
        levels = earned(self.card, episode.tally, self.since_the_event(episode), ended, violated)
        return np.where(np.logical_or(episode.judged, violated), levels, 1.0)

    def _pay(self, reward: ObjectiveReward, episode: Episode, ended: Value, violated: Value) -> tuple[Vector, Terms]:
        """The new levels, and the step's reward with its terms.

        Exceeding a limit keeps the potential and costs 1 more, or a discounting learner would be paid to crash.
        """
        levels = self._earned(episode, ended, violated)
        potentials = array(reward.potentials(self.states_and_outputs(episode), self.process.context(episode.process)))
        if reward.discount is None:
            shaping = np.where(violated, potentials - 1.0, np.where(ended, 0.0, potentials))
        else:
            # The shaping paid so far stays, and each step adds the running cost (1 - discount) potential.
            unshaped, shaped = np.split(episode.levels, 2)
            shaping = shaped - unshaped + np.where(ended, potentials - violated, (1 - reward.discount) * potentials)
        return payments(episode.levels, levels, shaping, reward.scalar)
