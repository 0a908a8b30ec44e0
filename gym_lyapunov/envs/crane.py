"""The overhead crane envs of Kang and Bien."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.controllers import ActionMap, Controller, Features, Fuzzy, load_controller
from gym_lyapunov.envs import scenes
from gym_lyapunov.envs.keywords import Noise, Starts, set_up
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.papers import CRANE
from gym_lyapunov.envs.reward_kinds import ObjectiveReward
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.errors import InputError, flag, number, positive, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.objectives import Objective, Scorecard
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.crane import crane
from gym_lyapunov.rewards.satisfaction import band_potentials

_POSITION = CRANE.objectives["position"]
_SWING = CRANE.objectives["swing"]


def crane_subcontrollers(plant: Plant) -> tuple[Fuzzy, Fuzzy]:
    """Build the two 49-rule fuzzy controllers of the crane. Each meets its own objective and ruins the other.

    Args:
        plant: The crane, whose force limit sets their output.

    Returns:
        The position controller and the anti-swing controller.
    """
    full_force = plant.input_limits[0]
    position, swing = (Fuzzy.pd(plant, given.fuzzy.reach, full_force) for given in CRANE.learner.subcontrollers)
    return position, swing


class OverheadCraneEnv(PlantEnv):
    """Bring the trolley to the origin and still the load, each as early as possible, and keep them there.

    It is registered as `OverheadCrane-v0`, `OverheadCraneMO-v0` and `OverheadCraneSupervisor-v0`.

    - **Observation:** x (m), x_dot (m/s), theta (rad), theta_dot (rad/s), t / horizon, and the satisfaction that each
      objective can still reach.
    - **Action:** the force on the trolley, where 1 is `max_force`. See also `control`.
    - **Reward:** its undiscounted return is the satisfaction degree, 1 for settling by `t_min` and 0 from `t_max`.
    - **End:** terminated after `horizon` seconds, and never earlier.

    Each of `gravity`, `mass` and `length` may be a range (low, high), from which each episode draws.

    Args:
        t_min: The settling time in seconds up to which an objective is fully satisfied. Default 10.
        t_max: The settling time in seconds from which it is not satisfied at all. Default 20.
        horizon: The length of an episode in seconds. Default 20.
        position_band: How near the origin the trolley must stay, in m. Default 0.05.
        swing_band: How near the vertical the rope must stay, in rad. Default 0.0506, which is 2.9 degrees.
        shaping: The weight on a dense term that cancels over the episode, at least 0. Default 1.
        hold: The number of plant steps for which one action is held, from 1 to 200. Default 1.
        start: A value or a range for each named state, in its own unit. Default x = 1 m and theta = 0.7 rad, at rest.
        noise: The standard deviation on every observed state, or on each named one, in the state's unit. Default 0.
        delay: The dead time of the force, in seconds or as text such as "50 ms". Default 0.
        vector: Whether the reward is the array (position, swing). Otherwise the return is the smaller of the two.
            Default False, and True on the MO id.
        control: "force", or "supervisor" for an action a that puts the weight (a + 1) / 2 on the first of two
            `subcontrollers`. Default "force", and "supervisor" on the supervisor id.
        subcontrollers: Two controllers or their files. Default None, for those of `crane_subcontrollers`.
        render_mode: "rgb_array" or "human". Default None.
        gravity: In m/s². Default 9.8.
        mass: The trolley's mass in kg. Default 1.
        length: The rope's length in m. Default 1.
        max_force: The limit on the force either way, in N. Default 2.
        dt: The sampling time in seconds. Default 0.01.
        method: The integration method. Default "euler", as in the paper.
        substeps: The integration steps in one sample, or None to integrate accurately. Default 1.

    Raises:
        InputError: If a keyword is unknown, or its value is impossible.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> env = gym.make("OverheadCraneMO-v0", shaping=0.0)
        >>> observation, info = env.reset(seed=0)
        >>> info["state"].tolist()
        [1.0, 0.0, 0.7, 0.0]
        >>> observation, reward, terminated, truncated, info = env.step([0.0])
        >>> reward.tolist()  # both objectives can still be met in full
        [1.0, 1.0]
    """

    scene = staticmethod(scenes.crane)
    make_plant = staticmethod(crane)

    def __init__(
        self,
        *,
        t_min: float = _POSITION.good,
        t_max: float = _POSITION.bad,
        horizon: float = CRANE.horizon,
        position_band: float | None = _POSITION.band,
        swing_band: float | None = _SWING.band,
        shaping: float = 1.0,
        hold: int = 1,
        start: Starts | None = None,
        noise: Noise = 0.0,
        delay: float | str = 0.0,
        vector: bool = False,
        control: str = "force",
        subcontrollers: Sequence[Controller | PathLike] | None = None,
        render_mode: str | None = None,
        **physics: object,
    ) -> None:
        setup = set_up(crane, physics, noise, delay, OverheadCraneEnv.__init__)
        plant = setup.plant
        if number("t_min", t_min, 0) >= number("t_max", t_max):
            raise InputError(f"t_min ({t_min}) must be below t_max ({t_max})")
        objectives = {
            "position": Objective(settle="x", band=positive("position_band", position_band), good=t_min, bad=t_max),
            "swing": Objective(settle="theta", band=positive("swing_band", swing_band), good=t_min, bad=t_max),
        }
        card = Scorecard(
            objectives=objectives,
            states=tuple(plant.states),
            inputs=tuple(plant.inputs),
            rest=np.zeros(plant.n_states + plant.n_inputs),
            dt=plant.dt,
            steps=round(number("horizon", horizon, plant.dt) / plant.dt),
        )
        weight = number("shaping", shaping, 0)
        reward = ObjectiveReward(lambda x, _: weight * band_potentials(card, x), scalar=not flag("vector", vector))
        boxes = setup.boxes(CRANE.start, start)
        action_map = _action_map(plant, control, subcontrollers)
        features = Features.raw(plant.n_states, card)
        model = EnvModel(plant, card, boxes, features, reward, action_map, setup.loop_setup, hold=hold)
        super().__init__(model, render_mode)


def _action_map(plant: Plant, control: str, given: Sequence[Controller | PathLike] | None) -> ActionMap:
    require_known("control", [control], ["force", "supervisor"])
    if given is not None and (control == "force" or len(given) != 2):
        raise InputError("subcontrollers must be a pair, and need OverheadCraneSupervisor-v0")
    if control == "force":
        return ActionMap()
    parts = crane_subcontrollers(plant) if given is None else given
    controllers = tuple(part if isinstance(part, Controller) else load_controller(part) for part in parts)
    return ActionMap(mode="blend", parts=controllers)
