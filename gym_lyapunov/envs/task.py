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
from gym_lyapunov.objectives.scorecard import RunContext
from gym_lyapunov.rewards import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards.lyapunov import StateFunction, StepTerms
from gym_lyapunov.rewards.satisfaction import band_potentials, log_potential
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.tasks import Task, load_task

TASK_ID = "LyapunovTask-v0"
_WANDERING_ROOM = 0.8  # an unjudged start lies within this fraction of the way to each limit
_SHARED_WEIGHT = 0.25  # on the potential that all objectives share, relative to each one's own
_SHARPNESS = 400  # the shared potential is quadratic within a twentieth of a full-size error
_UNLIMITED_TABLE = 1.5  # where a state has no limit, the fuzzy table spans this many of its scales either way
_LARGEST_FRACTION = 0.99  # for the keywords that must stay below 1


class TaskEnv(PlantEnv):
    """The env of any task, registered as `LyapunovTask-v0`. Each episode draws one of the task's cases.

    - **Observation:** the scaled error of each state. A task with sensors, scenarios or dead time gives the scaled
      sensors and set-points instead or, with `base`, that controller's estimate. See also `progress`.
    - **Action:** the inputs, with -1 to 1 spanning their limits. With `base`, it is a correction to that controller.
      Otherwise, if the spec's learner has subcontrollers, it is the weight between them.
    - **Reward:** the one that the spec's learner names. By default its return is the smallest satisfaction, and an
      episode that exceeds a limit returns less than 0.
    - **End:** terminated past a limit. After `episode` seconds it is terminated under the default reward, and truncated
      under the Lyapunov ones.

    Args:
        task: A `Task`, the path of a spec file, or a built-in name. It must be given.
        base: A controller or its file, which the action then corrects. Default None.
        hold: The number of plant steps for which one action is held, from 1 to 200. Default 1.
        episode: The length of an episode in seconds. Default None, for the task's horizon.
        shaping: The weight on the default reward's dense term, at least 0. Default 1.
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
        progress: Whether, under the default reward, the observation ends with t / horizon and the satisfaction that
            each objective can still reach. Only a policy without those can be proved. Default None, which is True for
            an ideal loop without percentages and False for any other, since no sensor gives them.
        vector: Whether the default reward has an entry for each objective. Default False.
        render_mode: "rgb_array" or "human". Default None.

    Raises:
        InputError: If there is no task, a keyword is out of range, `base` does not fit the task, `gate` or
            `trained_range` has no `base`, or `vector` is asked of a Lyapunov reward.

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
        task = load_task(task)
        self.task = task
        wander = flag("wander", wander)
        progress = flag("progress", task.ideal and not task.has_percentages if progress is None else progress)
        if progress and task.has_percentages:
            raise InputError(
                "progress: a controller does not know the size of the step, so it cannot observe a percentage"
            )
        vector = flag("vector", vector)
        card = task.scorecard
        if episode is not None:
            steps = round(number("episode", episode, task.plant.dt) / task.plant.dt)
            card = Scorecard(**{**dict(card), "steps": steps})
        pays_objectives = task.learner.reward == "objectives"
        if vector and not pays_objectives:
            raise InputError(f"the {task.learner.reward} reward is one number, so vector must be False")
        weight = number("shaping", shaping, 0)
        discount = None if discount is None else number("discount", discount, 0, 1)
        boxes, judged = _wandering(task) if wander else (task.case_set.boxes, task.case_set.judged)
        reward: ObjectiveReward | StepReward
        if pays_objectives:
            reward = ObjectiveReward(_potentials(task, weight), not vector, discount)
        else:
            reward = StepReward(paper_reward(task))
        if base is not None:
            base = base if isinstance(base, Controller) else load_controller(base)
            base.require_fit(task.plant)
            task.require_readings(base)
        features = features_of(task, base, card if pays_objectives and progress else None)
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
            corners=number("corners", corners, 0, _LARGEST_FRACTION),
            frame=None if task.ideal else task.frame,
            state_scale=task.scaling.x,
            input_error=number("input_error", input_error, 0, _LARGEST_FRACTION),
            delay_error=number("delay_error", delay_error, 0, _LARGEST_FRACTION),
        )
        super().__init__(model, render_mode)
        if not pays_objectives:
            self.time_limit = -(-card.steps // model.hold)  # rounded up


def riccati_function(task: Task) -> StateFunction:
    """Build a Lyapunov function from the cost to go of the LQR with unit weights in scaled units.

    Args:
        task: Gives the linear model and the scales.

    Returns:
        V of the state's error from the equilibrium, in the plant's own units. It is at most 1 for an error of one
        scale in any one state.
    """
    scaling = task.scaling
    _, p = scaling.regulator(np.ones(len(scaling.x)), np.ones(len(scaling.u)))
    symmetric = (p + p.T) / 2
    normalised = symmetric / np.diag(p).max()
    return lyapunov_function(normalised / np.outer(scaling.x, scaling.x))


def fuzzy_rules(task: Task) -> RuleTable | None:
    """Stretch the paper's fuzzy table over a task's state limits.

    Args:
        task: A task whose states are a position and its rate.

    Returns:
        The table, on the errors from the equilibrium. None unless the task's learner asks for `lyapunov_fuzzy`.

    Raises:
        InputError: If it asks for that, and the plant does not have two states.
    """
    if task.learner.reward != "lyapunov_fuzzy":
        return None
    if task.plant.n_states != 2:
        raise InputError("the fuzzy table takes two states, a position and its rate. Use reward: lyapunov.")
    room = np.abs(task.plant.state_limits - task.operating_point.x).max(axis=0)
    return cartpole_rules(*np.where(np.isfinite(room), room, _UNLIMITED_TABLE * task.scaling.x))


def paper_reward(task: Task) -> StepTerms:
    """Build the Lyapunov or Lyapunov-fuzzy reward that a task's learner asks for.

    Args:
        task: Its learner's `P` gives V. Without one, `riccati_function` does.

    Returns:
        The function `(x, next x, violated) -> terms`, which measures the states from the nominal equilibrium.

    Raises:
        InputError: If `P` or the fuzzy table does not fit the plant.
    """
    with located("learner"):
        value = riccati_function(task) if task.learner.P is None else lyapunov_function(task.learner.P)
        value(task.operating_point.x)  # refuses a P of the wrong size here, where the message can name the learner
        reward = LyapunovFuzzy(value, fuzzy_rules(task), tolerance=task.learner.tolerance)
    equilibrium = task.operating_point.x
    return lambda x, x_next, violated: reward(x - equilibrium, x_next - equilibrium, violated)


def _wandering(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The task's boxes and one more, in which every state ranges over its own scale and no objective is judged."""
    box = task.case_set.box_from(np.zeros((2, task.plant.n_states)))
    room = task.operating_point.x + _WANDERING_ROOM * (task.plant.state_limits - task.operating_point.x)
    box[:, : task.plant.n_states] = np.clip(task.operating_point.x + [[-1], [1]] * task.scaling.x, *room)
    boxes = np.concatenate([task.case_set.boxes, box[None]])
    judged = np.vstack([task.case_set.judged, np.zeros(len(task.objectives), dtype=bool)])
    return boxes, judged


def _potentials(task: Task, weight: float) -> Callable[[Vector, RunContext], Vector]:
    """Each objective's own potential, plus a shared one that pays for any fall in the Lyapunov function."""
    value = riccati_function(task)

    def potentials(signals: Vector, context: RunContext) -> Vector:
        error = signals[: task.plant.n_states] - task.operating_point.x
        shared = log_potential(_SHARPNESS * value(error))
        return weight * (band_potentials(task.scorecard, signals, context) + _SHARED_WEIGHT * shared)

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
