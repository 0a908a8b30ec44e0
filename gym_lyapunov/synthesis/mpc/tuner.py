"""MPC, tuned to the same score, limits, starts and margins as every other controller."""

from gym_lyapunov.errors import InputError
from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.symbolic import trace
from gym_lyapunov.synthesis.mpc.structure import untuned_mpc
from gym_lyapunov.synthesis.mpc.weights import MPCWeights
from gym_lyapunov.synthesis.optimizer.cost_function import Tier
from gym_lyapunov.synthesis.optimizer.tuning import Tuned, UnsuitedError, tune
from gym_lyapunov.tasks import Task

_MOST_INSTRUCTIONS = 40_000  # with one iteration of the solver. A nonlinear plant of about 12 states has so many


def tune_mpc(task: Task, seed: int = 0, progress: StageProgress = unwatched) -> Tuned:
    """Search the weights of a predictive controller, and the noise levels of its filter.

    Args:
        task: The task.
        seed: For the cases and the search. The same seed gives the same controller.
        progress: Called with the fraction that is done.

    Returns:
        The best `MPC` that was found, with its merit.

    Raises:
        UnsuitedError: If the plant is too large, or no weights were found that make the loop stable at every corner.
    """
    try:
        template = untuned_mpc(task)
    except InputError as error:  # the plant's equations cannot be stored
        raise UnsuitedError(str(error)) from None
    size = trace(template.law, template.n_read, template.n_memory).tape.usual_length
    if size > _MOST_INSTRUCTIONS:
        raise UnsuitedError(f"a step would take {size:,} operations, and the tuner takes {_MOST_INSTRUCTIONS:,}.")
    best = tune(task, [MPCWeights(task, template)], seed, progress)
    if best.merit.tier == Tier.UNSTABLE:
        raise UnsuitedError("no weights make it stable at every corner. Narrow the uncertain ranges, or shorten dt.")
    return best
