"""The overhead crane envs of Kang and Bien."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.controllers import ActionMap, Controller, Features, Fuzzy, load_controller
from gym_lyapunov.envs import scenes
from gym_lyapunov.envs.keywords import Noise, Starts, set_up
from gym_lyapunov.envs.model import EnvModel, ObjectiveReward
from gym_lyapunov.envs.papers import CRANE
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
    """The 49-rule position and anti-swing controllers. Each meets its own objective and ruins the other."""
    full_force = plant.input_limits[0]
    position, swing = (Fuzzy.pd(plant, given.fuzzy.reach, full_force) for given in CRANE.learner.subcontrollers)
    return position, swing


class OverheadCraneEnv(PlantEnv):
    """Bring the trolley to the origin and still the load, each as early as possible, and keep them there.

    Observation: x, x_dot, theta, theta_dot, t / horizon, and the satisfaction that each objective can still reach.
    Action: with `control="force"`, the force, where 1 is `max_force`. With "supervisor", the weight
        (a + 1) / 2 on the first of two `subcontrollers`, given as controllers or files. It is held for `hold` steps.
    Reward: its undiscounted return is the satisfaction degree, 1 for settling by `t_min` and 0 from `t_max`.
        With `vector=True` it is the array (position, swing); otherwise the return is the smaller of the two.
        `shaping` weighs a dense term that cancels over the episode.
    Start: x = 1 m and theta = 0.7 rad, at rest. `start` gives other values or ranges, by state.
    End: terminated after `horizon` seconds, and never earlier.
    Physical keywords: those of `gym_lyapunov.plants.crane.crane`. A parameter may be a range to draw from.
    `noise` is the standard deviation on the observed states, and `delay` the dead time of the force in seconds.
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
            rest=np.zeros(5),
            dt=plant.dt,
            steps=round(number("horizon", horizon, plant.dt) / plant.dt),
        )
        weight = number("shaping", shaping, 0)
        reward = ObjectiveReward(lambda x: weight * band_potentials(card, x), scalar=not flag("vector", vector))
        boxes = setup.boxes(CRANE.start, start)
        action_map = _action_map(plant, control, subcontrollers)
        super().__init__(
            EnvModel(plant, card, boxes, Features.raw(4, card), reward, action_map, setup.loop_setup, hold=hold),
            render_mode,
        )


def _action_map(plant: Plant, control: str, given: Sequence[Controller | PathLike] | None) -> ActionMap:
    require_known("control", [control], ["force", "supervisor"])
    if given is not None and (control == "force" or len(given) != 2):
        raise InputError("subcontrollers must be a pair, and need OverheadCraneSupervisor-v0")
    if control == "force":
        return ActionMap()
    parts = crane_subcontrollers(plant) if given is None else given
    return ActionMap(mode="blend", parts=tuple(p if isinstance(p, Controller) else load_controller(p) for p in parts))
