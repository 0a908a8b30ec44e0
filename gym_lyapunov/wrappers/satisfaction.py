"""The reward of Kang and Bien's satisfactions, as a wrapper for any Gymnasium env."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_lyapunov.errors import InputError, flag, located, number, positive
from gym_lyapunov.objectives import Objective, Scorecard
from gym_lyapunov.rewards.lyapunov import Terms
from gym_lyapunov.rewards.satisfaction import band_potentials, earned, payments
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.wrappers.base import Ending, RewardWrapper, StateFunction, Step, state_of

_PROGRESS = "progress"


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
        state = state_of(self._state_function, observation)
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
