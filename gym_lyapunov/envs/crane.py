"""The overhead crane envs of Kang and Bien."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gym_lyapunov.controllers import Controller, Drive, Fuzzy, Observer, load_controller
from gym_lyapunov.envs.keywords import build_plant, start_box
from gym_lyapunov.envs.model import EnvModel, ObjectiveReward
from gym_lyapunov.envs.rendering import crane_scene
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.errors import InputError, flag, number, positive, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.crane import crane
from gym_lyapunov.rewards import Objective, Scorecard
from gym_lyapunov.rewards.satisfaction import band_potentials


def crane_subcontrollers(plant: Plant) -> tuple[Fuzzy, Fuzzy]:
    """The 49-rule position and anti-swing controllers. Each meets its own objective and ruins the other."""
    full = plant.input_limits[0]
    return Fuzzy.pd(plant, {"x": 0.5, "x_dot": 0.7}, full), Fuzzy.pd(plant, {"theta": 0.7, "theta_dot": 1.0}, full)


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
    Physical keywords: those of `gym_lyapunov.plants.crane.crane`.
    """

    scene = staticmethod(crane_scene)

    def __init__(
        self,
        *,
        t_min: float = 10.0,
        t_max: float = 20.0,
        horizon: float = 20.0,
        position_band: float = 0.05,
        swing_band: float = math.radians(2.9),
        shaping: float = 1.0,
        hold: int = 1,
        start: Mapping[str, Any] | None = None,
        vector: bool = False,
        control: str = "force",
        subcontrollers: Sequence[Controller | PathLike] | None = None,
        render_mode: str | None = None,
        **physics: Any,
    ) -> None:
        plant = build_plant(crane, physics, OverheadCraneEnv.__init__)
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
        boxes, drive = start_box(plant, {"x": 1.0, "theta": 0.7}, start), _drive(plant, control, subcontrollers)
        super().__init__(EnvModel(plant, card, boxes, Observer.raw(4, card), reward, drive, hold=hold), render_mode)


def _drive(plant: Plant, control: str, given: Sequence[Controller | PathLike] | None) -> Drive:
    require_known("control", [control], ["force", "supervisor"])
    if given is not None and (control == "force" or len(given) != 2):
        raise InputError("subcontrollers must be a pair, and need OverheadCraneSupervisor-v0")
    if control == "force":
        return Drive()
    parts = crane_subcontrollers(plant) if given is None else given
    return Drive(mode="blend", parts=tuple(p if isinstance(p, Controller) else load_controller(p) for p in parts))
