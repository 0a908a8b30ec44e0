"""The Gymnasium env over one lane of a batch."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_lyapunov.envs.batch import NO_LIMIT, Batch
from gym_lyapunov.envs.fixed import FixedSettings, keywords_of
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.options import chosen_start
from gym_lyapunov.envs.rendering import MODES, Display
from gym_lyapunov.envs.scenes import Scene, gauges
from gym_lyapunov.plants import Plant


class PlantEnv(FixedSettings, gym.Env[np.ndarray, np.ndarray]):
    """A Gymnasium env for any `EnvModel`, and the base class of every env in this package.

    Actions lie in [-1, 1], and larger ones saturate. `reset(options={"state": x})` sets the start, and
    `info["state"]` is the float64 plant state. A step after termination raises `ResetNeeded`.

    Args:
        model: The plant, starts, observation, action map and reward.
        render_mode: "rgb_array" or "human". Default None.

    Attributes:
        scene: Draws the plant. By default it is a bar for each state.
        make_plant: The function to which the env passes its physical keywords, if it takes any.
        time_limit: The number of env steps after which an episode is truncated. It serves an env whose limit depends
            on its keywords, and so cannot be registered.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> env = gym.make("OverheadCrane-v0").unwrapped
        >>> isinstance(env, gym_lyapunov.envs.PlantEnv), env.objective_names
        (True, ['position', 'swing'])
    """

    metadata: dict[str, Any] = {"render_modes": MODES, "render_fps": 30}  # noqa: RUF012
    scene: Scene = staticmethod(gauges)
    make_plant: Callable[..., Plant] | None = None
    time_limit: int = NO_LIMIT

    def __init__(self, model: EnvModel, render_mode: str | None = None) -> None:
        self.model = model
        self.batch = Batch(model, 1)
        self.observation_space = self.batch.observation_space
        self.action_space = self.batch.action_space
        self.render_mode = render_mode
        self._display = Display(model, self.scene, render_mode)
        self.metadata = {**self.metadata, "render_fps": self._display.fps}
        self.running = False
        self._seeded_from: np.random.Generator | None = None
        if model.vector_valued:  # only then, or MO-Gymnasium's wrappers would accept a float reward in silence
            self.reward_dim = len(model.card.objectives)
            self.reward_space = gym.spaces.Box(-np.inf, np.inf, (self.reward_dim,), np.float32)
        constructors = [vars(kind).get("__init__") for kind in type(self).__mro__]
        self.keywords = keywords_of(self.make_plant, *constructors)
        self._fix(self.keywords, model.plant.params)

    def set_wrapper_attr(self, name: str, value: object, *, force: bool = True) -> bool:
        """Refuse a fixed setting here too, since a wrapper asks here first and would otherwise keep the value."""
        self._require_free(name)
        return super().set_wrapper_attr(name, value, force=force)

    @property
    def objective_names(self) -> list[str]:
        """The names of the objectives, in the order of a vector reward and of `info["measures"]`."""
        return list(self.model.card.objectives)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Begin a new episode.

        Args:
            seed: Seeds this start and those that follow. By default the random stream continues.
            options: `{"state": x}` starts at x, of shape (n_states,), in the plant's own units. On a task's env,
                `{"scenario": name, "params": {...}, "target": {...}}` picks a case. All else is drawn.

        Returns:
            The observation, and an `info` with the true `state`.

        Raises:
            InputError: If an option is unknown, or the state is misshapen or not finite.
        """
        start = chosen_start(self.batch.model, options)
        super().reset(seed=seed)
        if self.np_random is not self._seeded_from:  # a new seed, or a generator that the user has set
            self._seeded_from = self.np_random
            self.batch.seed(0, self.np_random)
        if start is None:
            self.batch.reset_one(0)
        else:
            self.batch.reset([0], start)
        self.running = True
        if self.render_mode == "human":
            self.render()
        return self.batch.obs[0].copy(), {"state": self.batch.states[0]}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        """Apply an action for `model.hold` plant steps.

        Args:
            action: Of shape (n_actions,). Entries beyond -1 and 1 saturate.

        Returns:
            The observation, reward, termination, truncation and `info`. That has the true `state`, the `input`,
            `limit_violation`, each objective's entry of `measures`, and the reward's terms. On a task's env it has
            the `cost` too, which is 1 past a limit, and in the last step the episode's `score`.

        Raises:
            InputError: If the action is misshapen or not finite.
            gymnasium.error.ResetNeeded: Before the first reset, and after termination.
        """
        if not self.running:
            raise gym.error.ResetNeeded("no episode is running. Call reset() first.")
        observation, elapsed, info = self.batch.stepper.step_alone(action)
        reward = info.pop("reward")
        terminated = info.pop("terminated")
        if terminated:
            self.running = False
        if self.render_mode == "human":
            self.render()
        return observation, reward, terminated, elapsed >= self.time_limit, info

    def render(self) -> Any:
        """Draw the present state, and return the frame in `rgb_array` mode or show it in `human` mode."""
        return self._display.show(self.batch)

    def close(self) -> None:
        """Close the window of `human` mode, if one is open."""
        self._display.close()
