"""The runs of `MaxMinPPO` that make up the front of an env."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.envs import is_ours
from gym_lyapunov.errors import InputError
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.callbacks.evaluation import evaluate_objectives
from sb3_ext.envs.vec_env import PlantVecEnv
from sb3_ext.envs.vector_rewards import SHAPED, MinReturn, objective_names, vectors_of
from sb3_ext.policies import Weights, load_weights, weights_of
from sb3_ext.workflows.front.episodic_vec_env import EpisodicVecEnv
from sb3_ext.workflows.front.imitation import LuckyEpisodes, imitating
from sb3_ext.workflows.front.search import Gap, Point, Run
from sb3_ext.workflows.pools import undisturbed

AnyEnv = gym.Env[object, object]
EnvSource = EnvSpec | AnyEnv | Callable[[], AnyEnv]

N_ENVS = 16
_FIRST_FRACTION = 0.3  # of all steps, for the runs that begin with nothing
_CHECKS = 8  # policies that a run offers, at even intervals
_MOST_IMITATED = 64  # episodes of one run
_OWN_WEIGHT = 0.9  # in a first run that looks for the best of one objective
_PROBES = 4  # copies of an env, with different seeds, that must agree for it to count as deterministic
_PROBED_STEPS = 250
_REPEATS = 3  # episodes of a chosen policy that must agree too
EPISODES = 32  # by default, for the returns of a policy on an env that is not deterministic
_SELECTION_SEED = 1_000_000  # of the episodes on which policies are compared, far above those of training
_FINAL_SEED = 2_000_000  # of those on which the chosen ones are reported

# Runs are short, so rollouts are too, and steps are larger than `MaxMinPPO`'s own.
_CONTINUOUS = {"n_steps": 128, "learning_rate": LinearSchedule(1e-3, 0.0, 1.0)}
_DISCRETE = {"n_steps": 32, "learning_rate": 2e-3, "ent_coef": 0.1}
_LOWEST_LOG_STD = -1.0  # relative to a new policy's: a run that starts from another's policy must explore again


@dataclass(frozen=True)
class Problem:
    """An env and the settings for learning it. It travels to the workers.

    Attributes:
        source: The env's registration, or an env to copy, or a function that makes one.
        keywords: Those for `gym.make`.
        settings: Those for `MaxMinPPO`, over the defaults.
        episodes: The number over which a policy's returns are averaged while policies are compared.
    """

    source: EnvSource
    keywords: Mapping[str, object]
    settings: Mapping[str, object]
    episodes: int

    @property
    def is_compiled(self) -> bool:
        """Whether it is one of this package's envs, whose rollouts run in a kernel."""
        return isinstance(self.source, EnvSpec) and is_ours(self.source.id)

    def single_env(self) -> AnyEnv:
        """Make one copy of the env."""
        if isinstance(self.source, EnvSpec):
            return gym.make(self.source, disable_env_checker=True, **self.keywords)  # type: ignore[arg-type]
        if not isinstance(self.source, gym.Env):
            return self.source()
        try:
            return copy.deepcopy(self.source)
        except TypeError as error:
            raise InputError(f"the env cannot be copied ({error}). Give a function that makes it.") from None

    def vec_env(self, n_envs: int) -> VecEnv:
        """Make a vector env.

        Args:
            n_envs: The number of copies.

        Returns:
            The env, with the vector of rewards in its `info`.
        """
        if isinstance(self.source, EnvSpec) and self.is_compiled:
            return PlantVecEnv(self.source.id, n_envs, **self.keywords)
        return EpisodicVecEnv([lambda: MinReturn(self.single_env())] * n_envs)

    def model(self, env: VecEnv, seed: int | None, /, **aim: object) -> MaxMinPPO:
        """Build a learner.

        Args:
            env: Its env.
            seed: Its seed.
            **aim: Further keywords of `MaxMinPPO`.

        Returns:
            The model.
        """
        defaults = _CONTINUOUS if isinstance(env.action_space, spaces.Box) else _DISCRETE
        policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
        settings = {"policy": policy, **defaults, "device": "cpu", **self.settings, **aim}
        return MaxMinPPO(env=env, seed=seed, checkpoint_path=False, **settings)  # type: ignore[arg-type]

    def models_of(self, policies: Sequence[Weights]) -> list[MaxMinPPO]:
        """Rebuild policies.

        Args:
            policies: The weights of each.

        Returns:
            Models that can be saved, converted or trained further. They share one env.
        """
        env = self.vec_env(N_ENVS)
        with th.random.fork_rng([]):
            models = [self.model(env, None) for _ in policies]
        for model, weights in zip(models, policies, strict=True):
            load_weights(model.policy, weights)
        return models


class EnvLearner:
    """Shares out a budget of steps among runs of `MaxMinPPO`.

    Args:
        problem: The env and the settings.
        total_timesteps: The steps of all runs together.
        n_gaps: The number of runs after the first ones.
        seed: Seeds every run.
        may_save_episodes: Whether one episode may stand for all, where the env seems deterministic.

    Attributes:
        objectives: Their names.
        problem: The one that was given, with a single episode if the env is deterministic.

    Raises:
        InputError: If the env's reward is a float, or a setting is refused.
    """

    def __init__(self, problem: Problem, total_timesteps: int, n_gaps: int, seed: int, may_save_episodes: bool) -> None:
        try:
            env = problem.vec_env(N_ENVS)
        except TypeError as error:  # how Gymnasium refuses a keyword
            raise InputError(f"the env cannot be made: {error}") from None
        if getattr(env.action_space, "start", np.zeros(1)).any():
            raise InputError("Stable-Baselines3 counts discrete actions from 0, so the action space must start there")
        try:
            self.objectives = objective_names(env)
        except InputError:
            raise InputError(
                "a Pareto front needs a reward for each objective, and this env's reward is one float. Return a 1-D "
                'array as the reward, or put one in info["vector_reward"].'
            ) from None
        self._seed = seed
        self._total_timesteps = total_timesteps
        self._n_gaps = n_gaps
        with undisturbed():
            model = problem.model(env, seed)  # it refuses bad settings before any worker starts
            if problem.settings and model.learn(0).backend_in_use == "torch":  # it says why, once for all runs
                problem = replace(problem, settings={**problem.settings, "backend": "torch"})
        env.close()
        self._episodes = problem.episodes
        with closing(problem.vec_env(_PROBES)) as probes:
            is_deterministic = may_save_episodes and _is_deterministic(probes, seed)
        self.problem = replace(problem, episodes=1) if is_deterministic else problem

    def first_runs(self) -> list[Run[Weights]]:
        """A run for each objective, which nearly ignores the others, and one that weighs them all alike."""
        size = len(self.objectives)
        favouring = np.where(np.eye(size), _OWN_WEIGHT, (1 - _OWN_WEIGHT) / (size - 1))
        aims = [{"weights": weights, "weight_rate": 0} for weights in (np.ones(size), *favouring)]
        steps = round(self._total_timesteps * (_FIRST_FRACTION if self._n_gaps else 1) / len(aims))
        nothing = np.zeros((0, size))
        seeds = (self._seed_of(0, number) for number in range(len(aims)))
        return [
            partial(_run, self.problem, seed, steps, aim, None, nothing) for seed, aim in zip(seeds, aims, strict=True)
        ]

    def runs_into(self, gap: Gap[Weights], known: Sequence[Point[Weights]], number: int) -> list[Run[Weights]]:
        """One run from the nearest policy, whose satisfactions are 0 at the gap's corner."""
        levels = [{"bad": bad, "good": good} for bad, good in zip(gap.corner, gap.corner + gap.scale, strict=True)]
        steps = round(self._total_timesteps * (1 - _FIRST_FRACTION) / self._n_gaps)
        returns = np.array([point.returns for point in known])
        aim = {"satisfaction": levels}
        return [partial(_run, self.problem, self._seed_of(1, number), steps, aim, gap.nearest.solution, returns)]

    def _seed_of(self, *place: int) -> int:
        return int(np.random.default_rng([self._seed, *place]).integers(_SELECTION_SEED - N_ENVS))

    def confirmed(self, points: Sequence[Point[Weights]]) -> list[Point[Weights]]:
        """Measure policies again on new episodes, since the choice among many favours the lucky ones.

        Args:
            points: The chosen policies.

        Returns:
            The same, with new returns. Their episodes follow each other in one env, since copies of an env may share
            their random numbers. Noise may show only under a good policy, so a single episode is never trusted.
        """
        n_envs = N_ENVS if self.problem.is_compiled else 1
        with undisturbed(), closing(self.problem.vec_env(n_envs)) as env:
            (model,) = self.problem.models_of([points[0].solution])
            measure = partial(evaluate_objectives, model, env, deterministic=True, seed=_FINAL_SEED)
            confirmed = []
            for point in points:
                load_weights(model.policy, point.solution)
                found = measure(_REPEATS if self.problem.episodes == 1 else self._episodes)
                if self.problem.episodes == 1 and np.ptp(found.returns, axis=0).any():
                    found = measure(self._episodes)
                confirmed.append(point._replace(returns=found.means))
        return confirmed


def _is_deterministic(env: VecEnv, seed: int) -> bool:
    """Whether copies with different seeds give the same observations and rewards under the same random actions."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    env.seed(seed)
    env.reset()
    for _ in range(_PROBED_STEPS):
        observations, _, _, infos = env.step(np.stack([actions.sample()] * env.num_envs))
        parts = observations.values() if isinstance(observations, dict) else [observations]
        if any((np.asarray(part) != part[0]).any() for part in (*parts, vectors_of(infos, SHAPED, None))):
            return False
    return True


def _judged(model: MaxMinPPO, env: VecEnv, episodes: int) -> Point[Weights]:
    """The model's policy with the mean returns of its most likely actions, always on the same episodes."""
    found = evaluate_objectives(model, env, episodes, deterministic=True, seed=_SELECTION_SEED)
    return Point(found.means, weights_of(model.policy))


class _Checks(PeriodicCallback):
    def __init__(self, period: int, judge: Callable[[], Point[Weights]]) -> None:
        super().__init__(period)
        self._judge = judge
        self.points: list[Point[Weights]] = []

    def on_period(self) -> None:
        self.points.append(self._judge())


def _run(
    problem: Problem, seed: int, steps: int, aim: Mapping[str, object], start: Weights | None, known: np.ndarray
) -> list[Point[Weights]]:
    """Train once. Gives the policies along the way and at the end, and those that imitate its lucky episodes."""
    with (
        undisturbed(),
        closing(problem.vec_env(N_ENVS)) as env,
        closing(problem.vec_env(min(problem.episodes, N_ENVS))) as judging_env,
    ):
        is_deterministic = problem.episodes == 1
        imitates = isinstance(env.action_space, spaces.Discrete) and env.observation_space.shape is not None
        lucky = LuckyEpisodes(env, known, is_deterministic) if imitates else None
        model = problem.model(lucky or env, seed, **aim)
        if start is not None:
            fresh = weights_of(model.policy)
            explores = {
                name: np.maximum(start[name], fresh[name] + _LOWEST_LOG_STD) for name in start.keys() & {"log_std"}
            }
            load_weights(model.policy, start | explores)
        judge = partial(_judged, model, judging_env, problem.episodes)
        rollouts = -(-steps // (N_ENVS * model.n_steps))  # rounded up
        checks = _Checks(model.n_steps * (rollouts // _CHECKS + 1), judge)
        # Without noise, training's own episodes show what the policies along the way can do, at no further cost.
        model.learn(steps, None if lucky and is_deterministic else checks, log_interval=None)
        points = [judge(), *checks.points]
        for episode in lucky.episodes[-_MOST_IMITATED:] if lucky else []:
            with imitating(model.policy, episode) as repeats_it:
                is_known = is_deterministic and repeats_it and episode.is_whole
                points.append(Point(episode.returns, weights_of(model.policy)) if is_known else judge())
        return points
