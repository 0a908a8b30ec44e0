"""MPC, tuned to the same score, limits, starts and margins as every other controller."""

from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.synthesis.mpc.structure import untuned_mpc
from gym_lyapunov.synthesis.mpc.weights import MPCWeights
from gym_lyapunov.synthesis.optimizer.cost_function import Tier
from gym_lyapunov.synthesis.optimizer.tuning import Tuned, UnsuitedError, tune
from gym_lyapunov.tasks import Task


def tune_mpc(task: Task, seed: int = 0, progress: StageProgress = unwatched) -> Tuned:
    """Search the weights of a predictive controller, and the noise levels of its filter.

    Args:
        task: The task.
        seed: For the cases and the search. The same seed gives the same controller.
        progress: Called with the fraction that is done.

    Returns:
        The best `MPC` that was found, with its merit.

    Raises:
        UnsuitedError: If no weights were found that make the loop stable at every corner.
    """
    best = tune(task, [MPCWeights(task, untuned_mpc(task))], seed, progress)
    if best.merit.tier == Tier.UNSTABLE:
        raise UnsuitedError("no weights make it stable at every corner. Narrow the uncertain ranges, or shorten dt.")
    return best
