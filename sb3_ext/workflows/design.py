"""The main job, with the learned controller among its methods."""

from collections.abc import Iterable

from gym_lyapunov import pipeline
from gym_lyapunov.files import PathLike
from gym_lyapunov.pipeline.entry_point import PROOF_BUDGET
from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.pipeline.methods import checked_methods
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
    *,
    methods: Iterable[pipeline.Method] = (),
) -> pipeline.Design:
    """Tune PID, LQR and MPC, train a controller, score and prove them all, and recommend one.

    Args:
        task: A `Task`, a spec file or a built-in name.
        out: A new folder for the report, the controllers, their certificates and exports, and the model.
            Each is saved as soon as it is finished. With None, nothing is written.
        seed: For the search, the training and the scored cases. The same seed gives the same result.
        only: The controllers to compare, among pid, lqr, mpc, learned, the spec's baselines and `methods`.
        proof_budget: About the seconds for the proof of the recommended controller; 0 skips the proofs.
        progress: Called with the name of a stage, and the fraction of it that is done.
        all_proofs: Give the others that budget too, and not a tenth of it; and a region.
        methods: Your own ways to find a controller, to be compared with the built-in ones.

    Returns:
        The controllers, their scores and certificates, the recommendation, and the trained model.

    Example:
        >>> from sb3_ext import design
        >>> found = design("crane", only="lqr,learned", proof_budget=0)
        >>> list(found.controllers), type(found.model).__name__
        (['lqr', 'learned'], 'MaxMinFuzzyAC')
    """
    all_methods = [Learned(), *checked_methods(methods)]
    return pipeline.design(task, out, seed, only, proof_budget, progress, all_proofs, methods=all_methods)
