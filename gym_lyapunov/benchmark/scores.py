"""`score_policy`, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import gymnasium as gym
import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.benchmark.episodes import Results, run_episodes
from gym_lyapunov.benchmark.policies import Policy
from gym_lyapunov.benchmark.references import references_of
from gym_lyapunov.controllers import Controller
from gym_lyapunov.envs import is_ours
from gym_lyapunov.envs.task import TaskEnv
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.tasks import Task

TRAINING_KEYWORDS = frozenset({"episode", "max_episode_steps", "corners", "wander", "input_error", "delay_error"})
"""They change only which episodes training sees. A score ignores them, so they may be passed along."""
EnvMaker = Callable[..., TaskEnv]


@dataclass(frozen=True)
class PolicyScore(Results):
    """How a policy does on the fixed cases of a task's env. It has the fields of `Results`.

    The test of robustness and the references are run when they are first asked for.
    """

    _task: Task = field(repr=False, compare=False)
    _make: EnvMaker = field(repr=False, compare=False)
    _policy: Policy = field(repr=False, compare=False)

    @cached_property
    def under_errors(self) -> Results | None:
        """The same cases under the input and delay errors of the task's margins, or None if it asks for none."""
        task = self._task
        if (margins := task.asked_margins) is None:
            return None
        cases, errors = ModelErrors(task, seed=0).drawn(final_cases(task))
        if not len(errors):
            return None
        env = self._make(input_error=margins.input_error, delay_error=margins.delay_error)
        return run_episodes(env.model, self._policy, cases, errors)

    @property
    def robust(self) -> bool:
        """Whether every run keeps the limits and ends within its settling bands, with and without those errors.

        Where a task has no settling band, every run must score above 0 instead.
        """
        has_a_band = self._task.scorecard.settles.any()
        results = [each for each in (self, self.under_errors) if each is not None]
        return not any(each.exceeded or each.unsettled or not (has_a_band or each.score) for each in results)

    @cached_property
    def references(self) -> dict[str, "PolicyScore"]:
        """The tuned `pid`, `lqr` and `mpc` on the same cases, where they stabilise the plant, and any baselines."""
        env = self._make()
        return {name: _of_a_controller(env, controller) for name, controller in references_of(env).items()}


def score_policy(env_id: str, policy: Policy | Controller, **keywords: object) -> PolicyScore:
    """Score any policy on a task's env, by one episode from each of a fixed set of cases.

    The cases are those of `score`: the corners of each scenario's ranges, and 256 points inside them that no training
    draws. The policy's actions are its most likely ones.

    Args:
        env_id: A job of the suite, such as "Heater-v1"; or "LearnableTask-v0", with the keyword `task`.
        policy: A model with SB3's `predict`, which may be recurrent or take a stack of frames; or a function from a
            batch of observations to a batch of actions, with a `reset(n)` if it has memory; or a `Controller`. A model
            that still has its `VecNormalize` is scored under that.
        **keywords: The env's keywords in training, such as `base` or `memory`. Those that only choose the episodes of
            training are ignored.

    Returns:
        The worst and the mean score, each objective's measures, a test of robustness, and the classical references.

    Raises:
        InputError: If the env is not a task's, or the policy does not fit it.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import score_policy
        >>> result = score_policy("DeadTime-v1", lambda observations: np.zeros((len(observations), 1)))
        >>> result.score, result.references["pid"].score > 0.5
        (0.0, True)
    """
    make = _maker(env_id, keywords)
    return _of_a_controller(make(), policy) if isinstance(policy, Controller) else _scored(make, policy)


def _maker(env_id: str, keywords: Mapping[str, object]) -> EnvMaker:
    require_known("env", [env_id], [name for name in gym.registry if is_ours(name)])
    kept = {name: value for name, value in keywords.items() if name not in TRAINING_KEYWORDS}

    def make(**errors: float) -> TaskEnv:
        env = gym.make(env_id, **{**kept, **errors}).unwrapped  # type: ignore[arg-type]
        if not isinstance(env, TaskEnv):
            raise InputError(
                f"{env_id} has no spec to score on. Use a job of the suite, or LearnableTask-v0 with a task."
            )
        return env

    return make


def _scored(make: EnvMaker, policy: Policy) -> PolicyScore:
    env = make()
    results = run_episodes(env.model, policy, final_cases(env.task))
    return PolicyScore(**vars(results), _task=env.task, _make=make, _policy=policy)


def _of_a_controller(env: TaskEnv, controller: Controller) -> PolicyScore:
    """A controller runs as the base of an env that does not correct it, so it is measured exactly as a policy is."""
    env.task.require_fit(controller)
    n_inputs = env.task.plant.n_inputs
    make = partial(TaskEnv, task=env.task, base=controller, reward="satisfaction", progress=False)
    return _scored(make, lambda observations: np.zeros((len(observations), n_inputs)))
