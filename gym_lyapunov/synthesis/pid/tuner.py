"""PID, tuned to the same score, limits, starts and margins as every other controller."""

from collections.abc import Sequence

from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.synthesis.disturbance_model import needs_an_integrator
from gym_lyapunov.synthesis.optimizer.cost_function import Tier
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, Tuned, UnsuitedError, tune
from gym_lyapunov.synthesis.paths import FollowingPaths, has_paths
from gym_lyapunov.synthesis.pid.pairing import Pair, cascaded, pid_pairs
from gym_lyapunov.synthesis.pid.parametrization import PIDGains
from gym_lyapunov.synthesis.pid.plain import PlainGains
from gym_lyapunov.synthesis.schedule import gain_schedules
from gym_lyapunov.tasks import Task


def tune_pid(task: Task, seed: int = 0, progress: StageProgress = unwatched) -> Tuned:
    """Pair the loops, and search their gains and other settings, with and without integrators and cascades.

    Args:
        task: The task.
        seed: For the cases and the search. The same seed gives the same controller.
        progress: Called with the fraction that is done.

    Returns:
        The best `PID` that was found, with its merit.

    Raises:
        UnsuitedError: If no gains were found that make the loop stable.
    """
    pairs = pid_pairs(task)
    best = tune(task, _full_forms(task, pairs) if task.pid == "full" else [PlainGains(task, pairs)], seed, progress)
    if best.merit.tier == Tier.UNSTABLE:
        loops = ", ".join(f"{pair.state} to {pair.input}" for pair in pairs)
        raise UnsuitedError(
            f"no gains on its loops ({loops}) stabilise the equilibrium. The plant needs feedback from states that "
            f"the objectives do not name, or more phase lead than a {'PI' if task.pid == 'PI' else 'PID'} has."
        )
    return best


def _full_forms(task: Task, pairs: list[Pair]) -> Sequence[Parametrization]:
    integrator_counts = _integrator_counts(task, pairs)
    cascade = cascaded(task, pairs) or cascaded(task, pairs, for_its_lag=True)
    forms = [
        PIDGains(schedule, loops, count)
        for schedule in gain_schedules(task)
        for loops in (pairs, cascade)
        if loops
        for count in integrator_counts
    ]
    return [FollowingPaths(task, each) for each in forms] if has_paths(task) else forms


def _integrator_counts(task: Task, pairs: Sequence[Pair]) -> list[int]:
    """How many of the first loops may integrate: none, those up to the last regulated signal, or one for each input.

    A further integrator takes up a spare input, and may slowly drive another one into its limit.
    """
    most = min(task.plant.n_inputs, len(pairs))
    needed = max((count for count, pair in enumerate(pairs[:most], 1) if pair.state in task.regulated), default=most)
    return sorted({needed, most} if needs_an_integrator(task) else {0, needed, most})
