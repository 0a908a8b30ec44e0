"""Study files."""

from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
from pydantic import Field, PositiveInt
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

from gym_lyapunov.envs.task import TASK_ID
from gym_lyapunov.errors import InputError, located, require_known, unknown
from gym_lyapunov.files import PathLike, read_yaml
from gym_lyapunov.schema import Number, Strict
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from gym_lyapunov.tasks.margins import AskedMargins
from sb3_ext.workflows import hyperparams

STUDIES = Path(__file__).parent / "studies"
ALGORITHMS = {**hyperparams.ALGORITHMS, "ppo": PPO, "a2c": A2C, "sac": SAC, "td3": TD3, "ddpg": DDPG, "dqn": DQN}


class Success(Strict):
    """A run has converged at the episode that completes `window` in a row whose mean measure is `at_least` this."""

    at_least: Number
    window: PositiveInt = 1


class Change(Strict):
    """A second phase, in which the trained model goes on learning in an env with these keywords changed."""

    env_kwargs: dict[str, Any]


class Arm(Strict):
    """One thing to compare. `settings` holds the keys that go to the algorithm."""

    algo: str
    env: str
    n_timesteps: PositiveInt
    n_envs: Annotated[int, Field(ge=1, le=4096)] = 1
    policy: str = "MlpPolicy"
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    env_wrapper: Any = None
    normalize: bool | dict[str, Any] = False
    max_episodes: PositiveInt | None = None
    measure: str = "return"
    success: Success | None = None
    eval_episodes: PositiveInt = 5
    score: Task | None = None
    then: Change | None = None
    group: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)


class _File(Strict):
    title: str = ""
    note: str = ""
    seeds: Annotated[int, Field(ge=1, le=10_000)] = 10
    margins: AskedMargins | None = None  # in place of those of the specs, for the tuned PID and LQR
    defaults: dict[str, Any] = Field(default_factory=dict)
    arms: Annotated[dict[str, dict[str, Any] | None], Field(min_length=1, max_length=200)]


class Plan(Strict):
    """`written` is each arm as the file has it, with the defaults filled in."""

    source: str
    title: str
    note: str
    seeds: int
    arms: dict[str, Arm]
    written: dict[str, dict[str, Any]]

    @property
    def scored_tasks(self) -> dict[str, Task]:
        """Each spec on which an arm is scored: by its own name, or by its path as written where two share a name."""
        tasks = {str(self.written[name]["score"]): arm.score for name, arm in self.arms.items() if arm.score}
        names = [task.name for task in tasks.values()]
        return {task.name if names.count(task.name) == 1 else path: task for path, task in tasks.items()}


def load_plan(study: PathLike) -> Plan:
    """The study in a file, or a built-in one by name."""
    names = sorted(path.stem for path in STUDIES.glob("*.yaml"))
    path = STUDIES / f"{study}.yaml" if study in names and not Path(study).is_file() else Path(study)
    if not path.exists() and not path.suffix:
        raise unknown("study", str(study), names)
    data = read_yaml(path)
    with located(study):
        file = _File.model_validate(data)
        written = {name: hyperparams.numeric({**file.defaults, **(arm or {})}) for name, arm in file.arms.items()}
        arms = {}
        for name, arm in written.items():
            with located(f"arms.{name}"):
                arms[name] = _arm(arm, path.parent, file.margins)
    return Plan(
        source=str(study), title=file.title or path.stem, note=file.note, seeds=file.seeds, arms=arms, written=written
    )


def _arm(written: dict[str, Any], folder: Path, margins: AskedMargins | None) -> Arm:
    """Tasks are loaded here and travel with the arm, so workers need none of the files."""
    if "algo" not in written:
        raise InputError(f"give an algo: one of {', '.join(ALGORITHMS)}")
    require_known("algo", [written["algo"]], ALGORITHMS)
    own = Arm.model_fields.keys() - {"settings"}
    hyperparams.check_keys(written, ALGORITHMS[written["algo"]], sorted(own))
    written = hyperparams.checked(written, ALGORITHMS[written["algo"]])
    fields = {key: value for key, value in written.items() if key in own}

    def task(spec: Any) -> Task:
        return load_task(spec if spec in BUILT_IN else folder / str(spec))

    if fields.get("score") is not None:
        scored = task(fields["score"])
        fields["score"] = scored if margins is None else scored.with_margins(margins)
    arm = Arm.model_validate({**fields, "settings": {key: value for key, value in written.items() if key not in own}})
    if ":" not in arm.env:  # `module:Id` registers itself
        require_known("env", [arm.env], gym.registry)
    if arm.env == TASK_ID and "task" in arm.env_kwargs:
        arm.env_kwargs["task"] = task(arm.env_kwargs["task"])
    return arm
