"""The cart-pole envs of Chen, Lam, Shi and Xiao (2020)."""

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers import Features
from gym_lyapunov.envs import scenes
from gym_lyapunov.envs.keywords import Noise, Setup, Starts, set_up
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.papers import CARTPOLE
from gym_lyapunov.envs.reward_kinds import StepReward
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.errors import number, positive
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards import lyapunov as paper
from gym_lyapunov.symbolic import Value, Vector

EPISODE_STEPS = 2400  # after which the registered envs are truncated
UPRIGHT = np.pi / 30  # 6 degrees


def _model(setup: Setup, start: Starts | None, reward: paper.StepTerms) -> EnvModel:
    def terms(x: Vector, x_next: Vector, violated: Value) -> paper.Terms:
        return {**reward(x, x_next, violated), "upright": np.abs(x_next[0]) < UPRIGHT}

    plant = setup.plant
    card = Scorecard(
        objectives=CARTPOLE.objectives,
        states=tuple(plant.states),
        inputs=tuple(plant.inputs),
        rest=np.zeros(plant.n_states + plant.n_inputs),
        dt=plant.dt,
        steps=EPISODE_STEPS,
    )
    boxes = setup.boxes(CARTPOLE.start, start)
    return EnvModel(plant, card, boxes, Features.raw(plant.n_states), StepReward(terms), loop_setup=setup.loop_setup)


class CartPoleLyapunovEnv(PlantEnv):
    """Balance the pole, under the Lyapunov-fuzzy reward. It is registered as `CartPoleLyapunov-v0`.

    - **Observation:** the angle from upright (rad) and its rate (rad/s).
    - **Action:** the force on the cart, where 1 is `max_force`.
    - **Reward:** `lyapunov_weight * R_L + fuzzy_weight * R_F`, or `penalty` past a limit. R_L is 5 where
      `V = x' P x` is within `tolerance`, 1 where V fell, and otherwise 0. R_F is the paper's rule table.
    - **End:** terminated past a limit. The registered env is truncated after 2,400 steps.

    Each of `gravity`, the masses and `length` may be a range (low, high), from which each episode draws.

    Args:
        P: The symmetric positive definite matrix of V, for the state in rad and rad/s. Default diag(11, 1).
        lyapunov_weight: The weight on R_L, at least 0. Default 0.1.
        fuzzy_weight: The weight on R_F, at least 0. Default 3/8.
        tolerance: The value up to which V counts as zero. Default 0.001.
        penalty: The whole reward of a step that exceeds a limit. Default -1.
        start: A value or a range for `angle` (rad) and `rate` (rad/s). Default at rest, anywhere within 60 degrees.
        noise: The standard deviation on both observed states, or on each named one, in the state's unit. Default 0.
        delay: The dead time of the force, in seconds or as text such as "50 ms". Default 0.
        render_mode: "rgb_array" or "human". Default None.
        gravity: In m/s². Default 9.8.
        pole_mass: In kg. Default 1.
        cart_mass: In kg. Default 18.
        length: From the pivot to the pole's centre of mass, in m. Default 0.5.
        max_force: The limit on the force either way, in N. Default 850.
        max_angle: The limit on the angle either way, in rad. Default pi / 2.
        max_rate: The limit on the rate either way, in rad/s. Default 5.
        dt: The sampling time in seconds. Default 0.05.
        method: The integration method. Default "rk4".
        substeps: The integration steps in one sample, or None to integrate accurately. Default 1.

    Raises:
        InputError: If a keyword is unknown, or its value is impossible.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> env = gym.make("CartPoleLyapunov-v0", length=0.7)
        >>> observation, info = env.reset(options={"state": [0.0, 0.0]})
        >>> observation, reward, terminated, truncated, info = env.step([0.0])
        >>> round(reward, 4), info["reward_lyapunov"]
        (1.4375, 5.0)
    """

    scene = staticmethod(scenes.cartpole)
    make_plant = staticmethod(cartpole)

    def __init__(
        self,
        *,
        P: ArrayLike | None = CARTPOLE.learner.P,
        lyapunov_weight: float = paper.LYAPUNOV_WEIGHT,
        fuzzy_weight: float = paper.FUZZY_WEIGHT,
        tolerance: float = paper.TOLERANCE,
        penalty: float = paper.PENALTY,
        start: Starts | None = None,
        noise: Noise = 0.0,
        delay: float | str = 0.0,
        render_mode: str | None = None,
        **physics: object,
    ) -> None:
        setup = set_up(cartpole, physics, noise, delay, CartPoleLyapunovEnv.__init__)
        rules = cartpole_rules(*setup.plant.state_limits[1])
        reward = LyapunovFuzzy(lyapunov_function(P), rules, lyapunov_weight, fuzzy_weight, tolerance, penalty)
        super().__init__(_model(setup, start, reward), render_mode)


class CartPoleThresholdEnv(PlantEnv):
    """Balance the pole, under the paper's baseline reward. It is registered as `CartPoleThreshold-v0`.

    - **Observation:** the angle from upright (rad) and its rate (rad/s).
    - **Action:** the force on the cart, where 1 is `max_force`.
    - **Reward:** 1 within `threshold` of upright, `penalty` past a limit, and otherwise 0.
    - **End:** terminated past a limit. The registered env is truncated after 2,400 steps.

    Each of `gravity`, the masses and `length` may be a range (low, high), from which each episode draws.

    Args:
        threshold: The size of angle below which a step pays 1, in rad. Default pi / 30, which is 6 degrees.
        penalty: The reward of a step that exceeds a limit. Default -1.
        start: A value or a range for `angle` (rad) and `rate` (rad/s). Default at rest, anywhere within 60 degrees.
        noise: The standard deviation on both observed states, or on each named one, in the state's unit. Default 0.
        delay: The dead time of the force, in seconds or as text such as "50 ms". Default 0.
        render_mode: "rgb_array" or "human". Default None.
        gravity: In m/s². Default 9.8.
        pole_mass: In kg. Default 1.
        cart_mass: In kg. Default 18.
        length: From the pivot to the pole's centre of mass, in m. Default 0.5.
        max_force: The limit on the force either way, in N. Default 850.
        max_angle: The limit on the angle either way, in rad. Default pi / 2.
        max_rate: The limit on the rate either way, in rad/s. Default 5.
        dt: The sampling time in seconds. Default 0.05.
        method: The integration method. Default "rk4".
        substeps: The integration steps in one sample, or None to integrate accurately. Default 1.

    Raises:
        InputError: If a keyword is unknown, or its value is impossible.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> env = gym.make("CartPoleThreshold-v0", start={"angle": 0.05})
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step([0.0])
        >>> reward, terminated
        (1.0, False)
    """

    scene = staticmethod(scenes.cartpole)
    make_plant = staticmethod(cartpole)

    def __init__(
        self,
        *,
        threshold: float = UPRIGHT,
        penalty: float = paper.PENALTY,
        start: Starts | None = None,
        noise: Noise = 0.0,
        delay: float | str = 0.0,
        render_mode: str | None = None,
        **physics: object,
    ) -> None:
        setup = set_up(cartpole, physics, noise, delay, CartPoleThresholdEnv.__init__)
        threshold = positive("threshold", threshold)
        penalty = number("penalty", penalty)

        def reward(x: Vector, x_next: Vector, violated: Value) -> paper.Terms:
            return paper.threshold_reward(x_next[0], violated, threshold, penalty)

        super().__init__(_model(setup, start, reward), render_mode)
