"""The Lyapunov and fuzzy rewards of Chen, Lam, Shi and Xiao (2020), as wrappers for any Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError, NonFiniteError, finite_array, positive
from gym_lyapunov.fuzzy import Mamdani, RuleTable
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards import lyapunov as paper
from gym_lyapunov.rewards.lyapunov import Terms
from gym_lyapunov.symbolic import Value, Vector
from gym_lyapunov.wrappers.base import Ending, RewardWrapper, StateFunction, Step, state_of

_PAPER_STATES = 2  # the pole's angle and its rate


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
        return state_of(self._state_function, observation)

    def transition(self, memory: Vector, observation: Vector, ending: Ending) -> tuple[Vector, Value, Terms]:
        """The new state, the env's own termination, and the reward of the move between the two states."""
        state = state_of(self._state_function, observation)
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
