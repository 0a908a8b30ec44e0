"""Tuning a baseline to the same score, limits, starts and margins as every other controller."""

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.scores import trial_score
from gym_lyapunov.controllers import PID, FuzzySystem, UserLaw
from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.synthesis.given.fuzzy import FuzzyScales
from gym_lyapunov.synthesis.given.gains import REACH, LawGains, LoopGains
from gym_lyapunov.synthesis.optimizer.cost_function import Merit, Tier
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, Tuned, UnsuitedError, tune
from gym_lyapunov.tasks import Task


def tune_baseline(name: str, task: Task, seed: int = 0, progress: StageProgress = unwatched) -> Tuned:
    """Search the gains of a structure that the spec gives.

    Args:
        name: One of the task's `tuned_baselines`.
        task: The task.
        seed: For the cases and the search. The same seed gives the same controller.
        progress: Called with the fraction that is done.

    Returns:
        The best controller that was found, with its merit. It is the given one if that scores higher, unless only the
        tuned one works with its margins.

    Raises:
        UnsuitedError: If no gains were found that make the loop stable at every corner.
    """
    best = tune(task, [_parametrization(task, name)], seed, progress)
    # The tuner backs the limits off and puts the margins first, so it can pass over what was given.
    given = task.baseline_controllers[name]
    if (own := trial_score(task, given, seed)) > trial_score(task, best.controller, seed):
        has_margins = check_margins(task, given, seed).met
        if has_margins or best.merit.tier < Tier.WORKS:
            merit = Merit(own, Tier.WORKS if has_margins else Tier.LACKS_MARGINS, own)
            return Tuned(given, merit, {"gains": given.gains} if isinstance(given, UserLaw) else {}, 0.0)
    if best.merit.tier == Tier.UNSTABLE:
        raise UnsuitedError(
            f"no gains within their ranges, or within a factor of {REACH:g} of their guesses, make it stable at every "
            "corner. Check their signs."
        )
    return best


def _parametrization(task: Task, name: str) -> Parametrization:
    given = task.baseline_controllers[name]
    if isinstance(given, UserLaw):
        return LawGains(given, task.baselines[name].gains)
    if isinstance(given, PID):
        return LoopGains(given)
    assert isinstance(given, FuzzySystem)
    return FuzzyScales(given)
