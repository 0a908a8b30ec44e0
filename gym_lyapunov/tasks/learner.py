"""A spec's choice of learner."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.rewards.lyapunov import TOLERANCE
from gym_lyapunov.schema import Numbers, Positive, Seconds, Strict
from gym_lyapunov.tasks.baselines import Fixed, Given


class Learner(Strict):
    """How the learned controller is trained. The defaults need no tuning.

    Attributes:
        algorithm: The training algorithm. If `settings` or `envs` is given, the default is `maxmin_ppo`.
        reward: What it learns from. Only `aplr_ppo` takes another reward than `objectives`.
        P: The matrix of a Lyapunov reward's quadratic function, by default from the Riccati equation.
        tolerance: The value of that function up to which the reward counts the plant as at its equilibrium.
        subcontrollers: The two controllers that `maxmin_fuzzy` blends, written like baselines.
        correct: Whether to learn a correction to the best classical controller. By default, if `max_min`.
        refine: Whether to go on after PPO by the plant's gradient. By default, if `max_min`.
        steps: The number of steps in the first stage of training. By default it follows from the task.
        envs: The number of PPO's parallel envs.
        episode: The length of a training episode in seconds. By default it follows from the task.
        settings: Keywords for the algorithm's constructor.
    """

    algorithm: Literal["maxmin_apg", "maxmin_ppo", "aplr_ppo", "maxmin_fuzzy"] = "maxmin_apg"
    reward: Literal["objectives", "lyapunov", "lyapunov_fuzzy"] = "objectives"
    P: Numbers | None = None
    tolerance: Positive = TOLERANCE
    subcontrollers: list[Given] = Field(default_factory=list)
    correct: bool | None = None
    refine: bool | None = None
    steps: PositiveInt | None = None
    envs: Annotated[int, Field(ge=1, le=4096)] | None = None
    episode: Seconds | None = None
    settings: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _settings_are_ppos(cls, data: object) -> object:
        """Choose PPO for a spec that gives `settings` or `envs`, and names no algorithm."""
        if isinstance(data, Mapping) and not data.get("algorithm") and (data.get("settings") or data.get("envs")):
            return {**data, "algorithm": "maxmin_ppo"}
        return data

    @property
    def max_min(self) -> bool:
        """Whether it is `maxmin_apg` or `maxmin_ppo`, which by default learn a correction to a tuned controller."""
        return self.algorithm in ("maxmin_apg", "maxmin_ppo")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.algorithm == "maxmin_apg" and self.envs is not None:
            raise InputError("maxmin_apg steps no envs. Write settings: {n_runs: ...} for the runs of each update.")
        if self.algorithm != "aplr_ppo" and self.reward != "objectives":
            raise InputError(f"{self.algorithm} learns from the objectives. For reward {self.reward}, use aplr_ppo.")
        if len(self.subcontrollers) != (2 if self.algorithm == "maxmin_fuzzy" else 0):
            raise InputError("maxmin_fuzzy needs two subcontrollers, and no other algorithm takes any")
        if any(isinstance(each, Fixed) and each.tune for each in self.subcontrollers):
            raise InputError("subcontrollers are not tuned. Tune each as a baseline, and give its file here.")
        return self
