"""The papers' rewards as wrappers for any Gymnasium env. Each replaces the env's own reward.

`state` is a function from an observation to the state, measured from the point to regulate to; the default is the
observation itself. The env's own reward moves to `info["env_reward"]`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError, NonFiniteError, flag, located, number, positive
from gym_lyapunov.fuzzy import Mamdani
from gym_lyapunov.objectives import Objective, Scorecard
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards import lyapunov as paper
from gym_lyapunov.rewards.satisfaction import band_potentials, earned, payments

StateFunction = Callable[[Any], Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]
_PROGRESS = "progress"


def _state_of(function: StateFunction | None, observation: Any) -> np.ndarray:
    state = np.array(observation if function is None else function(observation), dtype=np.float64).reshape(-1)
    if not np.isfinite(state).all():
        raise NonFiniteError(f"the state is not finite: {state.tolist()}")
    return state


def _inference(system: object) -> StateFunction:
    if hasattr(system, "antecedents"):
        return Mamdani(system)
    if not callable(system):
        raise InputError("the fuzzy system must be a RuleTable, a Mamdani or a scikit-fuzzy ControlSystem")
    rules: StateFunction = system
    return rules


class PaperReward(gym.Wrapper[Any, Any, Any, Any]):
    """A step exceeds a limit when `info["limit_violation"]` says so or, without that key, when it terminates."""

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
                remedy = "Give a function as `state` that picks from the observation, or a P or `system` of its size."
                raise InputError(f"{str(error).rstrip('.')}. {remedy}") from None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last_state = _state_of(self._state_function, observation)
        self._reward(self._last_state, self._last_state, False)  # a state of the wrong size fails before any step
        return observation, info

    def step(self, action: Any) -> Step:
        observation, own, terminated, truncated, info = self.env.step(action)
        state = _state_of(self._state_function, observation)
        violated = self._penalise and info.get("limit_violation", terminated)
        terms = {name: np.asarray(v).item() for name, v in self._reward(self._last_state, state, violated).items()}
        self._last_state = state
        if not np.isfinite(list(terms.values())).all():
            raise NonFiniteError(f"the reward is not finite at the state {state.tolist()}: {terms}")
        reward = terms.pop("reward")
        return observation, reward, terminated, truncated, {**info, "env_reward": own, **terms}


class LyapunovReward(PaperReward, gym.utils.RecordConstructorArgs):
    """`weight` times R_L: 5 where V is within `tolerance`, 1 where V fell, and otherwise 0.

    Give a positive definite matrix P, for V = x' P x, or a function V. `penalty`, if given, replaces the reward on
    a step that exceeds a limit.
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


class FuzzyReward(PaperReward, gym.utils.RecordConstructorArgs):
    """`weight` times the output of a fuzzy system at the new state.

    `system` is a `RuleTable`, a `Mamdani` or a scikit-fuzzy `ControlSystem`; the default is the paper's table.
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
        super().__init__(
            env, LyapunovFuzzy(None, rules, 0.0, weight, penalty=penalty or 0.0), state, penalty is not None
        )


class LyapunovFuzzyReward(PaperReward, gym.utils.RecordConstructorArgs):
    """The paper's eq. 6, by default with its table, weights and penalty. Pass `penalty=None` where ending is good."""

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
    ) -> None:
        weights = {"lyapunov_weight": lyapunov_weight, "fuzzy_weight": fuzzy_weight, "tolerance": tolerance}
        rules = cartpole_rules() if system is None else _inference(system)
        gym.utils.RecordConstructorArgs.__init__(
            self, P=P, V=V, system=system, state=state, penalty=penalty, _disable_deepcopy=True, **weights
        )
        reward = LyapunovFuzzy(lyapunov_function(P, V), rules, penalty=penalty or 0.0, **weights)
        super().__init__(env, reward, state, penalty is not None)


def _with_progress(space: gym.Space[object], size: int) -> gym.spaces.Box | gym.spaces.Dict:
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict({**space.spaces, _PROGRESS: gym.spaces.Box(0.0, 1.0, (size,), np.float32)})
    assert isinstance(space, gym.spaces.Box)
    low = np.r_[space.low, np.zeros(size)]
    high = np.r_[space.high, np.ones(size)]
    return gym.spaces.Box(low.astype(np.float32), high.astype(np.float32))


class SatisfactionReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A reward whose undiscounted return is the satisfaction of arriving, and staying, in time.

    `bands` maps indices of the state to their bands about 0, or lists one band for each entry; each is an objective.
    Settling by `t_min` satisfies fully, and from `t_max` not at all. The episode is terminated after `horizon`
    seconds, by default at the env's own time limit, and an earlier end scores 0. `dt` defaults to the env's own.
    The observation gains t / horizon and each reachable satisfaction, under "progress" if it is a Dict.
    With `vector=True` the reward is an array.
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
        if not (
            is_flat or (isinstance(space, gym.spaces.Dict) and state is not None and _PROGRESS not in space.spaces)
        ):
            raise InputError(
                f"SatisfactionReward needs a flat Box observation, or a Dict without {_PROGRESS!r} and a function as "
                "`state`. Add FlattenObservation first."
            )
        if not len(bands):
            raise InputError("give at least one band")
        dt = positive("dt, the seconds per step,", getattr(env.unwrapped, "dt", None) if dt is None else dt)
        own_limit = env.spec.max_episode_steps if env.spec else None
        if horizon is None:
            horizon = own_limit * dt if own_limit else t_max
        else:
            horizon = number("horizon", horizon, dt)
        if own_limit and round(horizon / dt) > own_limit:
            raise InputError(f"the env stops after {own_limit * dt:g} s, before the horizon. Raise max_episode_steps.")
        self._bands = dict(bands) if isinstance(bands, Mapping) else dict(enumerate(bands))
        with located(""):
            goals = {str(i): Objective(settle=str(i), band=b, good=t_min, bad=t_max) for i, b in self._bands.items()}
            rest = np.zeros(len(goals))
            steps = round(horizon / dt)
            self._card = Scorecard(objectives=goals, states=tuple(goals), rest=rest, dt=dt, steps=steps)
        self._state_function = state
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
        progress = [self._steps / self._card.steps, *self._card.reachable(self._tally)]
        if isinstance(observation, Mapping):
            return {**observation, _PROGRESS: np.array(progress, dtype=np.float32)}
        return np.concatenate([observation, progress], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._tally = self._card.open(self._errors(observation))
        self._steps, self._levels = 0, np.zeros(2 * len(self._bands))
        return self._extend(observation), info

    def step(self, action: Any) -> Step:
        observation, own, terminated, truncated, info = self.env.step(action)
        errors = self._errors(observation)
        self._tally = self._card.update(self._tally, self._steps, (), errors)
        self._steps += 1
        over = self._steps >= self._card.steps
        ended = bool(over or terminated or truncated)
        levels = earned(self._card, self._tally, self._steps, ended, ended and not over)
        potentials = np.zeros(len(levels)) if ended else self._shaping * band_potentials(self._card, errors)
        self._levels, paid = payments(self._levels, levels, potentials, not self._vector)
        reward = paid.pop("reward")
        reward = np.asarray(reward, dtype=np.float32) if self._vector else float(reward)
        return self._extend(observation), reward, ended, False, {**info, "env_reward": own, **paid}
