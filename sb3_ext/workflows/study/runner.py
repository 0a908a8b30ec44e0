"""Running a study: which runs are still to do, and the files that record them."""

import csv
import io
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
from torch.utils.tensorboard import SummaryWriter

from gym_lyapunov.benchmark.references import references_of, tuned_references
from gym_lyapunov.envs.task import TaskEnv
from gym_lyapunov.errors import count, located
from gym_lyapunov.files import PathLike, atomic, file_names, new_folder, read_json, require_room, write_json, write_text
from gym_lyapunov.report.study import StudyRun, Table, summary_tables, write_report
from gym_lyapunov.versions import versions
from sb3_ext.workflows.pools import open_pool
from sb3_ext.workflows.study import single_run
from sb3_ext.workflows.study.plan import Arm, Plan, load_plan
from sb3_ext.workflows.study.policy_scores import policy_columns

FORMAT = 1  # of study.json and of the runs' files
_MAX_SEEDS = 10_000


@dataclass(frozen=True)
class Summary:
    """The results of a study.

    Attributes:
        tables: The tables of the report, by title.
        runs: Every run, crashed ones included.
        crashes: A line of text for each run that crashed.
    """

    tables: dict[str, Table]
    runs: list[StudyRun]
    crashes: list[str]


def run_study(
    study: PathLike,
    out: PathLike,
    seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[str, float], None] = lambda stage, fraction: None,
) -> Summary:
    """Run every arm of a study on seeds 0, 1, ... and write a report.

    Runs that `out` already holds are kept, unless their arm has changed. Crashed runs are tried again next time.

    Args:
        study: A study's YAML file, or a built-in name: "chen2020", "kang-bien", "suite", "rewards" or
            "stock-ppo".
        out: A new folder, or that of an earlier study. It gets `runs.csv`, `report.html`, `models/` and `tensorboard/`.
        seeds: The number of seeds. None means the file's.
        workers: The number of local processes. None means one for each core.
        scheduler: The address of a Dask scheduler, whose cluster then runs the study.
        progress: It is called with the name of a stage, and the fraction of it that is done.

    Returns:
        The tables, the runs and the crashes.

    Raises:
        InputError: If the study is invalid, `out` holds something else, or the scheduler does not answer.

    Example:
        >>> from pathlib import Path
        >>> from sb3_ext import run_study
        >>> arm = "{algo: aplr_ppo, env: Pendulum-v1, n_timesteps: 256, n_steps: 256, eval_episodes: 1, backend: torch}"
        >>> _ = Path("study.yaml").write_text("arms: {APLR: " + arm + "}")
        >>> summary = run_study("study.yaml", "results", seeds=1, workers=1)
        >>> [(run.arm, run.seed) for run in summary.runs], summary.crashes
        ([('APLR', 0)], [])
    """
    plan = load_plan(study)
    folder = Path(out)
    seeds = plan.seeds if seeds is None else count("seeds", seeds, 1, _MAX_SEEDS)
    fingerprints = {}
    for name, arm in plan.arms.items():
        with located(f"{study}: arms.{name}"):
            fingerprints[name] = single_run.fingerprint(arm, plan.written[name])
    files = {
        (name, seed): folder / "runs" / f"{fingerprints[name]}-{seed}.json"
        for name in plan.arms
        for seed in plan.seeds_of(name, seeds)
    }
    errors: dict[Path, str] = {}
    with open_pool(workers and count("workers", workers), scheduler) as pool:
        _claim(folder, plan)
        jobs = {  # ordered by seed, so that a study that is stopped early has runs of every arm
            file: (plan.arms[name], seed)
            for (name, seed), file in sorted(files.items(), key=lambda item: item[0][1])
            if not file.is_file()
        }
        stage = f"Running {len(jobs)} of {len(files)} runs"
        progress(stage, 0.0)
        for done, (file, outcome) in enumerate(pool(single_run.run, jobs), 1):
            if isinstance(outcome, BaseException):
                errors[file] = f"{type(outcome).__name__}: {outcome}".splitlines()[0]
            else:
                _write_models(folder / "models", plan, files, file, outcome.pop("files", {}))
                write_json(file, {"format": FORMAT, **outcome})
            progress(stage, done / len(jobs))
    progress("Reporting", 0.0)
    runs = [
        StudyRun(name, seed, {}, [], errors[file])
        if file in errors
        else StudyRun(name, seed, **read_json(file, "run", FORMAT))
        for (name, seed), file in files.items()
    ]
    _write_csv(folder / "runs.csv", runs)
    _write_tensorboard(folder / "tensorboard", plan, runs)
    groups = {name: (arm.group, arm.measure) for name, arm in plan.arms.items()}
    tables = summary_tables(runs, groups, _references(plan))
    write_report(folder / "report.html", plan.title, plan.note, runs, groups, tables)
    return Summary(tables, runs, [f"Crashed: {run.arm}, seed {run.seed}: {run.error}" for run in runs if run.error])


def _claim(folder: Path, plan: Plan) -> None:
    """Take a new folder, or one that holds a study. Any other is left alone."""
    marker = folder / "study.json"
    if marker.is_file():
        read_json(marker, "study", FORMAT)
        require_room(folder)
    else:
        new_folder(folder)
    arms = {name: repr(arm) for name, arm in plan.written.items()}
    write_json(marker, {"format": FORMAT, "title": plan.title, "arms": arms, "versions": versions()})


def _write_models(
    folder: Path, plan: Plan, files: Mapping[tuple[str, int], Path], finished: Path, contents: Mapping[str, bytes]
) -> None:
    """Keep a finished run's model under the name of each arm that has that run."""
    stems = file_names(plan.arms)
    for name, seed in (run for run, file in files.items() if file == finished):
        for ending, content in contents.items():
            with atomic(folder / stems[name] / f"seed-{seed}{ending}") as file:
                file.write(content)


def _references(plan: Plan) -> dict[str, dict[str, Any]]:
    """The classical controllers of each task on which an arm is scored."""
    rows: dict[str, dict[str, Any]] = {}
    for title, task in plan.scored_tasks.items():
        tuned = {
            f"tuned {name.upper()}": controller for name, controller in tuned_references(task, ("pid", "lqr")).items()
        }
        controllers = task.baseline_controllers | tuned
        rows |= {f"{title}: {name}": single_run.scored(task, item) for name, item in controllers.items()}
    scored = [arm for arm in plan.arms.values() if isinstance(arm, Arm) and not arm.score and single_run.is_scored(arm)]
    for arm in {(arm.env, id(arm.env_kwargs.get("task"))): arm for arm in scored}.values():
        keywords = {key: value for key, value in arm.env_kwargs.items() if key == "task"}
        env = gym.make(arm.env, **keywords).unwrapped
        assert isinstance(env, TaskEnv)
        if not any(row.startswith(f"{env.task.name}: ") for row in rows):
            for name, controller in references_of(env).items():
                rows[f"{env.task.name}: {name}"] = policy_columns(controller, arm.env, keywords)
    return rows


def _cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula stays text."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _write_csv(path: Path, runs: list[StudyRun]) -> None:
    rows = [
        {"arm": run.arm, "seed": run.seed, "status": "crashed" if run.error else "finished", **run.values}
        for run in runs
    ]
    columns = [*dict.fromkeys(key for row in rows for key in row)]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, [*columns, "error"]))
    writer.writerows(map(_cell, [*map(row.get, columns), run.error]) for row, run in zip(rows, runs, strict=True))
    write_text(path, text.getvalue())


def _write_tensorboard(folder: Path, plan: Plan, runs: list[StudyRun]) -> None:
    """Write the runs' curves from this process, because workers may have no disk in common with it."""
    stems = file_names(plan.arms)
    for run in runs:
        target = folder / stems[run.arm] / f"seed-{run.seed}"
        shutil.rmtree(target, ignore_errors=True)
        with SummaryWriter(str(target)) as writer:
            for _, steps, value in run.curve:
                writer.add_scalar(f"episode/{plan.arms[run.arm].measure}", value, int(steps))
