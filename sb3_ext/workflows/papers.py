"""The figures of the two papers, from runs of their built-in studies."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import count
from gym_lyapunov.files import PathLike, new_folder
from gym_lyapunov.progress import Progress, silent
from gym_lyapunov.report import paper_figures as plots
from gym_lyapunov.report.plots import reward_surface
from gym_lyapunov.report.style import save_image, styled
from gym_lyapunov.rewards import cartpole_rules
from gym_lyapunov.simulation import simulate
from gym_lyapunov.tasks import Task, load_task
from sb3_ext.convert import to_controller
from sb3_ext.workflows.pools import open_pool
from sb3_ext.workflows.study import single_run
from sb3_ext.workflows.study.plan import load_plan

_CART_POLE_ARMS = ("APLR, Lyapunov-fuzzy", "APLR, threshold", "PPO, threshold")  # the first gives the policy
_CRANE_ARM = "paper's rule, w 0.9"
_CRANE_START = (1.0, 0.0, 0.7, 0.0)
_SHOWN_SECONDS = 3.0  # of the cart-pole's responses
_PORTRAIT_STARTS = 25


def paper_figures(
    out: PathLike, seeds: int = 5, workers: int | None = None, scheduler: str | None = None, progress: Progress = silent
) -> list[Path]:
    """Train as the two papers do, and write an image for each of their nine figures.

    The learning curves are over all seeds. The responses are those of the last policy of seed 0, good or not.

    Args:
        out: A new or empty folder.
        seeds: The number of seeds behind the learning curves.
        workers: The number of local processes. None means one for each core.
        scheduler: The address of a Dask scheduler, whose cluster then does the training.
        progress: It is called with the name of a stage, and the fraction of it that is done.

    Returns:
        The PNG files, named by paper and by the figure's number there.

    Raises:
        InputError: If `out` holds something already, or the scheduler does not answer.
    """
    cart_pole = load_plan("chen2020").arms
    arms = {name: cart_pole[name].model_copy(update={"score": None}) for name in _CART_POLE_ARMS}
    jobs = {(name, seed): (arm, seed) for name, arm in arms.items() for seed in range(count("seeds", seeds))}
    jobs[_CRANE_ARM, 0] = (load_plan("kang-bien").arms[_CRANE_ARM], 0)
    runs = {}
    with open_pool(workers and count("workers", workers), scheduler) as pool:
        folder = new_folder(out)
        progress("Training", 0.0)
        for key, outcome in pool(single_run.run, jobs):
            if isinstance(outcome, BaseException):
                raise outcome
            runs[key] = outcome
            progress("Training", len(runs) / len(jobs))
    progress("Drawing", 0.0)
    curves = {name: [np.array(runs[name, seed]["curve"]) for seed in range(seeds)] for name in _CART_POLE_ARMS}
    policy = _controller(runs[_CART_POLE_ARMS[0], 0]["files"][".zip"])
    supervisor = _controller(runs[_CRANE_ARM, 0]["files"][".zip"])
    with styled():
        figures = _of_the_cart_pole(load_task("cartpole"), policy, curves) | _of_the_crane(
            load_task("crane"), supervisor
        )
        for name, figure in figures.items():
            save_image(folder / f"{name}.png", figure)
    return [folder / f"{name}.png" for name in figures]


def _controller(model: bytes) -> Controller:
    with TemporaryDirectory() as folder:
        file = Path(folder, "model.zip")
        file.write_bytes(model)
        return to_controller(file)


def _of_the_cart_pole(task: Task, policy: Controller, curves: dict[str, list[np.ndarray]]) -> dict[str, Figure]:
    rules = cartpole_rules()
    controllers = {"learned policy": policy, "the paper's PID": task.baseline_controllers["paper_pid"]}
    runs = {
        f"{name}, from {np.degrees(start[0]):.0f} degrees": simulate(task, controller, start, _SHOWN_SECONDS)
        for start in task.shown_starts
        for name, controller in controllers.items()
    }
    widest = task.shown_starts[0]
    starts = np.linspace(-widest, widest, _PORTRAIT_STARTS)
    return {
        "chen2020-1-membership-functions": plots.membership_functions(rules),
        "chen2020-2-fuzzy-reward": reward_surface(task.without_units(), rules),
        "chen2020-3-learning-curves": plots.learning_curves(curves),
        "chen2020-4-responses": plots.responses(runs, "angle", "angle (rad)", task.objectives["upright"].band or 0),
        "chen2020-5-phase-portrait": plots.phase_portrait(simulate(task, policy, starts)),
    }


def _of_the_crane(task: Task, supervisor: Controller) -> dict[str, Figure]:
    runs = {"learned supervisor": simulate(task, supervisor, _CRANE_START)}
    position, swing = (objective.band or 0 for objective in task.objectives.values())
    return {
        "kang-bien-1-multi-critic": plots.multi_critic_diagram(),
        "kang-bien-2-supervisor": plots.supervisor_diagram(),
        "kang-bien-3-position": plots.responses(runs, "x", "position (m)", position),
        "kang-bien-4-angle": plots.responses(runs, "theta", "angle (rad)", swing),
    }
