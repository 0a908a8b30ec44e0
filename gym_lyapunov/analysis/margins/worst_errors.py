"""Finding the worst signs of the input and delay errors, where there are too many combinations to run them all."""

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import MOST_SIGNS, ModelErrors, PerturbedCases, offsets
from gym_lyapunov.analysis.scoring.breach import excess
from gym_lyapunov.analysis.scoring.scorer import Outcomes, Scorer

_CLIMBS = 3  # rounds of the search, for each kind of error


def run_with_worst_signs(
    scorer: Scorer, model_errors: ModelErrors, perturbed: PerturbedCases
) -> tuple[PerturbedCases, Outcomes]:
    """Run the cases, and search for worse signs of the errors if their corners are only a sample.

    There is a search for each state's limits, for each objective and for the offsets. From the worst run so far, it
    flips the sign of each error alone, and then of all those together whose flips made it worse.

    Args:
        scorer: For one controller, with room for the errors of `model_errors`.
        model_errors: The errors that the margins ask for.
        perturbed: The runs to start from.

    Returns:
        Those runs followed by all that the search tried, and their outcomes.
    """

    def run(runs: PerturbedCases) -> Outcomes:
        return scorer.run(runs.cases.values, errors=runs.errors, to_rest=True)

    def severity(runs: PerturbedCases, outcomes: Outcomes) -> np.ndarray:
        task = scorer.task
        measures = np.where(task.case_set.judged[runs.cases.box], outcomes.measures[0], task.scorecard.least)
        beyond = excess(task, outcomes.lowest[0], outcomes.highest[0])
        return np.column_stack([beyond, measures, offsets(task, runs.cases, outcomes)[0]])

    outcomes = run(perturbed)
    for corners in (model_errors.gain_corners, model_errors.delay_corners):
        columns = np.asarray(corners.any(axis=0))  # the columns of this kind of error
        if 2 ** int(columns.sum()) <= MOST_SIGNS:  # every combination has run already
            continue
        for _ in range(_CLIMBS):
            at_a_corner = (np.abs(perturbed.errors) == np.abs(corners[0])).all(axis=1)
            figures = np.where(at_a_corner[:, None], severity(perturbed, outcomes), -np.inf)
            worst = perturbed.rows(figures.argmax(axis=0))
            n_figures = figures.shape[1]
            flips = (1 - 2 * np.eye(len(columns)))[columns]
            repeated = worst.rows(np.arange(n_figures).repeat(len(flips)))
            flipped = repeated._replace(errors=repeated.errors * np.tile(flips, (n_figures, 1)))
            after = run(flipped)
            by_search = severity(flipped, after).reshape(n_figures, len(flips), n_figures)
            own_figure = by_search[range(n_figures), :, range(n_figures)]
            together = worst.errors.copy()
            together[:, columns] *= np.where(own_figure > figures.max(axis=0)[:, None], -1, 1)
            combined = worst._replace(errors=together)
            perturbed = perturbed.joined(flipped).joined(combined)
            outcomes = outcomes.joined(after).joined(run(combined))
    return perturbed, outcomes
