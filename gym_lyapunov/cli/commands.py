"""The commands of `gym-lyapunov`. The docstring of each is its `--help` text."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import gymnasium as gym
import typer
from typer import Argument, Option

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.replay import confirmed_score, on_the_continuous_plant
from gym_lyapunov.benchmark import score_policy
from gym_lyapunov.cli import display
from gym_lyapunov.controllers import Controller, load_controller
from gym_lyapunov.controllers.importing import ports_of
from gym_lyapunov.envs.suite import JOB_IDS
from gym_lyapunov.envs.task import TASK_ID, make_env
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.files import new_folder, parsed_yaml, require_replaceable, require_room, write_text
from gym_lyapunov.pipeline.entry_point import PROOF_BUDGET
from gym_lyapunov.pipeline.entry_point import design as run_design
from gym_lyapunov.pipeline.fitting import fit as run_fit
from gym_lyapunov.pipeline.folder import RunFolder, first_free
from gym_lyapunov.pipeline.methods import Candidate, DesignContext, LearningMethod
from gym_lyapunov.report import margin_wording, wording
from gym_lyapunov.report.fit import parameter_table
from gym_lyapunov.report.front import front_summary, front_table
from gym_lyapunov.report.pages import write_loop_page
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from gym_lyapunov.tasks.loading import STARTER

app = typer.Typer(
    help="From a plant and a spec to a controller that you can trust.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Spec = Annotated[str, Argument(help=f"A spec file, or one of: {', '.join(BUILT_IN)}.")]
ControllerFile = Annotated[Path, Argument(help="A controller's JSON file, an SB3 model's zip, or an ONNX MLP.")]
TrainedOn = Annotated[str | None, Option(help="For a stock SB3 model: the id of the env that it was trained on.")]
Normaliser = Annotated[str | None, Option(help="For a stock SB3 model: its VecNormalize's .pkl file, or none.")]
Workers = Annotated[int | None, Option(min=1, help="Local processes.", show_default="one for each core")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to run on.")]


class Target(StrEnum):
    """The formats that `export` can write."""

    c = "c"
    onnx = "onnx"


class _Learned(LearningMethod):
    """The learned controller's method, which loads torch only once it is needed, since that is slow and large."""

    def check(self, task: Task, seed: int) -> None:
        """Load the learner, and let it check the task's settings."""
        from sb3_ext.workflows.learning import Learned

        Learned().check(task, seed)

    def fit(self, task: Task, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        """Load the learner, and train with it."""
        from sb3_ext.workflows.learning import Learned

        return Learned().fit(task, context, earlier)


def _controller(path: Path, task: Task | None, env: str | None, normaliser: str | None) -> Controller:
    """Load an SB3 model, an ONNX network or a controller's JSON file, and check that it fits the `task`, if any."""
    if path.suffix == ".zip":
        from sb3_ext import to_controller

        trained_on: gym.Env | Task | str | None = env or task
        if env == TASK_ID and task is not None:
            trained_on = make_env(task)
        with located(path):
            controller = to_controller(path, trained_on, False if normaliser == "none" else normaliser)
    elif task is not None:
        controller = task.read_controller(path)
        if path.suffix.lower() == ".onnx":
            print(f"{path} is read as {ports_of(controller)}.")
    elif path.suffix.lower() == ".onnx":
        raise InputError(f"{path}: an ONNX network does not say which plant it controls. Give --spec.")
    else:
        controller = load_controller(path)
    if task is not None:
        with located(path):
            task.require_fit(controller)
    return controller


@app.command()
def design(
    spec: Spec,
    out: Annotated[Path | None, Option(help="A new folder for the results.", show_default="runs/NAME-N")] = None,
    seed: int = 0,
    only: Annotated[str | None, Option(help="Some of pid, lqr, mpc, learned and baselines, with commas.")] = None,
    proof_budget: Annotated[
        float, Option(help="About the seconds for the recommended proof; 0 skips all.")
    ] = PROOF_BUDGET,
    all_proofs: Annotated[
        bool, Option("--all-proofs", help="Give every controller that budget, and a region.")
    ] = False,
    pid: Annotated[str | None, Option(help="PI or PID, for a plain one that hardware takes as gains alone.")] = None,
) -> None:
    """Tune PID, LQR and MPC, train a controller, compare and prove them, and write a report."""
    task = load_task(spec)
    if pid is not None:
        task = task.changed(pid=pid)
    folder = RunFolder(out)
    try:
        with display.stages(side_by_side=True) as progress:
            result = run_design(
                task, folder, seed, only, proof_budget, progress, all_proofs, methods=[_Learned()], spec_file=spec
            ).record
    except BaseException:
        if folder.entries:
            display.entries(task, folder.entries)
        if left := folder.after_stop():
            print(left, file=sys.stderr)
        raise
    display.entries(task, result.comparison.entries)
    print(*result.notes, "", *result.verdict, f"Report: {folder.path / 'report.html'}", sep="\n")


@app.command()
def init(folder: Annotated[Path, Argument(help="A new or empty folder.")]) -> None:
    """Write a commented spec and plant that run as they are."""
    new_folder(folder)
    for name in ("spec.yaml", "plant.py"):
        write_text(folder / name, (STARTER / name).read_text(encoding="utf-8"))
    print(f"Edit {folder / 'plant.py'} and {folder / 'spec.yaml'}, then run:")
    print(f"  gym-lyapunov design {shlex.quote(str(folder / 'spec.yaml'))}")


@app.command()
def fit(
    logs: Annotated[list[Path], Argument(help="CSV or xlsx files of the same signals.")],
    inputs: Annotated[list[str], Option("--input", help="A column that drives the plant, or NAME=COLUMN. Repeat it.")],
    outputs: Annotated[list[str], Option("--output", help="A column to predict, or NAME=COLUMN. Repeat it.")],
    out: Annotated[Path | None, Option(help="A new folder for the results.", show_default="runs/fit-N")] = None,
    time: Annotated[str | None, Option(help="The column of times.", show_default="the one named like a time")] = None,
    dt: Annotated[str | None, Option(help="The time from row to row, for logs without times, as in 20ms.")] = None,
    test: Annotated[list[Path] | None, Option(help="A log that is not fitted, to measure the error on.")] = None,
    plant: Annotated[str | None, Option(help="A spec with your own equations.")] = None,
    free: Annotated[list[str] | None, Option(help="Their parameters to fit, with commas.")] = None,
) -> None:
    """Fit a model with ranges to logged tests, and write a spec that design runs as it is."""
    with _folder(out, "fit") as folder, display.stages() as progress:
        found = run_fit(
            logs,
            inputs,
            outputs,
            folder,
            time=time,
            dt=dt,
            test=test or [],
            plant=plant,
            free=",".join(free or []),
            progress=progress,
        )
    header, *rows = parameter_table(found.params, found.ranges, found.untold)
    display.table(header, rows)
    print(*found.verdict, f"Report: {folder / 'report.html'}", sep="\n")
    print(f"Next: check the lines marked EDIT, and run gym-lyapunov design {shlex.quote(str(folder / 'spec.yaml'))}")


def _evaluate_on_the_suite(env_id: str, files: list[Path], normaliser: str | None) -> None:
    """Print the scores of any policies on a job of the suite, beside those of its classical controllers."""
    task = load_task(JOB_IDS[env_id])
    results = {}
    for path in files:
        if path.suffix == ".zip":
            from sb3_ext.workflows.stored_policy import score_file

            with located(path):
                results[str(path)] = score_file(env_id, path, False if normaliser == "none" else normaliser)
        else:
            results[str(path)] = score_policy(env_id, _controller(path, task, None, None))
    references = next(iter(results.values())).references
    display.policy_scores(task, {**results, **{f"tuned {name.upper()}": each for name, each in references.items()}})


@app.command()
def evaluate(
    spec: Annotated[
        str, Argument(help=f"A spec file, a suite id such as Heater-v1, or one of: {', '.join(BUILT_IN)}.")
    ],
    controllers: Annotated[list[Path], Argument(help="Controllers' JSON files, SB3 models' zips, or ONNX MLPs.")],
    seed: Annotated[int, Option(min=0, help="Picks the points inside the ranges, as in design.")] = 0,
    env: TrainedOn = None,
    normaliser: Normaliser = None,
    plot: Annotated[Path | None, Option(help="An HTML file for the margins, with Bode and Nyquist curves.")] = None,
) -> None:
    """Score saved controllers or SB3 models on the same starts, and give their margins.

    With a suite id, any policy is scored beside the tuned references, and tested under input and delay errors.
    """
    if spec in JOB_IDS:
        if seed or env or plot:
            raise InputError(
                f"{spec} has fixed cases, and takes no --seed, --env or --plot. Give {JOB_IDS[spec]} for those."
            )
        _evaluate_on_the_suite(spec, controllers, normaliser)
        return
    if not (Path(spec).exists() or Path(spec).suffix):
        require_known("spec or suite id", [spec], [*BUILT_IN, *JOB_IDS])
    task = load_task(spec)
    if plot is not None:
        require_replaceable(plot)
        require_room(plot)
    loaded = {str(path): _controller(path, task, env, normaliser) for path in controllers}
    confirmed = {name: confirmed_score(task, item, seed) for name, item in loaded.items()}
    rows = {name: each.score for name, each in confirmed.items()}
    checks = {name: check_margins(confirmed[name].task, item, seed) for name, item in loaded.items()}
    display.scores(task, rows)
    display.margins(task, checks)
    for name, controller in loaded.items():
        lines = [
            *wording.retargeted(task, name, controller),
            *wording.breach(task, {}, name, rows[name].breach),
            *margin_wording.lacks(task, {}, name, checks[name]),
            *wording.continuous(task, {}, name, on_the_continuous_plant(task, controller, seed)),
        ]
        for line in lines:
            print(line)
    if plot is not None:
        from gym_lyapunov.report.pictures import Painter  # matplotlib is slow to load

        write_loop_page(plot, task, checks, Painter(task).loops(checks))
        print(f"Bode and Nyquist curves: {plot}")


@app.command()
def certify(
    spec: Spec,
    controller: ControllerFile,
    out: Annotated[Path | None, Option(help="Where to write the certificate.")] = None,
    budget: Annotated[float, Option(help="About the seconds for the search, on two cores.")] = 60.0,
    to_horizon: Annotated[
        bool, Option("--to-horizon", help="Prove the limits and objectives up to the horizon only.")
    ] = False,
    region: Annotated[bool, Option(help="For up to three states, also prove as large a region as possible.")] = True,
    env: TrainedOn = None,
    normaliser: Normaliser = None,
) -> None:
    """Prove that a controller keeps the limits and its bands in every case. Exits 0 if proved, and otherwise 1."""
    from gym_lyapunov.verify import certify as run

    task = load_task(spec)
    if out is not None:
        require_replaceable(out)
        require_room(out)
    loaded = _controller(controller, task, env, normaliser)
    with display.stages() as progress:
        certificate = run(task, loaded, budget, region, progress, to_horizon)
    print(certificate.summary, *wording.region(certificate), sep="\n")
    print("Assumptions:", *certificate.assumptions, sep="\n  ")
    if out is not None:
        certificate.save(out)
    raise typer.Exit(0 if certificate.proved else 1)


@app.command()
def export(
    controller: ControllerFile,
    to: Annotated[Target, Option(help="C99 source, or an ONNX model.")],
    out: Annotated[Path, Option(help="Writes OUT.c and OUT.h, or OUT.onnx.")],
    single: Annotated[bool, Option("--single", help="Compute in float32, for microcontrollers.")] = False,
    prefix: Annotated[str, Option(help="The start of the C names.")] = "controller",
    spec: Annotated[
        str | None, Option(help="Its target and safe inputs are built in, and float32 is checked on it.")
    ] = None,
    env: TrainedOn = None,
    normaliser: Normaliser = None,
) -> None:
    """Write a controller as C or ONNX, with its scaling and limits built in."""
    from gym_lyapunov.export import to_c, to_onnx

    task = None if spec is None else load_task(spec)
    loaded = _controller(controller, task, env, normaliser)
    files = to_c(loaded, out, single, prefix, task) if to == Target.c else to_onnx(loaded, out, single, task)
    print("Wrote", *files)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def zoo(context: typer.Context) -> None:
    """Run rl-zoo's train, enjoy, record_video or plot scripts, with our algorithms and envs added."""
    from sb3_ext.workflows.zoo import launch

    launch(context.args)


@app.command()
def study(
    study: Annotated[str, Argument(help="A study file, or chen2020, kang-bien, suite, rewards or stock-ppo.")],
    out: Annotated[
        Path | None, Option(help="The study's folder. Finished runs in it are kept.", show_default="runs/NAME")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds, in place of the file's number.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run the arms of a study over many seeds, and report with intervals. Exits 1 if a run crashed."""
    from sb3_ext.workflows.study import run_study

    out = out or Path("runs", Path(study).stem)
    with display.stages() as progress:
        summary = run_study(study, out, seeds, workers, scheduler, progress)
    for header, *rows in summary.tables.values():
        display.table(header, rows)
    print(*summary.crashes, f"Report: {out / 'report.html'}", sep="\n")
    raise typer.Exit(1 if summary.crashes else 0)


@contextmanager
def _folder(asked: Path | None, name: str) -> Iterator[Path]:
    """The folder that was asked for, or else a new one under runs/, which is taken away again if it stays empty."""
    folder = asked or first_free(name)
    try:
        yield folder
    except BaseException as error:
        for note in getattr(error, "__notes__", ()):  # on what the folder holds
            print(note, file=sys.stderr)
        raise
    finally:
        if asked is None and not any(folder.iterdir()):
            folder.rmdir()


@app.command()
def front(
    env: Annotated[str, Argument(help="The id of an env with a vector reward, a spec file, or a built-in spec.")],
    out: Annotated[Path | None, Option(help="A new folder for the results.", show_default="runs/front-N")] = None,
    objectives: Annotated[
        str | None, Option(help="For a spec: those to trade, with commas. The others are held.", show_default="all")
    ] = None,
    reference: Annotated[
        str | None,
        Option(help="The returns from which the hypervolume is measured, as in 0,-25. For a spec, in satisfactions."),
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="For an env: the training steps of all runs together.")] = None,
    runs: Annotated[int | None, Option(min=0, help="The gaps to aim at.", show_default="24, or 8 for a spec")] = None,
    env_kwargs: Annotated[str | None, Option(help="The env's keywords, as in '{hold: 10}'.")] = None,
    seed: int = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the Pareto front of an env or a spec: what more of one objective costs in the others."""
    from sb3_ext.workflows.front import pareto_front

    with located("--env-kwargs"):
        keywords = None if env_kwargs is None else parsed_yaml(env_kwargs.encode())
    with _folder(out, "front") as out, display.stages() as progress:
        found = pareto_front(
            env,
            steps,
            reference=None if reference is None else reference.split(","),
            objectives=objectives,
            runs=runs,
            env_kwargs=keywords,
            seed=seed,
            out=out,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    header, *rows = front_table(found.shown)
    display.table(header, rows)
    print(*front_summary(found.shown), f"Report: {out / 'report.html'}", sep="\n")


@app.command()
def figures(
    out: Annotated[Path | None, Option(help="A new folder for the images.", show_default="runs/figures-N")] = None,
    seeds: Annotated[int, Option(min=1, help="The seeds behind the learning curves.")] = 5,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train as both papers do, and write each of their figures as a PNG file."""
    from sb3_ext.workflows.papers import paper_figures

    with _folder(out, "figures") as out, display.stages() as progress:
        files = paper_figures(out, seeds, workers, scheduler, progress)
    print(*files, sep="\n")
