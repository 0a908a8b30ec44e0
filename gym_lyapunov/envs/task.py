"""The env of any task."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_lyapunov.controllers import ActionMap, Controller, Features, load_controller
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.envs.features import features_of, gate_of, specified_range
from gym_lyapunov.envs.model import EnvModel, ObjectiveReward, StepReward
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.errors import InputError, flag, located, number
from gym_lyapunov.files import PathLike
from gym_lyapunov.fuzzy import RuleTable
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards.lyapunov import StateFunction, StepTerms
from gym_lyapunov.rewards.satisfaction import band_potentials, log_potential
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.tasks import Task, load_task

TASK_ID = "LyapunovTask-v0"
_WANDERING_ROOM = 0.8  # of the way to each limit
_SHARED_WEIGHT, _SHARPNESS = 0.25, 400  # the shared potential is quadratic within a twentieth of a full-size error
_UNLIMITED_TABLE = 1.5  # scales, over which the fuzzy table stretches where a state has no limit


class TaskEnv(PlantEnv):
    """A task, given as a `Task`, a spec file or a built-in name. Each episode draws one of its cases.

    Observation: the scaled error of each state. Under the default reward, also t / horizon and the satisfaction
        that each objective can still reach, unless `progress=False`. Only a policy without those can be proved.
        A task with sensors, scenarios or dead time gives the scaled sensors and targets instead, or with `base` that
        controller's estimate; and no progress unless it is asked for, since no sensor gives that.
    Action: the inputs, spanning their limits, held for `hold` steps. With `base`, a controller or its file, the
        action is a correction to that. If the spec's learner has subcontrollers, it is the weight between them.
    Reward: the one that the spec's learner names. By default its return is the smallest satisfaction, or with
        `vector=True` each objective's; an episode that exceeds a limit returns less than 0.
    End: terminated past a limit. After `episode` seconds, by default the horizon, it is terminated under the
        default reward and truncated under the Lyapunov ones.
    Aids to learning: `shaping` weighs the dense term, and `discount` turns it into a running cost. `corners` is the
        share of draws that land on an end of their range. `wander` adds unjudged starts all around the target.
    Aids to margins: with `gate`, a correction fades out at rest, and acts only on the task's own set-points and
        measured parameters, or within a `trained_range` that is given. `input_error` and `delay_error` draw an error
        in each input's gain and in each dead time for each episode.
    """

    def __init__(
        self,
        *,
        task: Task | PathLike | None = None,
        base: Controller | PathLike | None = None,
        hold: int = 1,
        episode: float | None = None,
        shaping: float = 1.0,
        discount: float | None = None,
        corners: float = 0.0,
        wander: bool = False,
        gate: bool = False,
        trained_range: TrainedRange | None = None,
        input_error: float = 0.0,
        delay_error: float = 0.0,
        progress: bool | None = None,
        vector: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if task is None:
            raise InputError(f'{TASK_ID} needs its task: gym.make("{TASK_ID}", task="spec.yaml"), or a built-in name.')
        self.task = task = load_task(task)
        wander = flag("wander", wander)
        progress = flag("progress", task.ideal if progress is None else progress)
        vector = flag("vector", vector)
        card = task.scorecard
        if episode is not None:
            steps = round(number("episode", episode, task.plant.dt) / task.plant.dt)
            card = Scorecard(**{**dict(card), "steps": steps})
        timed = task.learner.reward == "objectives"
        if vector and not timed:
            raise InputError(f"the {task.learner.reward} reward is one number, so vector must be False")
        weight = number("shaping", shaping, 0)
        discount = None if discount is None else number("discount", discount, 0, 1)
        boxes, judged = _wandering(task) if wander else (task.case_set.boxes, task.case_set.judged)
        reward: ObjectiveReward | StepReward
        if timed:
            reward = ObjectiveReward(_potentials(task, weight), not vector, discount)
        else:
            reward = StepReward(paper_reward(task))
        if base is not None:
            base = base if isinstance(base, Controller) else load_controller(base)
            base.require_fit(task.plant)
            task.require_readings(base)
        features = features_of(task, base, card if timed and progress else None)
        model = EnvModel(
            plant=task.plant,
            card=card,
            boxes=boxes,
            features=features,
            reward=reward,
            action_map=_action_map(task, base, features, flag("gate", gate), trained_range),
            loop_setup=task.loop_setup,
            judged=judged,
            hold=hold,
            corners=number("corners", corners, 0, 0.99),
            frame=None if task.ideal else task.frame,
            state_scale=task.scaling.x,
            input_error=number("input_error", input_error, 0, 0.99),
            delay_error=number("delay_error", delay_error, 0, 0.99),
        )
        super().__init__(model, render_mode)
        if not timed:
            self.time_limit = -(-card.steps // model.hold)


def riccati_function(task: Task) -> StateFunction:
    """V of the error about the equilibrium: the cost to go of the regulator with unit weights in scaled units.

    It is scaled to be at most 1 for a full-size error in any one state.
    """
    scaling = task.scaling
    _, p = scaling.regulator(np.ones(len(scaling.x)), np.ones(len(scaling.u)))
    return lyapunov_function((p + p.T) / 2 / np.diag(p).max() / np.outer(scaling.x, scaling.x))


def fuzzy_rules(task: Task) -> RuleTable | None:
    """The paper's table stretched over the task's limits, if its learner asks for that reward."""
    if task.learner.reward != "lyapunov_fuzzy":
        return None
    if task.plant.n_states != 2:
        raise InputError("the fuzzy table takes two states, a position and its rate. Use reward: lyapunov.")
    room = np.abs(task.plant.state_limits - task.operating_point.x).max(axis=0)
    return cartpole_rules(*np.where(np.isfinite(room), room, _UNLIMITED_TABLE * task.scaling.x))


def paper_reward(task: Task) -> StepTerms:
    """The Lyapunov or Lyapunov-fuzzy reward that the task's learner asks for, about its equilibrium."""
    with located("learner"):
        value = riccati_function(task) if task.learner.P is None else lyapunov_function(task.learner.P)
        value(task.operating_point.x)
        reward = LyapunovFuzzy(value, fuzzy_rules(task), tolerance=task.learner.tolerance)
    return lambda x, following, violated: reward(
        x - task.operating_point.x, following - task.operating_point.x, violated
    )


def _wandering(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The task's boxes and one more, in which every state ranges over its own scale and no objective is judged."""
    box = task.case_set.box_from(np.zeros((2, task.plant.n_states)))
    room = task.operating_point.x + _WANDERING_ROOM * (task.plant.state_limits - task.operating_point.x)
    box[:, : task.plant.n_states] = np.clip(task.operating_point.x + [[-1], [1]] * task.scaling.x, *room)
    return np.concatenate([task.case_set.boxes, box[None]]), np.vstack(
        [task.case_set.judged, np.zeros(len(task.objectives), dtype=bool)]
    )


def _potentials(task: Task, weight: float) -> Callable[[Vector], Vector]:
    """Each objective's own potential, plus a shared one that pays for any fall in the Lyapunov function."""
    value = riccati_function(task)

    def potentials(levels: Vector) -> Vector:
        shared = log_potential(_SHARPNESS * value(levels[: task.plant.n_states] - task.operating_point.x))
        return weight * (band_potentials(task.scorecard, levels) + _SHARED_WEIGHT * shared)

    return potentials


def _action_map(
    task: Task, base: Controller | None, features: Features, gate: bool, within: TrainedRange | None
) -> ActionMap:
    if base is not None and gate:
        within = within or specified_range(task, base)
        return ActionMap(mode="correct", parts=(base,), gate=gate_of(task, base, features), trained_range=within)
    if base is not None:
        return ActionMap(mode="correct", parts=(base,), trained_range=within)
    if gate or within:
        raise InputError(f"{'gate fades out' if gate else 'trained_range confines'} a correction, so it needs a base")
    with located("learner.subcontrollers"):
        parts = tuple(map(task.built, task.learner.subcontrollers))
    return ActionMap(mode="blend", parts=parts) if parts else ActionMap()


def make_env(task: Task | PathLike, **keywords: Any) -> gym.Env[np.ndarray, np.ndarray]:
    """An ordinary Gymnasium env for a task. The keywords are those of `TaskEnv`."""
    return gym.make(TASK_ID, task=task, disable_env_checker=keywords.get("vector"), **keywords)
