"""Finding the worst signs of the input and delay errors, where there are too many combinations to run them all."""

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import MOST_SIGNS, ModelErrors, PerturbedCases, offsets
from gym_lyapunov.analysis.scoring.breach import excess
from gym_lyapunov.analysis.scoring.scorer import Outcomes, Scorer

_CLIMBS = 3


def run_with_worst_signs(
    scorer: Scorer, model_errors: ModelErrors, perturbed: PerturbedCases
) -> tuple[PerturbedCases, Outcomes]:
    """These runs, and the worst that a climb finds for each state's limits, each objective and the offsets.

    From the worst run so far, it flips each error alone, and then all together whose flips made it worse.
    """

    def run(runs: PerturbedCases) -> Outcomes:
        return scorer.run(runs.cases.values, errors=runs.errors, to_rest=True)

    def severity(runs: PerturbedCases, outcomes: Outcomes) -> np.ndarray:
        task = scorer.task
        measures = np.where(task.case_set.judged[runs.cases.box], outcomes.measures[0], 0.0)
        beyond = excess(task, outcomes.lowest[0], outcomes.highest[0])
        return np.column_stack([beyond, measures, offsets(task, runs.cases, outcomes)[0]])

    outcomes = run(perturbed)
    for corners in (model_errors.gain_corners, model_errors.delay_corners):
        erring = np.asarray(corners.any(axis=0))
        for _ in range(_CLIMBS if 2 ** int(erring.sum()) > MOST_SIGNS else 0):
            at_a_corner = (np.abs(perturbed.errors) == np.abs(corners[0])).all(axis=1)
            figures = np.where(at_a_corner[:, None], severity(perturbed, outcomes), -np.inf)
            worst = perturbed.rows(figures.argmax(axis=0))
            count = figures.shape[1]
            flips = (1 - 2 * np.eye(len(erring)))[erring]
            each = worst.rows(np.arange(count).repeat(len(flips)))
            flipped = each._replace(errors=each.errors * np.tile(flips, (count, 1)))
            after = run(flipped)
            own_figure = severity(flipped, after).reshape(count, len(flips), count)[range(count), :, range(count)]
            together = worst.errors.copy()
            together[:, erring] *= np.where(own_figure > figures.max(axis=0)[:, None], -1, 1)
            combined = worst._replace(errors=together)
            perturbed = perturbed.joined(flipped).joined(combined)
            outcomes = outcomes.joined(after).joined(run(combined))
    return perturbed, outcomes
