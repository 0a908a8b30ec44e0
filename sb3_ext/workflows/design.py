"""The main job, with the learned controller among its methods."""

from collections.abc import Iterable

from gym_lyapunov import pipeline
from gym_lyapunov.files import PathLike
from gym_lyapunov.pipeline.design import PROOF_BUDGET
from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.progress import Progress, silent
from gym_lyapunov.tasks import Task
from sb3_ext.workflows.learning import Learned


def design(
    task: Task | PathLike,
    out: PathLike | RunFolder | None = None,
    seed: int = 0,
    only: Iterable[str] | str | None = None,
    proof_budget: float = PROOF_BUDGET,
    progress: Progress = silent,
    all_proofs: bool = False,
) -> pipeline.Design:
    """Tune PID and LQR, train a controller, score and prove them all, and recommend one.

    Args:
        task: A `Task`, a spec file or a built-in name.
        out: A new folder for the report, the controllers, their certificates and exports, and the model.
            Each is saved as soon as it is finished.
        only: The controllers to compare, among pid, lqr, learned and the spec's baselines.
        proof_budget: About the seconds for the proof of the recommended controller; 0 skips the proofs.
        progress: Called with the stage and how much of it is done.
        all_proofs: Give the others that budget too, and not a tenth of it; and a region.
    """
    return pipeline.design(task, out, seed, only, proof_budget, progress, Learned(), all_proofs)
