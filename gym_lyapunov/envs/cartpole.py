"""The cart-pole envs of Chen, Lam, Shi and Xiao (2020)."""

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers import Features
from gym_lyapunov.envs import scenes
from gym_lyapunov.envs.keywords import Noise, Setup, Starts, set_up
from gym_lyapunov.envs.model import EnvModel, StepReward
from gym_lyapunov.envs.papers import CARTPOLE
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.errors import number, positive
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards import lyapunov as paper
from gym_lyapunov.symbolic import Value, Vector

EPISODE_STEPS = 2400
UPRIGHT = np.pi / 30  # 6 degrees


def _model(setup: Setup, start: Starts | None, reward: paper.StepTerms) -> EnvModel:
    def terms(x: Vector, following: Vector, violated: Value) -> paper.Terms:
        return {**reward(x, following, violated), "upright": np.abs(following[0]) < UPRIGHT}

    plant = setup.plant
    card = Scorecard(
        objectives=CARTPOLE.objectives,
        states=tuple(plant.states),
        inputs=tuple(plant.inputs),
        rest=np.zeros(3),
        dt=plant.dt,
        steps=EPISODE_STEPS,
    )
    return EnvModel(
        plant, card, setup.boxes(CARTPOLE.start, start), Features.raw(2), StepReward(terms), loop_setup=setup.loop_setup
    )


class CartPoleLyapunovEnv(PlantEnv):
    """Balance the pole, under the Lyapunov-fuzzy reward.

    Observation: the angle from upright (rad) and its rate (rad/s).
    Action: the force on the cart, where 1 is `max_force`.
    Reward: `lyapunov_weight` R_L + `fuzzy_weight` R_F, or `penalty` past a limit, which also ends the episode.
        R_L is 5 where V = x' P x is within `tolerance`, 1 where V fell, and otherwise 0. R_F is the rule table.
    Start: at rest, anywhere within 60 degrees. `start` gives other values or ranges, by state.
    Physical keywords: those of `gym_lyapunov.plants.cartpole.cartpole`. A parameter may be a range to draw from.
    `noise` is the standard deviation on the observation, and `delay` the dead time of the force in seconds.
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
    """The same plant under the paper's baseline reward: 1 within `threshold` (rad), `penalty` past a limit, else 0."""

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
        settings = positive("threshold", threshold), number("penalty", penalty)
        super().__init__(
            _model(setup, start, lambda _, x, violated: paper.threshold_reward(x[0], violated, *settings)), render_mode
        )
