"""The schema of a study's file, and reading one."""

import pkgutil
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
from pydantic import Field, PositiveInt
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_lyapunov.envs.task import LEARNABLE_TASK_ID, TASK_ID
from gym_lyapunov.errors import InputError, flag, located, require_known, unknown
from gym_lyapunov.files import PathLike, read_yaml
from gym_lyapunov.schema import Number, Strict
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from gym_lyapunov.tasks.margins import AskedMargins
from sb3_ext.workflows import hyperparams

STUDIES = Path(__file__).parent / "studies"
ALGORITHMS = {**hyperparams.ALGORITHMS, "ppo": PPO, "a2c": A2C, "sac": SAC, "td3": TD3, "ddpg": DDPG, "dqn": DQN}
CONTRIB = {"ppo_lstm": "RecurrentPPO", "tqc": "TQC", "trpo": "TRPO", "qrdqn": "QRDQN", "ars": "ARS", "crossq": "CrossQ"}
"""The algorithms of sb3-contrib, by their names in rl-zoo."""
_MAX_FRAMES = 256


def algorithm_of(name: str) -> type[BaseAlgorithm]:
    """Find an arm's algorithm.

    Args:
        name: A key of `ALGORITHMS` or `CONTRIB`, or an import path such as `my_module:MyAlgorithm`.

    Returns:
        The class.

    Raises:
        InputError: If the name is unknown, or its path gives no algorithm of Stable-Baselines3.
    """
    if name.isidentifier():
        require_known("algo", [name], [*ALGORITHMS, *CONTRIB])
    try:
        found = ALGORITHMS.get(name) or pkgutil.resolve_name(
            f"sb3_contrib:{CONTRIB[name]}" if name in CONTRIB else name
        )
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"algo: {name} cannot be imported: {error}") from None
    if not (isinstance(found, type) and issubclass(found, BaseAlgorithm)):
        raise InputError(f"algo: {name} is no subclass of Stable-Baselines3's BaseAlgorithm")
    return found


class Success(Strict):
    """The criterion by which a run has converged.

    Attributes:
        at_least: The mean measure that must be reached.
        window: The number of consecutive episodes in that mean. The run converges at the last of them.
    """

    at_least: Number
    window: PositiveInt = 1


class Change(Strict):
    """A second phase of a run, in which the trained model goes on learning in a changed env.

    Attributes:
        env_kwargs: The env's keywords that change.
    """

    env_kwargs: dict[str, Any]


class Arm(Strict):
    """An algorithm, an env and their settings, to be run on each seed.

    Attributes:
        algo: A name such as "aplr_ppo", "sac" or "ppo_lstm", or an import path such as `my_module:MyAlgorithm`.
        env: An env id, or `module:Id` for one that a module registers.
        n_timesteps: The timesteps of training, in each phase.
        n_envs: The number of envs that are stepped together.
        policy: The policy's name in SB3.
        env_kwargs: The keywords for `gym.make`.
        env_wrapper: A wrapper's dotted name, a mapping from that name to its keywords, or a list of those.
        normalize: Whether to train under VecNormalize, or its keywords.
        frame_stack: The number of observations that the policy sees at once.
        keep_best: Whether a run on a task's env ends with its best policy by the score; see `BestScoreCallback`.
        max_episodes: Training stops soon after this many episodes, and later ones are not reported.
        measure: What an episode is judged by: "return", or a key of `info` to sum.
        success: When a run counts as converged. The fuzzy learner needs none.
        eval_episodes: The episodes on which the last policy is evaluated.
        score: A task on which the last policy is scored as a controller.
        then: A second phase, which is then the one that is reported.
        group: Arms of the same group share a plot and a table.
        max_seeds: For a slow arm, the most seeds on which it runs.
        settings: The remaining keys, which go to the algorithm.
    """

    algo: str
    env: str
    n_timesteps: PositiveInt
    n_envs: Annotated[int, Field(ge=1, le=4096)] = 1
    policy: str = "MlpPolicy"
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    env_wrapper: Any = None
    normalize: bool | dict[str, Any] = False
    frame_stack: Annotated[int, Field(ge=1, le=_MAX_FRAMES)] = 1
    keep_best: bool = False
    max_episodes: PositiveInt | None = None
    measure: str = "return"
    success: Success | None = None
    eval_episodes: PositiveInt = 5
    score: Task | None = None
    then: Change | None = None
    group: str = ""
    max_seeds: PositiveInt | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class DesignArm(Strict):
    """A whole design without its proofs: the tuned and the learned controllers, and the performance bound.

    Attributes:
        design: The task.
        group: Arms of the same group share a plot and a table.
    """

    design: Task
    group: str = ""

    @property
    def measure(self) -> str:
        """The name of what its runs are judged by, which is always "score"."""
        return "score"


class _File(Strict):
    title: str = ""
    note: str = ""
    seeds: Annotated[int, Field(ge=1, le=10_000)] = 10
    margins: AskedMargins | None = None  # in place of those of the specs, for the tuned PID and LQR
    defaults: dict[str, Any] = Field(default_factory=dict)
    arms: Annotated[dict[str, dict[str, Any] | None], Field(min_length=1, max_length=200)]


class Plan(Strict):
    """A study that has been read and checked.

    Attributes:
        source: The path or built-in name that was given.
        title: The report's title. The default is the file's name.
        note: Text for the report.
        seeds: The number of seeds for each arm.
        arms: The arms by name.
        written: Each arm as the file has it, with the defaults filled in.
    """

    source: str
    title: str
    note: str
    seeds: int
    arms: dict[str, Arm | DesignArm]
    written: dict[str, dict[str, Any]]

    def seeds_of(self, name: str, seeds: int) -> range:
        """List the seeds on which an arm runs.

        Args:
            name: The arm's name.
            seeds: The study's number of seeds.

        Returns:
            The first of those, up to the arm's `max_seeds`.
        """
        arm = self.arms[name]
        return range(min(seeds, arm.max_seeds) if isinstance(arm, Arm) and arm.max_seeds else seeds)

    @property
    def scored_tasks(self) -> dict[str, Task]:
        """The tasks on which an arm is scored and none is designed, by name, or by path where two have one name."""
        designed = {str(written.get("design")) for written in self.written.values()}
        scored = {
            str(self.written[name]["score"]): arm.score
            for name, arm in self.arms.items()
            if isinstance(arm, Arm) and arm.score
        }
        tasks = {path: task for path, task in scored.items() if path not in designed}
        names = [task.name for task in tasks.values()]
        return {task.name if names.count(task.name) == 1 else path: task for path, task in tasks.items()}


def load_plan(study: PathLike) -> Plan:
    """Read and check a study.

    Args:
        study: A YAML file, or the name of a built-in study. Specs and modules in it are found beside the file.

    Returns:
        The study, with its tasks loaded.

    Raises:
        InputError: If it is not found, or is invalid.
    """
    names = sorted(path.stem for path in STUDIES.glob("*.yaml"))
    path = STUDIES / f"{study}.yaml" if study in names and not Path(study).is_file() else Path(study)
    if not path.exists() and not path.suffix:
        raise unknown("study", str(study), names)
    data = read_yaml(path)
    if (folder := str(path.parent.resolve())) not in sys.path and path.parent != STUDIES:
        sys.path.append(folder)  # for the modules that it names. Local workers inherit the path
    with located(study):
        file = _File.model_validate(data)

        @cache
        def task(spec: str) -> Task:
            """Tasks are loaded here and travel with the arm, so workers need none of the files."""
            return load_task(spec if spec in BUILT_IN else path.parent / spec)

        def judged_on(spec: str) -> Task:
            return task(spec) if file.margins is None else task(spec).with_margins(file.margins)

        written = {}
        arms = dict[str, Arm | DesignArm]()
        for name, own in file.arms.items():
            with located(f"arms.{name}"):
                if own and "design" in own:
                    written[name] = own
                    arms[name] = DesignArm.model_validate({**own, "design": judged_on(str(own["design"]))})
                else:
                    written[name] = hyperparams.numeric(_with_the_shipped_config({**file.defaults, **(own or {})}))
                    arms[name] = _arm(written[name], task, judged_on)
    return Plan(
        source=str(study), title=file.title or path.stem, note=file.note, seeds=file.seeds, arms=arms, written=written
    )


def _with_the_shipped_config(written: dict[str, Any]) -> dict[str, Any]:
    """The settings of a zoo config for the arm's env, under its own. `shipped: true` names its algorithm's config."""
    own = {key: value for key, value in written.items() if key != "shipped"}
    names = sorted(path.stem for path in hyperparams.CONFIGS.glob("*.yml"))
    name = written.get("shipped", False)
    if name not in names:
        if not flag("shipped, unless it names a config,", name):
            return own
        name = own.get("algo")
        require_known("algo with a shipped config", [name], names)
    configs = read_yaml(hyperparams.CONFIGS / f"{name}.yml")
    require_known("env with a shipped config", [own.get("env")], configs)
    shipped = configs[own["env"]]
    both = [key for key in shipped if isinstance(shipped[key], dict) and isinstance(own.get(key), dict)]
    return {**shipped, **own, **{key: {**shipped[key], **own[key]} for key in both}}


def _arm(written: dict[str, Any], task: Callable[[str], Task], judged_on: Callable[[str], Task]) -> Arm:
    if "algo" not in written:
        raise InputError(f"give an algo: one of {', '.join([*ALGORITHMS, *CONTRIB])}, or module:Class")
    algorithm = algorithm_of(str(written["algo"]))
    own = Arm.model_fields.keys() - {"settings"}
    hyperparams.check_keys(written, algorithm, sorted(own))
    written = hyperparams.checked(written, algorithm)
    fields = {key: value for key, value in written.items() if key in own}
    if fields.get("score") is not None:
        fields["score"] = judged_on(str(fields["score"]))
    arm = Arm.model_validate({**fields, "settings": {key: value for key, value in written.items() if key not in own}})
    if arm.algo == "maxmin_apg" and (arm.success or arm.max_episodes):
        raise InputError("maxmin_apg steps no episodes, so it takes neither success nor max_episodes")
    if ":" not in arm.env:  # `module:Id` registers itself
        require_known("env", [arm.env], gym.registry)
    if arm.env in (TASK_ID, LEARNABLE_TASK_ID) and "task" in arm.env_kwargs:
        arm.env_kwargs["task"] = task(str(arm.env_kwargs["task"]))
    return arm
