"""The papers' rewards as wrappers for any Gymnasium env. Each replaces the env's own reward.

`state` is a function from an observation to the state, measured from the point to regulate to; the default is the
observation itself. The env's own reward moves to `info["env_reward"]`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError, NonFiniteError, finite_array, flag, located, number, positive
from gym_lyapunov.fuzzy import Mamdani, RuleTable
from gym_lyapunov.objectives import Objective, Scorecard
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards import lyapunov as paper
from gym_lyapunov.rewards.lyapunov import Terms
from gym_lyapunov.rewards.satisfaction import band_potentials, earned, payments
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.scalars import is_symbolic

StateFunction = Callable[[Any], Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]
_PROGRESS = "progress"
_PAPER_STATES = 2  # the pole's angle and its rate


def _state_of(function: StateFunction | None, observation: Any) -> np.ndarray:
    given = observation if function is None else function(copy(observation))  # it may work in place
    if is_symbolic(given):
        return array(given).reshape(-1)
    state = np.array(given, dtype=np.float64).reshape(-1)
    if not np.isfinite(state).all():
        raise NonFiniteError(f"the state is not finite: {state.tolist()}")
    return state


class Ending(NamedTuple):
    """How a step of the wrapped env ended.

    Attributes:
        terminated: Whether it terminated the episode.
        truncated: Whether it truncated the episode.
        violated: Whether it exceeded a limit.
    """

    terminated: Value
    truncated: Value
    violated: Value


class RewardWrapper(gym.Wrapper[Any, Any, Any, Any], ABC):
    """A wrapper whose work is stated as functions of its memory. They take symbols too, so a kernel can run them.

    Attributes:
        functions: Those that the user gave it.
    """

    functions: tuple[object, ...] = ()

    @property
    @abstractmethod
    def memory(self) -> np.ndarray:
        """All that it keeps from one step to the next, as a vector."""

    @abstractmethod
    def remember(self, memory: np.ndarray) -> None:
        """Replace its memory.

        Args:
            memory: The new one.
        """

    @abstractmethod
    def first_memory(self, observation: Vector) -> Vector:
        """Compute the memory at the start of an episode.

        Args:
            observation: The wrapped env's first.

        Returns:
            The memory.
        """

    @abstractmethod
    def transition(self, memory: Vector, observation: Vector, ending: Ending) -> tuple[Vector, Value, Terms]:
        """Compute what a step of the wrapped env leads to.

        Args:
            memory: That before the step.
            observation: The wrapped env's, after it.
            ending: How it ended.

        Returns:
            The next memory, whether the episode is terminated, and the `reward` with its terms.
        """

    def progress(self, memory: Vector) -> Vector:
        """Compute what it adds to the observation.

        Args:
            memory: Its memory.

        Returns:
            The further entries. By default there are none.
        """
        return np.zeros(0)


def _inference(system: object) -> StateFunction:
    """The function that evaluates a fuzzy system. One from scikit-fuzzy is converted to a `Mamdani`."""
    if hasattr(system, "antecedents"):
        return Mamdani(system)
    if not callable(system):
        raise InputError("the fuzzy system must be a RuleTable, a Mamdani or a scikit-fuzzy ControlSystem")
    rules: StateFunction = system
    return rules


class PaperReward(RewardWrapper):
    """The base of the wrappers that replace an env's reward with one of Chen, Lam, Shi and Xiao (2020).

    A step exceeds a limit when `info["limit_violation"]` says so or, without that key, when it terminates.

    Args:
        env: The env to wrap.
        reward: The reward of a step, from the states before and after it.
        state: The function from an observation to the state, or None for the observation itself.
        penalise: Whether the reward's penalty replaces it on a step that exceeds a limit.

    Raises:
        InputError: If `state` is None, and the observation is no Box of the size that the reward takes.
    """

    def __init__(self, env: gym.Env[Any, Any], reward: LyapunovFuzzy, state: StateFunction | None, penalise: bool):
        super().__init__(env)
        self._reward = reward
        self._state_function = state
        self._penalise = penalise
        self._last_state = np.zeros(0)
        if state is None:  # otherwise the size of the state shows only at the first reset
            if not isinstance(space := env.observation_space, gym.spaces.Box):
                raise InputError(f"a {type(space).__name__} observation is no state. Give a function as `state`.")
            try:
                origin = np.zeros(int(np.prod(space.shape)))
                reward(origin, origin, False)
            except InputError as error:
                remedy = "Give a function as `state` that picks from it, or a P, `system` or `spans` of its size."
                raise InputError(f"{str(error).rstrip('.')}. {remedy}") from None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and keep the initial state for the first step's reward."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._last_state = self.first_memory(observation)
        self._reward(self._last_state, self._last_state, False)  # a state of the wrong size fails before any step
        return observation, info

    def step(self, action: Any) -> Step:
        """Step the env and replace its reward. `info` gains `env_reward` and the new reward's terms."""
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        ending = Ending(terminated, truncated, info.get("limit_violation", terminated))
        state, _, raw_terms = self.transition(self._last_state, observation, ending)
        terms = {name: np.asarray(value).item() for name, value in raw_terms.items()}
        self._last_state = state
        if not np.isfinite(list(terms.values())).all():
            raise NonFiniteError(f"the reward is not finite at the state {state.tolist()}: {terms}")
        reward = terms.pop("reward")
        return observation, reward, terminated, truncated, {**info, "env_reward": env_reward, **terms}

    @property
    def memory(self) -> np.ndarray:
        """The state after the last step."""
        return self._last_state

    def remember(self, memory: np.ndarray) -> None:
        """Replace the state after the last step."""
        self._last_state = memory

    def first_memory(self, observation: Vector) -> Vector:
        """The initial state."""
        return _state_of(self._state_function, observation)

    def transition(self, memory: Vector, observation: Vector, ending: Ending) -> tuple[Vector, Value, Terms]:
        """The new state, the env's own termination, and the reward of the move between the two states."""
        state = _state_of(self._state_function, observation)
        return state, ending.terminated, self._reward(memory, state, ending.violated if self._penalise else False)


class LyapunovReward(PaperReward, gym.utils.RecordConstructorArgs):
    """A wrapper that rewards the decrease of a Lyapunov function V.

    The reward is `weight` times R_L, which is 5 where V is within `tolerance`, 1 where V fell, and otherwise 0.

    Args:
        env: The env to wrap. Its own reward moves to `info["env_reward"]`.
        P: A symmetric positive definite matrix of shape (n_states, n_states), for `V = x' P x`.
        V: A function of the state, in place of `P`.
        state: The function from an observation to the state, measured from the equilibrium. By default it is the
            observation itself.
        weight: The factor on R_L, at least 0.
        tolerance: The value of V up to which the state counts as being at the equilibrium.
        penalty: If given, it replaces the reward on a step that exceeds a limit: one with `info["limit_violation"]` or,
            without that key, one that terminates.

    Raises:
        InputError: Unless exactly one of `P` and `V` is given, or if `P` is not positive definite.

    Example:
        >>> import gymnasium as gym
        >>> from gym_lyapunov import LyapunovReward
        >>> env = LyapunovReward(gym.make("CartPole-v1"), P=[[1, 0], [0, 1]], state=lambda observation: observation[2:])
        >>> _ = env.reset(seed=0)
        >>> _, reward, _, _, info = env.step(1)
        >>> reward, info["lyapunov_falls"], info["env_reward"]
        (0.0, False, 1.0)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        P: ArrayLike | None = None,
        V: StateFunction | None = None,
        state: StateFunction | None = None,
        weight: float = 1.0,
        tolerance: float = paper.TOLERANCE,
        penalty: float | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, P=P, V=V, state=state, weight=weight, tolerance=tolerance, penalty=penalty
        )
        reward = LyapunovFuzzy(lyapunov_function(P, V), None, weight, 0.0, tolerance, penalty or 0.0)
        super().__init__(env, reward, state, penalty is not None)
        self.functions = (state, V)


class FuzzyReward(PaperReward, gym.utils.RecordConstructorArgs):
    """A wrapper whose reward is the output of a fuzzy system at the new state.

    Args:
        env: The env to wrap. Its own reward moves to `info["env_reward"]`.
        system: A `RuleTable`, a `Mamdani` or a scikit-fuzzy `ControlSystem`. The default is the paper's table, on the
            pole's angle in rad and its rate in rad/s.
        state: The function from an observation to the system's inputs. By default they are the observation itself.
        weight: The factor on the system's output, at least 0.
        penalty: If given, it replaces the reward on a step that exceeds a limit: one with `info["limit_violation"]` or,
            without that key, one that terminates.

    Example:
        >>> import gymnasium as gym
        >>> from gym_lyapunov import FuzzyReward
        >>> env = FuzzyReward(gym.make("CartPole-v1"), state=lambda observation: observation[2:])
        >>> _ = env.reset(seed=0)
        >>> round(env.step(1)[1], 1)
        2.5
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        system: object = None,
        state: StateFunction | None = None,
        weight: float = 1.0,
        penalty: float | None = None,
    ) -> None:
        rules = cartpole_rules() if system is None else _inference(system)
        gym.utils.RecordConstructorArgs.__init__(
            self, system=system, state=state, weight=weight, penalty=penalty, _disable_deepcopy=True
        )
        reward = LyapunovFuzzy(None, rules, 0.0, weight, penalty=penalty or 0.0)
        super().__init__(env, reward, state, penalty is not None)
        self.functions = (state, _plain_function(system))


class LyapunovFuzzyReward(PaperReward, gym.utils.RecordConstructorArgs):
    """A wrapper whose reward is the weighted sum of a Lyapunov reward and a fuzzy reward.

    This is eq. 6 of Chen, Lam, Shi and Xiao (2020), by default with their table, weights and penalty.

    Args:
        env: The env to wrap. Its own reward moves to `info["env_reward"]`.
        P: A symmetric positive definite matrix of shape (n_states, n_states), for `V = x' P x`.
        V: A function of the state, in place of `P`.
        system: A `RuleTable`, a `Mamdani` or a scikit-fuzzy `ControlSystem`. For two states the default is the paper's
            table, on the pole's angle in rad and its rate in rad/s. For a `P` of any other size, or with `spans`, it is
            the mean of that table over each state and its change in a step.
        state: The function from an observation to the state, measured from the equilibrium. By default it is the
            observation itself.
        lyapunov_weight: The factor on R_L, which is 5 where V is within `tolerance`, 1 where V fell, and otherwise 0.
        fuzzy_weight: The factor on the fuzzy system's output.
        tolerance: The value of V up to which the state counts as being at the equilibrium.
        penalty: Replaces the reward on a step that exceeds a limit: one with `info["limit_violation"]` or, without that
            key, one that terminates. Pass None for an env in which terminating is a success.
        spans: How far either way the fuzzy sets of each state reach. By default, as far as the level set `x' P x = 1`.
        crossing_steps: The sets of each state's change reach the speed that crosses its span in this many steps.

    Raises:
        InputError: Unless exactly one of `P` and `V` is given, or if `P` is not positive definite.

    Example:
        >>> import gymnasium as gym
        >>> from gym_lyapunov import LyapunovFuzzyReward
        >>> env = LyapunovFuzzyReward(
        ...     gym.make("CartPole-v1"), P=[[1, 0], [0, 1]], state=lambda observation: observation[2:]
        ... )
        >>> _ = env.reset(seed=0)
        >>> _, reward, _, _, info = env.step(1)
        >>> round(reward, 1), info["reward_lyapunov"], round(info["reward_fuzzy"], 1)
        (0.9, 0.0, 2.5)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        P: ArrayLike | None = None,
        V: StateFunction | None = None,
        system: object = None,
        state: StateFunction | None = None,
        lyapunov_weight: float = paper.LYAPUNOV_WEIGHT,
        fuzzy_weight: float = paper.FUZZY_WEIGHT,
        tolerance: float = paper.TOLERANCE,
        penalty: float | None = paper.PENALTY,
        spans: ArrayLike | None = None,
        crossing_steps: float = 10.0,
    ) -> None:
        weights = {"lyapunov_weight": lyapunov_weight, "fuzzy_weight": fuzzy_weight, "tolerance": tolerance}
        value = lyapunov_function(P, V)
        rules = cartpole_rules() if system is None else _inference(system)
        reach = _reach(P, spans, positive("crossing_steps", crossing_steps)) if system is None else None
        if system is not None and spans is not None:
            raise InputError("give either a fuzzy system, or the spans of the default one")
        gym.utils.RecordConstructorArgs.__init__(
            self,
            P=P,
            V=V,
            system=system,
            state=state,
            penalty=penalty,
            spans=spans,
            crossing_steps=crossing_steps,
            _disable_deepcopy=True,
            **weights,
        )
        reward = LyapunovFuzzy(value, rules, penalty=penalty or 0.0, spans=reach, **weights)
        super().__init__(env, reward, state, penalty is not None)
        self.functions = (state, V, _plain_function(system))


def _plain_function(system: object) -> object:
    """A fuzzy system that the user wrote as a function, or None for one that is data."""
    return None if isinstance(system, RuleTable | Mamdani) or hasattr(system, "antecedents") else system


def _reach(P: ArrayLike | None, spans: ArrayLike | None, crossing_steps: float) -> np.ndarray | None:
    """The spans of the fuzzy sets of each state and of its change, or None where the paper's own table serves."""
    if spans is None:
        if P is None or len(np.asarray(P)) == _PAPER_STATES:
            return None
        spans = np.sqrt(np.diag(np.linalg.inv(np.asarray(P, dtype=np.float64))))
    checked = finite_array("spans", spans, (np.size(np.array(spans, dtype=object)),))
    if (checked <= 0).any():
        raise InputError(f"spans must be positive, not {checked.tolist()}")
    return np.array([checked, checked / crossing_steps])


def _with_progress(space: gym.Space[object], size: int) -> gym.spaces.Box | gym.spaces.Dict:
    """The observation space with `size` more entries in [0, 1]."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict({**space.spaces, _PROGRESS: gym.spaces.Box(0.0, 1.0, (size,), np.float32)})
    assert isinstance(space, gym.spaces.Box)
    low = np.r_[space.low, np.zeros(size)]
    high = np.r_[space.high, np.ones(size)]
    return gym.spaces.Box(low.astype(np.float32), high.astype(np.float32))


class SatisfactionReward(RewardWrapper, gym.utils.RecordConstructorArgs):
    """A wrapper whose undiscounted return is the satisfaction of a settling time.

    Each band is one objective, and the scalar return is the lowest of their satisfactions. The episode is terminated at
    the horizon, and an earlier end scores 0. The observation gains t / horizon and each satisfaction that can still be
    reached, under "progress" if it is a Dict.

    Args:
        env: The env to wrap, with a flat Box or a Dict observation. Its own reward moves to `info["env_reward"]`.
        bands: The half-width of the settling band about 0, by the index of the state's entry; or a list of one for each
            entry.
        t_min: The settling time in seconds up to which the satisfaction is 1.
        t_max: The settling time in seconds from which it is 0.
        dt: The seconds per step. The default is the env's own `dt`.
        horizon: The length of an episode in seconds. The default is the env's time limit, or else `t_max`.
        state: The function from an observation to the state, measured from the equilibrium. By default it is the
            observation itself. A Dict observation needs one.
        shaping: The weight of a potential that makes the reward dense. It does not change the return.
        vector: Whether the reward is an array with an entry for each band, as in MO-Gymnasium.

    Raises:
        InputError: If the observation is of another kind, `dt` is unknown, or the env stops before the horizon.

    Example:
        >>> import gymnasium as gym
        >>> from gym_lyapunov import SatisfactionReward
        >>> env = SatisfactionReward(gym.make("Pendulum-v1"), bands={1: 0.1, 2: 0.5}, t_min=2, t_max=8)
        >>> observation, _ = env.reset(seed=0)
        >>> observation[3:].tolist()  # t / horizon, and both satisfactions that can still be reached
        [0.0, 1.0, 1.0]
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        bands: Mapping[int, float] | Sequence[float],
        t_min: float,
        t_max: float,
        dt: float | None = None,
        horizon: float | None = None,
        state: StateFunction | None = None,
        shaping: float = 1.0,
        vector: bool = False,
    ) -> None:
        settings: dict[str, Any] = {"dt": dt, "horizon": horizon, "state": state, "shaping": shaping, "vector": vector}
        gym.utils.RecordConstructorArgs.__init__(self, bands=bands, t_min=t_min, t_max=t_max, **settings)
        super().__init__(env)
        space = env.observation_space
        is_flat = isinstance(space, gym.spaces.Box) and len(space.shape) == 1
        is_usable_dict = isinstance(space, gym.spaces.Dict) and state is not None and _PROGRESS not in space.spaces
        if not (is_flat or is_usable_dict):
            raise InputError(
                f"SatisfactionReward needs a flat Box observation, or a Dict without {_PROGRESS!r} and a function as "
                "`state`. Add FlattenObservation first."
            )
        if not len(bands):
            raise InputError("give at least one band")
        dt = positive("dt, the seconds per step,", getattr(env.unwrapped, "dt", None) if dt is None else dt)
        step_limit = env.spec.max_episode_steps if env.spec else None
        if horizon is None:
            horizon = step_limit * dt if step_limit else t_max
        else:
            horizon = number("horizon", horizon, dt)
        if step_limit and round(horizon / dt) > step_limit:
            raise InputError(f"the env stops after {step_limit * dt:g} s, before the horizon. Raise max_episode_steps.")
        self._bands = dict(bands) if isinstance(bands, Mapping) else dict(enumerate(bands))
        with located(""):
            goals = {
                str(index): Objective(settle=str(index), band=band, good=t_min, bad=t_max)
                for index, band in self._bands.items()
            }
            origin = np.zeros(len(goals))
            steps = round(horizon / dt)
            self._card = Scorecard(objectives=goals, states=tuple(goals), rest=origin, dt=dt, steps=steps)
        self._state_function = state
        self.functions = (state,)
        self._shaping = number("shaping", shaping, 0)
        self._vector = flag("vector", vector)
        self.observation_space = _with_progress(space, len(goals) + 1)
        if vector:  # MO-Gymnasium looks for these on the unwrapped env
            reward_space = gym.spaces.Box(-np.inf, np.inf, (len(goals),), np.float32)
            vars(env.unwrapped).update(reward_space=reward_space, reward_dim=len(goals))
        self._steps = 0
        self._tally = np.zeros(0)
        self._levels = np.zeros(0)

    def _errors(self, observation: Any) -> np.ndarray:
        state = _state_of(self._state_function, observation)
        if max(self._bands) >= len(state):
            raise InputError(f"bands names entry {max(self._bands)}, but the state has {len(state)} entries")
        return state[list(self._bands)]

    def _extend(self, observation: Any) -> np.ndarray | dict[str, np.ndarray]:
        progress = self.progress(self.memory)
        if isinstance(observation, Mapping):
            return {**observation, _PROGRESS: np.array(progress, dtype=np.float32)}
        return np.concatenate([observation, progress], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the env and the objectives' measures, and add the progress to the observation."""
        observation, info = self.env.reset(seed=seed, options=options)
        self.remember(self.first_memory(observation))
        return self._extend(observation), info

    def step(self, action: Any) -> Step:
        """Step the env and reward the change in satisfaction. Every end is a termination, never a truncation."""
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        memory, ended, paid = self.transition(self.memory, observation, Ending(terminated, truncated, False))
        self.remember(memory)
        reward = paid.pop("reward")
        reward = np.asarray(reward, dtype=np.float32) if self._vector else float(reward)
        return self._extend(observation), reward, bool(ended), False, {**info, "env_reward": env_reward, **paid}

    @property
    def memory(self) -> np.ndarray:
        """The number of steps, the scorecard's memory, and each objective's level, unshaped and then shaped."""
        return np.concatenate([[self._steps], self._tally, self._levels])

    def remember(self, memory: np.ndarray) -> None:
        """Replace the number of steps, the scorecard's memory and the levels."""
        steps, self._tally, self._levels = self._split(memory)
        self._steps = int(steps)

    def _split(self, memory: Vector) -> tuple[Value, Vector, Vector]:
        first_level = 1 + self._card.n_memory
        return memory[0], memory[1:first_level], memory[first_level:]

    def first_memory(self, observation: Vector) -> Vector:
        """No steps, the first errors, and nothing paid."""
        return array([0.0, *self._card.open(self._errors(observation)), *np.zeros(2 * len(self._bands))])

    def transition(self, memory: Vector, observation: Vector, ending: Ending) -> tuple[Vector, Value, Terms]:
        """Track the errors and pay the change in satisfaction. Any end of the episode terminates it."""
        steps, tally, levels = self._split(memory)
        errors = self._errors(observation)
        tally = self._card.update(tally, steps, (), errors)
        at_horizon = steps + 1 >= self._card.steps
        ended = np.logical_or(at_horizon, np.logical_or(ending.terminated, ending.truncated))
        ended_early = np.logical_and(ended, np.logical_not(at_horizon))
        unshaped = earned(self._card, tally, steps + 1, ended, ended_early)
        potentials = np.where(ended, 0.0, self._shaping * band_potentials(self._card, errors))
        levels, paid = payments(levels, unshaped, potentials, not self._vector)
        return array([steps + 1, *tally, *levels]), ended, paid

    def progress(self, memory: Vector) -> Vector:
        """The fraction of the horizon that has passed, and each satisfaction that can still be reached."""
        steps, tally, _ = self._split(memory)
        return array([steps / self._card.steps, *self._card.reachable(tally)])
