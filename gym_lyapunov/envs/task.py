"""The env of any task."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_lyapunov.controllers import ActionMap, Controller, Features, load_controller
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.envs.features import features_of, gate_of, specified_range
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.reward_kinds import ObjectiveReward
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.envs.task_rewards import reward_of
from gym_lyapunov.errors import InputError, flag, located, number, positive
from gym_lyapunov.files import PathLike
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.tasks import Task, load_task

TASK_ID = "LyapunovTask-v0"
LEARNABLE_TASK_ID = "LearnableTask-v0"
LEARNABLE = {"reward": "tracking", "memory": True, "centred": True, "bound": 10.0, "progress": False}
"""The keywords with which a policy can learn a task from scratch. They are the defaults of the suite's ids."""
_WANDERING_ROOM = 0.8  # an unjudged start lies within this fraction of the way to each limit
_LARGEST_FRACTION = 0.99  # for the keywords that must stay below 1


class TaskEnv(PlantEnv):
    """The env of any task, registered as `LyapunovTask-v0`. Each episode draws one of the task's cases.

    - **Observation:** the scaled error of each state. A task with sensors, scenarios or dead time gives the scaled
      sensors and set-points instead or, with `base`, that controller's estimate. See also `progress`.
    - **Action:** the inputs, with -1 to 1 spanning their limits. With `base`, it is a correction to that controller.
      Otherwise, if the spec's learner has subcontrollers, it is the weight between them.
    - **Reward:** the one that the spec's learner names. By default its return is the smallest satisfaction, and an
      episode that exceeds a limit returns less than 0.
    - **End:** terminated past a limit. After `episode` seconds it is terminated under the satisfaction reward, and
      truncated under the others.

    Args:
        task: A `Task`, the path of a spec file, or a built-in name. It must be given.
        base: A controller or its file, which the action then corrects. Default None.
        reward: "tracking" or "lyapunov_fuzzy", which pay in every step, or "satisfaction". Default None, for the one
            that the spec's learner names.
        memory: Whether the observation goes on with a `FilterBank` on the sensors and the inputs. It has no effect
            where the policy sees an `estimate`. Default False.
        estimate: Whether, with `base`, the policy sees that controller's estimate. Otherwise it sees what it would
            without a base. Default True.
        true_state: Whether the observation ends with the true errors of the states, and the inputs at the episode's
            equilibrium. Only a policy whose actor leaves those to its critic can become a controller. Default False.
        centred: Whether an action of 0 is the input at the equilibrium, and not the middle of its range. Default False.
        bound: The size to which each entry of the observation is clipped. Default None.
        hold: The number of plant steps for which one action is held, from 1 to 200. Default 1.
        episode: The length of an episode in seconds. Default None, for the task's horizon.
        shaping: The weight on the satisfaction reward's dense term, at least 0. Default 1.
        discount: A learner's discount factor for one env step, from 0 to 1. The dense term is then paid as the
            equivalent running cost, which is easier to learn from but no longer cancels. Default None.
        corners: The fraction of draws that land on an end of their range, from 0 to 0.99. Default 0.
        wander: Whether to add starts all around the equilibrium, from which no objective is judged. Default False.
        gate: Whether a correction fades out at the equilibrium, which keeps the margins of `base`. It then also acts
            only within the `trained_range`. Default False.
        trained_range: Where a correction acts. Default None, which with `gate` is the range of the task's own
            set-points and measured parameters, and otherwise is everywhere.
        input_error: Each episode draws each input's gain within this fraction of 1, from 0 to 0.99. Default 0.
        delay_error: Each episode draws each dead time within this fraction of its own, from 0 to 0.99. Default 0.
        progress: Whether, under the satisfaction reward, the observation ends with t / horizon and the satisfaction
            that each objective can still reach. Only a policy without those can be proved. Default None, which is True
            for an ideal loop without percentages or `memory`, and False for any other, since no sensor gives them.
        vector: Whether the reward has an entry for each objective. Default False.
        render_mode: "rgb_array" or "human". Default None.

    Raises:
        InputError: If there is no task, a keyword is out of range, `base` does not fit the task, `gate` or
            `trained_range` has no `base`, or `vector` is asked of a learner's Lyapunov reward.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> env = gym.make("LyapunovTask-v0", task="cartpole", episode=2.0)
        >>> observation, info = env.reset(seed=0, options={"state": [0.1, 0.0]})
        >>> observation.shape, info["state"].tolist()
        ((2,), [0.1, 0.0])
    """

    def __init__(
        self,
        *,
        task: Task | PathLike | None = None,
        base: Controller | PathLike | None = None,
        reward: str | None = None,
        memory: bool = False,
        estimate: bool = True,
        true_state: bool = False,
        centred: bool = False,
        bound: float | None = None,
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
            raise InputError('this env needs its task: gym.make(ID, task="spec.yaml"), or a built-in name.')
        task = load_task(task)
        self.task = task
        wander = flag("wander", wander)
        estimate = flag("estimate", estimate) and base is not None
        memory = flag("memory", memory) and not estimate
        paid = reward_of(
            task,
            reward,
            flag("vector", vector),
            number("shaping", shaping, 0),
            None if discount is None else number("discount", discount, 0, 1),
        )
        pays_objectives = isinstance(paid, ObjectiveReward)
        plain = task.ideal and not (task.has_percentages or memory)
        progress = flag("progress", plain if progress is None else progress)
        if progress and task.has_percentages:
            raise InputError(
                "progress: a controller does not know the size of the step, so it cannot observe a percentage"
            )
        card = task.scorecard
        if episode is not None:
            steps = round(number("episode", episode, task.plant.dt) / task.plant.dt)
            card = Scorecard(**{**dict(card), "steps": steps})
        boxes, judged = _wandering(task) if wander else (task.case_set.boxes, task.case_set.judged)
        if base is not None:
            base = base if isinstance(base, Controller) else load_controller(base)
            base.require_fit(task.plant)
            task.require_readings(base)
            if not estimate:
                _require_the_same_readings(task, base, flag("gate", gate))
        features = features_of(task, base if estimate else None, card if pays_objectives and progress else None, memory)
        if bound is not None:
            features = features.model_copy(update={"bound": positive("bound", bound)})
        action_map = _action_map(task, base, features, flag("gate", gate), trained_range)
        if flag("centred", centred) and action_map.mode == "direct":
            action_map = ActionMap(center=tuple(task.operating_point.u))
        model = EnvModel(
            plant=task.plant,
            card=card,
            boxes=boxes,
            features=features,
            reward=paid,
            action_map=action_map,
            loop_setup=task.loop_setup,
            judged=judged,
            hold=hold,
            corners=number("corners", corners, 0, _LARGEST_FRACTION),
            interface=None if task.ideal and not memory else task.frame,
            state_scale=task.scaling.x,
            input_error=number("input_error", input_error, 0, _LARGEST_FRACTION),
            delay_error=number("delay_error", delay_error, 0, _LARGEST_FRACTION),
            true_state=flag("true_state", true_state),
            case_set=task.case_set,
        )
        super().__init__(model, render_mode)
        if not pays_objectives:
            self.time_limit = -(-card.steps // model.hold)  # rounded up


def _require_the_same_readings(task: Task, base: Controller, gate: bool) -> None:
    """A policy that does without the estimate of its base shares that controller's reading."""
    if gate:
        raise InputError("gate tells the equilibrium from the estimate of base, so it cannot go with estimate=False")
    wanted = (*task.frame.measured, *task.frame.targets)
    if (*base.measured, *base.targets) != wanted:
        raise InputError(f"with estimate=False, base must read all sensors and set-points: {', '.join(wanted)}")


def _wandering(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The task's boxes and one more, in which every state ranges over its own scale and no objective is judged."""
    box = task.case_set.box_from(np.zeros((2, task.plant.n_states)))
    room = task.operating_point.x + _WANDERING_ROOM * (task.plant.state_limits - task.operating_point.x)
    box[:, : task.plant.n_states] = np.clip(task.operating_point.x + [[-1], [1]] * task.scaling.x, *room)
    boxes = np.concatenate([task.case_set.boxes, box[None]])
    judged = np.vstack([task.case_set.judged, np.zeros(len(task.objectives), dtype=bool)])
    return boxes, judged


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
    """Make an ordinary Gymnasium env for a task.

    Args:
        task: A `Task`, the path of a spec file, or a built-in name.
        **keywords: Those of `TaskEnv`, such as `base`, `hold` and `vector`, and those of `gymnasium.make`.

    Returns:
        The env `LyapunovTask-v0`, inside Gymnasium's usual wrappers.

    Raises:
        InputError: If the task cannot be loaded, or a keyword's value does not suit it.

    Example:
        >>> from gym_lyapunov import make_env
        >>> env = make_env("cartpole")
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
        >>> observation.shape, env.action_space.shape
        ((2,), (1,))
    """
    return gym.make(TASK_ID, task=task, disable_env_checker=keywords.get("vector"), **keywords)
