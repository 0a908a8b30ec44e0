"""One run of one arm. It takes plain settings and gives plain data, so it can run on any worker."""

import ast
import io
import pickle
import pydoc
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.scores import measures_from
from gym_lyapunov.controllers import Controller
from gym_lyapunov.envs import is_ours
from gym_lyapunov.envs.batch import mark_with_the_wiring
from gym_lyapunov.envs.suite import SCORED_IDS
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.files import digest
from gym_lyapunov.report.study import HAS_MARGINS
from gym_lyapunov.report.wording import point
from gym_lyapunov.tasks import Task
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.backend.callbacks import PeriodicCallback
from sb3_ext.callbacks.evaluation import evaluate_objectives, normalised_as, run_episodes
from sb3_ext.callbacks.selection import BestScoreCallback
from sb3_ext.checkpoints import provenance
from sb3_ext.checkpoints.durable import Durable
from sb3_ext.checkpoints.normaliser import install_normaliser, normaliser_record
from sb3_ext.convert import to_controller
from sb3_ext.envs.vec_env import EpisodeLog, make_vec_env
from sb3_ext.envs.vector_rewards import MinReturn, layers
from sb3_ext.settings import typed
from sb3_ext.workflows import hyperparams
from sb3_ext.workflows.pools import undisturbed
from sb3_ext.workflows.study import design_run
from sb3_ext.workflows.study.plan import Arm, DesignArm, algorithm_of
from sb3_ext.workflows.study.policy_scores import policy_columns
from sb3_ext.workflows.study.sources import source_digests

_Wrapping = tuple[Callable[..., gym.Env[np.ndarray, np.ndarray]], dict[str, object]]

CURVE_POINTS = 500  # at most, in a run's learning curve
_SCORING = 2  # raise it when the same controller would get another score, so that stored runs are scored again
_DEFAULTS = {"maxmin_ppo": 2}  # likewise, when an algorithm's defaults change
_RELATIVE_ADVANTAGE = 1  # likewise, when what APLR is fed under normalised advantages changes
_EVALUATION_SEEDS = 1_000_000  # the first seed of evaluation, far above those of training
_MAX_EVALUATION_ENVS = 16
_EPISODE_CHECK_PERIOD = 2000  # steps of the vector env between checks of `max_episodes`
_ROUNDING = 1e-9


def _wrappers(arm: Arm) -> list[_Wrapping]:
    """Each of the arm's wrappers, with its keywords."""
    entries = arm.env_wrapper if isinstance(arm.env_wrapper, list) else list(filter(None, [arm.env_wrapper]))
    wrappers: list[_Wrapping] = []
    for entry in entries:
        name, settings = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, None)
        if not callable(wrapper := pydoc.locate(str(name))):
            raise InputError(f"env_wrapper: {name} cannot be imported. Give its full dotted name.")
        with located(f"env_wrapper: {name}"):
            wrappers.append((wrapper, typed(settings or {}, wrapper)))
    return wrappers


def _single_env(arm: Arm, keywords: dict[str, Any]) -> gym.Env[Any, Any]:
    env = gym.make(arm.env, disable_env_checker=True, **keywords)
    for wrapper, settings in _wrappers(arm):
        env = wrapper(env, **settings)
    return Monitor(MinReturn(env) if hasattr(env.unwrapped, "reward_space") else env)


def _vec_env(arm: Arm, n_envs: int, changes: dict[str, Any]) -> VecEnv:
    keywords = hyperparams.env_keywords(arm.env, {**arm.env_kwargs, **changes})
    if is_ours(arm.env) and arm.env_wrapper is None:
        return make_vec_env(arm.env, n_envs, **keywords)
    return DummyVecEnv([partial(_single_env, arm, keywords)] * n_envs)


def _training_env(arm: Arm, changes: dict[str, Any]) -> VecEnv:
    env = EpisodeLog(_vec_env(arm, arm.n_envs, changes), None if arm.measure == "return" else arm.measure)
    if arm.normalize is False:
        return _stacked(arm, env)
    gamma = {"gamma": arm.settings["gamma"]} if "gamma" in arm.settings else {}
    return _stacked(arm, VecNormalize(env, **{**gamma, **(arm.normalize if isinstance(arm.normalize, dict) else {})}))


def _stacked(arm: Arm, env: VecEnv) -> VecEnv:
    """As in rl-zoo, frames are stacked after they have been normalised."""
    if arm.frame_stack == 1:
        return env
    stacked = VecFrameStack(env, arm.frame_stack)
    if arm.env_wrapper is None and (model := provenance.env_model(env.unwrapped)) is not None:
        mark_with_the_wiring(stacked.observation_space, model)
    return stacked


def _policy_kwargs(text: str) -> dict[str, Any]:
    """The zoo's `dict(net_arch=[64], activation_fn=nn.ReLU)` form, read without running it."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
            return {keyword.arg: value(keyword.value) for keyword in node.keywords}
        return ast.unparse(node) if isinstance(node, ast.Attribute) else ast.literal_eval(node)

    try:
        return dict(value(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, TypeError):
        raise InputError(f"policy_kwargs: write a mapping, or dict(...) of plain values, not {text!r}") from None


def build(arm: Arm, seed: int) -> Any:
    """Build an arm's model, with its training env.

    Args:
        arm: The arm.
        seed: The model's seed.

    Returns:
        The untrained model, on the CPU.
    """
    settings = dict(arm.settings)
    if isinstance(settings.get("policy_kwargs"), str):
        settings["policy_kwargs"] = _policy_kwargs(settings["policy_kwargs"])
    algorithm = algorithm_of(arm.algo)
    if issubclass(algorithm, Durable):
        settings["checkpoint_path"] = False
    return algorithm(arm.policy, _training_env(arm, {}), seed=seed, device="cpu", **hyperparams.resolved(settings))


def fingerprint(arm: Arm | DesignArm, written: dict[str, Any]) -> str:
    """Check that an arm can be built, and hash what decides its results.

    Args:
        arm: The arm.
        written: Its settings as the study's file has them, with the defaults filled in.

    Returns:
        16 hexadecimal digits, which change with the settings, the plant, or the source of the user's env or wrappers.

    Raises:
        InputError: If the arm cannot be built, or its `measure` is unknown.
    """
    if isinstance(arm, DesignArm):
        return design_run.fingerprint(arm)
    try:
        env = build(arm, 0).get_env()
        if arm.then:
            _vec_env(arm, 1, arm.then.env_kwargs)
    except InputError:
        raise
    except (ValueError, TypeError, AssertionError, ImportError, gym.error.Error) as error:
        raise InputError(f"cannot be built: {error}") from None
    if arm.keep_best and not is_scored(arm):
        raise InputError("keep_best needs a job of the suite or LearnableTask-v0, without an env_wrapper")
    if arm.measure != "return":
        env.reset()
        info = env.unwrapped.step(np.stack([env.action_space.sample()] * env.num_envs))[3][0]
        require_known(
            "measure", [arm.measure], ["return", *(key for key, value in info.items() if np.ndim(value) == 0)]
        )
    task = arm.score and [
        arm.score.plant.digest,
        arm.score.case_set.boxes.tolist(),
        arm.score.scorecard.model_dump(mode="json"),
        arm.score.shown,
        _SCORING,
        arm.score.model_dump(mode="json", include={"margins"}),
        *([] if arm.score.ideal else [arm.score.model_dump(mode="json", include={"sensors", "scenarios"})]),
    ]
    settings = hyperparams.checked(
        {key: value for key, value in written.items() if key not in ("group", "max_seeds")}, algorithm_of(arm.algo)
    )
    if "env_kwargs" in settings:
        settings["env_kwargs"] = hyperparams.env_keywords(arm.env, written["env_kwargs"] or {})
    parts: list[object] = [repr(sorted(settings.items())), provenance.describe(env).get("model"), task]
    if arm.algo in _DEFAULTS:
        parts.append(_DEFAULTS[arm.algo])
    is_relative = arm.settings.get("relative_advantage", arm.settings.get("normalize_advantage", True))
    if arm.algo == "aplr_ppo" and arm.settings.get("aplr", True) and is_relative:
        parts.append(_RELATIVE_ADVANTAGE)
    if code := source_digests(_code_of(arm, env)):
        parts.append(code)
    return digest(parts)[:16]


def _code_of(arm: Arm, env: VecEnv) -> list[object]:
    """The classes, functions and modules that make the arm's env, and any algorithm of the user's own."""
    singles = getattr(env.unwrapped, "envs", [])[:1]
    classes = [parent for single in singles for layer in layers(single) for parent in type(layer).__mro__]
    module, _, name = arm.env.rpartition(":")
    creator = gym.registry[name].entry_point if name in gym.registry else None
    modules = [sys.modules.get(source) for source in (module, str(creator).partition(":")[0])]
    own_algorithm = [] if arm.algo.isidentifier() else list(algorithm_of(arm.algo).__mro__)
    return [*own_algorithm, *classes, *filter(None, [creator, *modules]), *(wrapper for wrapper, _ in _wrappers(arm))]


class _EpisodeLimit(PeriodicCallback):
    def __init__(self, log: EpisodeLog, max_episodes: int | None) -> None:
        super().__init__(_EPISODE_CHECK_PERIOD)
        self._log = log
        self._most = max_episodes

    def on_period(self) -> bool:
        return self._most is None or len(self._log.episodes) < self._most


def _train(arm: Arm, model: BaseAlgorithm, fresh: bool) -> np.ndarray:
    """Train the model, and give a row of (steps so far, measure) for each episode."""
    assert model.env is not None
    log = next(layer for layer in layers(model.env) if isinstance(layer, EpisodeLog))
    callbacks: list[BaseCallback] = [_EpisodeLimit(log, arm.max_episodes)]
    if arm.keep_best:
        callbacks.append(BestScoreCallback())
    model.learn(arm.n_timesteps, callbacks, reset_num_timesteps=fresh)
    episodes = np.array(log.episodes[: arm.max_episodes]).reshape(-1, 2)
    return np.c_[episodes[:, 0].cumsum(), episodes[:, 1]]


def run(arm: Arm | DesignArm, seed: int) -> dict[str, Any]:
    """Train and evaluate one arm on one seed.

    Args:
        arm: The arm.
        seed: The run's seed.

    Returns:
        A dict. "values" holds the run's columns in the table, and "curve" up to 500 rows of (episode, steps, mean
        measure). "files" holds the model and any VecNormalize as bytes, by the ending of their names.
    """
    with undisturbed():
        if isinstance(arm, DesignArm):
            return design_run.run(arm, seed)
        model = build(arm, seed)
        earlier_failures = 0
        episodes = _train(arm, model, True)
        changes = arm.then.env_kwargs if arm.then else {}
        if arm.then:
            earlier_failures = getattr(model, "failed_trials", 0)
            statistics = model.get_vec_normalize_env()
            model.set_env(_training_env(arm, changes))
            model.get_env().seed(seed)
            if statistics is not None:  # stock algorithms do not carry these over
                install_normaliser(model.get_vec_normalize_env(), normaliser_record(statistics))
            episodes = _train(arm, model, False)
        values = {"steps": int(episodes[-1, 0]) if len(episodes) else model.num_timesteps, "episodes": len(episodes)}
        values |= _convergence(arm, model, episodes, earlier_failures) | _evaluation(arm, model, changes, seed)
        if arm.score is not None:
            values |= scored(arm.score, to_controller(model, arm.score))
        elif is_scored(arm):
            values |= policy_columns(model, arm.env, hyperparams.env_keywords(arm.env, {**arm.env_kwargs, **changes}))
        files = _files(model)
    numbered = np.c_[np.arange(1, len(episodes) + 1), episodes]
    bins = np.array_split(numbered, min(len(episodes), CURVE_POINTS) or 1)
    return {
        "values": values,
        "curve": [[*part[-1, :2].tolist(), float(part[:, 2].mean())] for part in bins if len(part)],
        "files": files,
    }


def is_scored(arm: Arm) -> bool:
    """Tell whether `score_policy` applies to an arm.

    Args:
        arm: The arm.

    Returns:
        Whether its env is a job of the suite or `LearnableTask-v0`, and no wrapper may change what its policy sees.
    """
    return arm.env in SCORED_IDS and arm.env_wrapper is None


def _files(model: BaseAlgorithm) -> dict[str, bytes]:
    file = io.BytesIO()
    model.save(file)
    normaliser = model.get_vec_normalize_env()
    return {".zip": file.getvalue(), **({} if normaliser is None else {"_vecnormalize.pkl": pickle.dumps(normaliser)})}


def _convergence(arm: Arm, model: BaseAlgorithm, episodes: np.ndarray, earlier_failures: int) -> dict[str, Any]:
    if arm.success is None:
        if not isinstance(model, MaxMinFuzzyAC):
            return {}
        return {
            "converged": model.satisfied,
            "failed_trials": model.failed_trials - earlier_failures if model.satisfied else None,
        }
    sums = np.r_[0, episodes[:, 1].cumsum()]
    window = arm.success.window
    moving_average = (sums[window:] - sums[:-window]) / window
    reached = np.flatnonzero(moving_average >= arm.success.at_least - _ROUNDING)
    at = int(reached[0]) + window if len(reached) else None
    return {"converged": bool(at), "episodes_to_converge": at, "steps_to_converge": at and int(episodes[at - 1, 0])}


def _evaluation(arm: Arm, model: BaseAlgorithm, changes: dict[str, Any], seed: int) -> dict[str, Any]:
    env = _vec_env(arm, min(arm.eval_episodes, _MAX_EVALUATION_ENVS), changes)
    env = _stacked(arm, normalised_as(model, env))
    first_seed = _EVALUATION_SEEDS + _MAX_EVALUATION_ENVS * seed  # each env takes the next seed
    if not isinstance(model, MaxMinPPO | MaxMinFuzzyAC):
        runs = run_episodes(model, env, arm.eval_episodes, True, first_seed)
        return {"final_return": _rounded(np.mean([sum(float(step["reward"]) for step in steps) for steps in runs]))}
    result = evaluate_objectives(model, env, arm.eval_episodes, seed=first_seed)
    each = {f"final_{name}": mean for name, mean in zip(model.objectives, result.means.tolist(), strict=True)}
    values = {"final_return": result.min_of_means, "final_mean_of_mins": result.mean_of_mins, **each}
    return {name: round(value, 6) + 0.0 if is_ours(arm.env) else _rounded(value) for name, value in values.items()}


def _rounded(value: float | np.floating) -> float:
    """Round to the digits of the float32 in which SB3 passes rewards, whatever their units."""
    return float(f"{value:.7g}")


def scored(task: Task, controller: Controller) -> dict[str, Any]:
    """Score a controller, and measure its runs from the starts that the task shows.

    The columns name a start in the function's units, so that stored runs keep their columns when a spec gains units.

    Args:
        task: The task.
        controller: A controller for its plant.

    Returns:
        The score, whether it has the margins if any are asked for, and each measure, by column. None means "never".
    """
    values: dict[str, Any] = {"score": confirmed_score(task, controller).score.min_satisfaction}
    if task.asked_margins is not None:
        values[HAS_MARGINS] = check_margins(task, controller).met
    for start in task.shown_starts:
        where = point(task.without_units(), list(task.plant.states), start.tolist(), task.operating_point.x.tolist())
        measures = measures_from(task, controller, task.case_set.nominal_cases(start[None]))[0].measures
        values |= {
            f"{name} from {where}": measure if np.isfinite(measure) else None for name, measure in measures.items()
        }
    return values
