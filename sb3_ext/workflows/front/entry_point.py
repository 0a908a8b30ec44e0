"""`pareto_front`: from an env or a spec to its front."""

import importlib
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from inspect import signature
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError, count, finite_array, require_known, unknown
from gym_lyapunov.files import PathLike, new_folder
from gym_lyapunov.progress import Progress, silent
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.checkpoints.durable import keywords_of
from sb3_ext.policies import Weights
from sb3_ext.workflows.front.env_runs import EPISODES, AnyEnv, EnvLearner, EnvSource, Problem
from sb3_ext.workflows.front.result import Front, ReferencePointError
from sb3_ext.workflows.front.search import (
    RUNS_PER_ROUND,
    FrontSearch,
    Point,
    Run,
    Solution,
    is_dominated,
    non_dominated,
    spreads_of,
)
from sb3_ext.workflows.front.spec_runs import SpecLearner, Tuning, no_controller
from sb3_ext.workflows.pools import Pool, open_pool

MOST_OBJECTIVES = 8  # the cost of a hypervolume grows exponentially with them
_MOST_RUNS = 10_000
_ENV_RUNS = 24
_SPEC_RUNS = 8
_COMPILED_STEPS = 12_000_000  # both take about half a minute on one core
_PYTHON_STEPS = 500_000
_MOST_ROUNDS = 16  # more runs than these hold go into larger rounds, which can use more workers
_WORTH_A_PROCESS = 1.0  # seconds that a run must take, to pay for the start of the workers
_DEFAULT_MARGIN = 0.1  # of each objective's range: the default reference point lies this far below the front
_SET_BY_THE_SEARCH = ("env", "satisfaction", "weights", "weight_rate", "rule", "checkpoint_path")


def pareto_front(
    env: str | PathLike | Task | AnyEnv | Callable[[], AnyEnv],
    total_timesteps: int | None = None,
    *,
    reference: ArrayLike | None = None,
    objectives: Sequence[str] | str | None = None,
    runs: int | None = None,
    episodes: int | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **settings: object,
) -> Front:
    """Find the policies of an env, or the controllers for a spec, of which none is better than another in everything.

    Max-min runs are aimed at the widest gaps in the front so far, by moving their levels of satisfaction. On an env
    they are runs of `MaxMinPPO`, each from the nearest policy. For a spec they are tunings of PID and LQR.

    Args:
        env: An env with a vector reward: its id, the env, or a function that makes it. Or a spec: a `Task`, the path of
            a file, or a built-in name.
        total_timesteps: For an env, the training steps of all runs together. The default is 12 million for an id of
            this package, and otherwise 500,000.
        reference: The returns from which the hypervolume is measured. Gaps below it are not tried. The default lies a
            tenth of each range below the front. For a spec they are satisfactions, and by default 0, which is `bad`.
        objectives: For a spec, the names of those to trade. The others are held. By default all are traded.
        runs: The number of gaps to aim at, after the first runs. The default is 24 for an env, and 8 for a spec.
        episodes: For an env, the number over which a policy's returns are averaged. The default is 32, or one where
            the env proves deterministic.
        env_kwargs: The keywords for `gym.make`, with an id.
        seed: The same seed gives the same front, on any number of workers.
        out: A new folder for `Front.save`. It gets the front so far if the search is interrupted or fails.
            None writes nothing.
        workers: The number of local processes. None means one for each core, if the runs are long enough.
        scheduler: The address of a Dask scheduler, whose cluster then does the runs.
        progress: It is called with the name of a stage, and the fraction of it that is done.
        **settings: For an env, keywords of `MaxMinPPO`.

    Returns:
        The policies with their returns, the hypervolume and the expected utility.

    Raises:
        InputError: If the reward is a float, there are fewer than 2 or more than 8 objectives, a keyword does not
            apply, or no controller has its margins.
        ReferencePointError: If no policy dominates `reference`. It holds the front, which `out` has too.

    Example:
        >>> from sb3_ext import pareto_front
        >>> front = pareto_front("deep-sea-treasure-v0", 8000, reference=[0, -25], runs=4)
        >>> front.returns[0].round(1).tolist(), len(front.policies) == len(front.returns)
        ([0.7, -1.0], True)
    """
    seed = count("seed", seed, 0)
    is_a_spec = _is_a_spec(env)
    n_gaps = (_SPEC_RUNS if is_a_spec else _ENV_RUNS) if runs is None else count("runs", runs, 0, _MOST_RUNS)
    learner: SpecLearner | EnvLearner
    if is_a_spec:
        for_an_env = {"env_kwargs": env_kwargs, "total_timesteps": total_timesteps, "episodes": episodes}
        if given := [*settings, *(name for name, value in for_an_env.items() if value)]:
            raise InputError(f"{given[0]} is for an env. The front of a spec comes from tuning PID and LQR.")
        task = load_task(env)  # type: ignore[arg-type]
        traded = [name.strip() for name in objectives.split(",")] if isinstance(objectives, str) else objectives
        learner = SpecLearner(task, traded, seed)
    else:
        if objectives is not None:
            raise InputError("objectives is for a spec. The front of an env is in all entries of its reward.")
        if fixed := [name for name in _SET_BY_THE_SEARCH if name in settings]:
            raise InputError(f"{fixed[0]} cannot be given, since the search sets it for each run")
        require_known("keyword", settings, [*signature(pareto_front).parameters, *keywords_of(MaxMinPPO)])
        n_episodes = EPISODES if episodes is None else count("episodes", episodes)
        problem = Problem(_source(env, env_kwargs), dict(env_kwargs or {}), settings, n_episodes)
        default_steps = _COMPILED_STEPS if problem.is_compiled else _PYTHON_STEPS
        steps = default_steps if total_timesteps is None else count("total_timesteps", total_timesteps)
        learner = EnvLearner(problem, steps, n_gaps, seed, may_save_episodes=episodes is None)
    names = learner.objectives
    if not 2 <= len(names) <= MOST_OBJECTIVES:
        raise InputError(f"a front needs from 2 to {MOST_OBJECTIVES} objectives, and this has {len(names)}")
    origin = None if reference is None else finite_array("reference", reference, (len(names),))
    with open_pool(None if workers is None else count("workers", workers), scheduler) as pool:
        dispatcher = _Dispatcher(pool, workers, scheduler, progress)
        if isinstance(learner, SpecLearner):
            tunings = FrontSearch(learner, np.zeros(len(names)) if origin is None else origin)
            front = _searched(tunings, n_gaps, dispatcher, partial(_spec_front, task, learner, origin), out)
        else:
            front = _searched(
                FrontSearch(learner, origin), n_gaps, dispatcher, partial(_env_front, learner, origin), out
            )
    if origin is not None and not is_dominated(origin, front.returns):
        raise _undominated(front, origin, out)
    return front


def _searched(
    search: FrontSearch[Solution],
    n_gaps: int,
    dispatcher: "_Dispatcher",
    front_of: Callable[[FrontSearch[Solution]], Front],
    out: PathLike | None,
) -> Front:
    """Run a search, and save its front. An interrupt or a failed run costs only the last round."""
    if out is not None:
        new_folder(out)
    try:
        dispatcher.run(search, n_gaps)
    except BaseException as error:
        if out is not None and search.points:
            front_of(search).save(out)
            error.add_note(f"{out} holds the front so far.")
        raise
    front = front_of(search)
    if out is not None:
        front.save(out)
    return front


def _is_a_spec(env: object) -> bool:
    if isinstance(env, str):
        if env.endswith(".py"):
            raise InputError(f"{env}: register the env in that module, and give it as {Path(env).stem}:ID")
        return env in BUILT_IN or Path(env).suffix.lower() in (".yaml", ".yml") or Path(env).is_file()
    return isinstance(env, Task | Path)


def _source(env: object, keywords: Mapping[str, object] | None) -> EnvSource:
    """An id becomes its registration, so that a worker need not import whatever registered it."""
    if isinstance(env, str):
        module, _, name = env.rpartition(":")
        if module and find_spec(module.partition(".")[0]) is None:
            raise InputError(f"{env}: there is no module {module} to register this env. Install it, or set PYTHONPATH.")
        if module or (name not in gym.registry and find_spec("mo_gymnasium")):
            importlib.import_module(module or "mo_gymnasium")
        if name not in gym.registry:
            raise unknown("env or spec", env, [*gym.registry, *BUILT_IN])
        return gym.spec(name)
    if keywords:
        raise InputError("env_kwargs needs an env's id")
    if not (isinstance(env, gym.Env) or callable(env)):
        raise InputError(
            f"give an env's id, one env, a function that makes one, or a spec, and no {type(env).__name__}"
        )
    return env


class _Dispatcher:
    """Does runs in this process for as long as they are short, and from then on with the workers."""

    def __init__(self, pool: Pool, workers: int | None, scheduler: str | None, progress: Progress) -> None:
        self._pool = pool
        self._may_share = workers != 1
        self._shares = scheduler is not None or (workers or 1) > 1
        self._progress = progress

    def run(self, search: FrontSearch[Solution], n_gaps: int) -> None:
        self._progress("Searching", 0.0)
        search.add(self._results(search.first_runs()))
        per_round = max(RUNS_PER_ROUND, -(-n_gaps // _MOST_ROUNDS))  # rounded up
        for first in range(0, n_gaps if search.points else 0, per_round):
            self._progress("Searching", (first + per_round) / (n_gaps + 2 * per_round))
            search.add(self._results(search.next_runs(min(per_round, n_gaps - first))))
        self._progress("Searching", 1.0)

    def _results(self, runs: list[Run[Solution]]) -> list[list[Point[Solution]]]:
        results: dict[int, list[Point[Solution]]] = {}
        while len(results) < len(runs) and not self._shares:
            began = time.perf_counter()
            results[len(results)] = runs[len(results)]()
            self._shares = self._may_share and time.perf_counter() - began > _WORTH_A_PROCESS
        left = {number: (run,) for number, run in enumerate(runs) if number not in results}
        for number, outcome in self._pool(operator.call, left):
            if isinstance(outcome, BaseException):
                raise outcome
            results[number] = outcome
        return [results[number] for number in range(len(runs))]


def _env_front(learner: EnvLearner, reference: np.ndarray | None, search: FrontSearch[Weights]) -> Front:
    points = learner.confirmed(search.points)
    points = [points[row] for row in non_dominated(np.array([point.returns for point in points]))]
    points.sort(key=lambda point: tuple(point.returns))
    returns = np.array([point.returns for point in points])
    source = learner.problem.source
    return Front(
        name=source.id if isinstance(source, EnvSpec) else type(learner.problem.single_env().unwrapped).__name__,
        objectives=learner.objectives,
        returns=returns,
        reference=_usable_reference(returns, reference),
        history=search.history,
        _build=partial(learner.problem.models_of, [point.solution for point in points]),
    )


def _spec_front(task: Task, learner: SpecLearner, reference: np.ndarray | None, search: FrontSearch[Tuning]) -> Front:
    if not search.points:
        raise no_controller()
    returns = np.array([point.returns for point in search.points])
    return Front(
        name=task.name,
        objectives=learner.objectives,
        returns=returns,
        reference=_usable_reference(returns, reference, np.zeros(len(learner.objectives))),
        history=search.history,
        _build=partial(list, [point.solution.controller for point in search.points]),
        task=task,
        measures=[point.solution.measures for point in search.points],
    )


def _usable_reference(returns: np.ndarray, *wished: np.ndarray | None) -> np.ndarray:
    """The first of some reference points that a policy dominates, or else one that all do."""
    for point in wished:
        if point is not None and is_dominated(point, returns):
            return point
    return np.asarray(returns.min(axis=0) - _DEFAULT_MARGIN * spreads_of(returns))


def _undominated(front: Front, reference: np.ndarray, out: PathLike | None) -> ReferencePointError:
    def text(values: np.ndarray) -> str:
        return ", ".join(f"{value:.4g}" for value in values)

    kept = "The error's `front` holds what was found" if out is None else f"{out} holds what was found"
    better = (
        "Larger returns are better" if front.task is None else "It is in satisfactions, with 0 at bad and 1 at good"
    )
    error = ReferencePointError(
        f"no policy dominates the reference point ({text(reference)}). {better}. It must lie below "
        f"the front, whose lowest are ({text(front.returns.min(axis=0))}). {kept}, measured from "
        f"({text(front.reference)})."
    )
    error.front = front
    return error
