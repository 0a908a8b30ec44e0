"""The commands."""

import itertools
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gym_lyapunov.cli import display
from gym_lyapunov.controllers import Controller, load_controller
from gym_lyapunov.errors import located
from gym_lyapunov.files import file_names, new_folder, require_replaceable, write_text
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from gym_lyapunov.tasks.spec import STARTER

app = typer.Typer(
    help="From a plant and a spec to a controller that you can trust.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Spec = Annotated[str, Argument(help=f"A spec file, or one of: {', '.join(BUILT_IN)}.")]
ControllerFile = Annotated[Path, Argument(help="A controller's JSON file, or an SB3 model's zip.")]
TrainedOn = Annotated[str | None, Option(help="For a stock SB3 model: the id of the env that it was trained on.")]


class Target(StrEnum):
    c = "c"
    onnx = "onnx"


def _controller(path: Path, task: Task | None, env: str | None) -> Controller:
    if path.suffix == ".zip":
        from sb3_ext import to_controller

        with located(path):
            controller = to_controller(path, env or task)
    else:
        controller = load_controller(path)
    if task is not None:
        with located(path):
            controller.require_fit(task.plant)
    return controller


def _unused_folder(name: str) -> Path:
    stem = file_names([name])[name]
    return next(path for i in itertools.count(1) if not (path := Path("runs", f"{stem}-{i}")).exists())


@app.command()
def design(
    spec: Spec,
    out: Annotated[Path | None, Option(help="A new folder for the results.", show_default="runs/NAME-N")] = None,
    seed: int = 0,
    only: Annotated[str | None, Option(help="Some of pid, lqr, learned and the baselines, with commas.")] = None,
    proof_budget: Annotated[float, Option(help="Seconds for each controller's proof; 0 skips them.")] = 10.0,
) -> None:
    """Tune PID and LQR, train a controller, compare and prove them, and write a report."""
    task = load_task(spec)
    out = out or _unused_folder(task.name)
    from sb3_ext import design as run

    with display.stages() as progress:
        result = run(spec, out, seed, only, proof_budget, progress).result
    display.scores(task, result["controllers"])
    print(*result["verdict"], f"Report: {out / 'report.html'}", sep="\n")


@app.command()
def init(folder: Annotated[Path, Argument(help="A new or empty folder.")]) -> None:
    """Write a commented spec and plant that run as they are."""
    new_folder(folder)
    for name in ("spec.yaml", "plant.py"):
        write_text(folder / name, (STARTER / name).read_text(encoding="utf-8"))
    print(f"Edit {folder / 'plant.py'} and {folder / 'spec.yaml'}, then run:")
    print(f"  gym-lyapunov design {shlex.quote(str(folder / 'spec.yaml'))}")


@app.command()
def evaluate(
    spec: Spec,
    controllers: Annotated[list[Path], Argument(help="Controllers' JSON files, or SB3 models' zips.")],
    seed: Annotated[int, Option(min=0, help="Picks the points inside the ranges, as in design.")] = 0,
    env: TrainedOn = None,
) -> None:
    """Score saved controllers or SB3 models on the same starts."""
    from gym_lyapunov.analysis.cases import final_cases
    from gym_lyapunov.analysis.scoring import score

    task = load_task(spec)
    loaded, cases = {str(path): _controller(path, task, env) for path in controllers}, final_cases(task, seed)
    display.scores(task, {name: score(task, item, cases).record() for name, item in loaded.items()})


@app.command()
def certify(
    spec: Spec,
    controller: ControllerFile,
    out: Annotated[Path | None, Option(help="Where to write the certificate.")] = None,
    budget: Annotated[float, Option(help="Seconds for the search.")] = 60.0,
    region: Annotated[bool, Option(help="For up to three states, also prove as large a region as possible.")] = True,
    env: TrainedOn = None,
) -> None:
    """Prove that a controller keeps the limits and converges. Exits 0 if proved, and 1 if refuted or undecided."""
    from gym_lyapunov.verify import certify as run

    task = load_task(spec)
    if out is not None:
        require_replaceable(out)
    loaded = _controller(controller, task, env)
    with display.stages() as progress:
        certificate = run(task, loaded, budget, region, progress)
    print(certificate.summary)
    if certificate.volume:
        print(f"The proved region has a size of {certificate.volume:.4g}, in the product of the states' units.")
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
    spec: Annotated[str | None, Option(help="For a stock SB3 model: the spec of the plant that it controls.")] = None,
    env: TrainedOn = None,
) -> None:
    """Write a controller as C or ONNX, with its scaling and limits built in."""
    from gym_lyapunov.export import to_c, to_onnx

    loaded = _controller(controller, None if spec is None else load_task(spec), env)
    print("Wrote", *(to_c(loaded, out, single, prefix) if to == Target.c else to_onnx(loaded, out, single)))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def zoo(context: typer.Context) -> None:
    """Run rl-zoo's train, enjoy, record_video or plot scripts, with our algorithms and envs added."""
    from sb3_ext.workflows.zoo import launch

    launch(context.args)


@app.command()
def study(
    study: Annotated[str, Argument(help="A study file, or chen2020 or kang-bien.")],
    out: Annotated[
        Path | None, Option(help="The study's folder. Finished runs in it are kept.", show_default="runs/NAME")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds, in place of the file's number.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Local processes.", show_default="one for each core")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler to run on.")] = None,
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
