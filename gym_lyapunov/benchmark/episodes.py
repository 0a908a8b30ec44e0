"""One episode of a policy from each of some cases, and the figures of those episodes."""

from dataclasses import dataclass, field

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.benchmark.policies import Policy, started
from gym_lyapunov.envs.batch import Batch
from gym_lyapunov.envs.model import EnvModel


@dataclass(frozen=True)
class Results:
    """How a policy did in a set of episodes. An episode's score is its worst satisfaction, and 0 past a limit.

    Attributes:
        score: The worst of the episodes' scores.
        mean: Their mean.
        measures: Each objective's worst measure, in its own unit. It is infinite if a run exceeded a limit, or ended
            outside that objective's band.
        median_measures: Each objective's median measure, over the episodes in which it counts.
        exceeded: The fraction of the episodes that exceeded a limit.
        unsettled: The fraction that kept the limits, but ended outside a settling band.
        scores: Each episode's score.
    """

    score: float
    mean: float
    measures: dict[str, float]
    median_measures: dict[str, float]
    exceeded: float
    unsettled: float
    scores: np.ndarray = field(repr=False, compare=False)


def run_episodes(model: EnvModel, policy: Policy, cases: Cases, errors: np.ndarray | None = None) -> Results:
    """Run a policy once from each case, all at the same time.

    Args:
        model: A task's env.
        policy: The policy.
        cases: Cases of that task.
        errors: The errors in the inputs' gains and the dead times, with a row for each case. By default there are none.

    Returns:
        The figures.

    Raises:
        InputError: If the policy does not fit the env, or gives an action that is misshapen or not finite.
    """
    assert model.case_set is not None
    n = len(cases.box)
    judged = model.case_set.judged[cases.box]
    errors = np.zeros((n, len(model.largest_errors))) if errors is None else errors
    batch = Batch(model, n)
    batch.begin(list(range(n)), model.begin_at.named(cases.values, errors, judged.astype(np.float64)))
    act = started(policy, model, n)
    exceeded = np.zeros(n, dtype=bool)
    for _ in range(-(-model.card.steps // model.hold)):  # rounded up
        batch.stepper.accept("the policy's actions", act(batch.obs.copy()))
        result = batch.stepper.step()
        exceeded |= result["limit_violation"]
        if exceeded.all():
            break
    measures = np.where(exceeded[:, None], np.inf, result["measures"])
    last_scores = np.nan_to_num(result.get("score", np.ones(n)), nan=1.0)  # such a case asks only for the limits
    scores = np.where(exceeded, 0.0, last_scores)
    counted = {name: measures[judged[:, place], place] for place, name in enumerate(model.card.objectives)}
    counted = {name: values for name, values in counted.items() if len(values)}
    return Results(
        score=float(scores.min()),
        mean=float(scores.mean()),
        measures={name: float(values.max()) for name, values in counted.items()},
        median_measures={name: float(np.quantile(values, 0.5, method="higher")) for name, values in counted.items()},
        exceeded=float(exceeded.mean()),
        unsettled=float(np.mean((np.isinf(measures) & judged & model.card.settles).any(axis=1) & ~exceeded)),
        scores=scores,
    )
