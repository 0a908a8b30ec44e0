"""Finding the worst corners of ranges that have too many to run them all."""

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import Cases, every_corner, has_every_corner
from gym_lyapunov.analysis.scoring.scorer import NO_PARAMETERS, Outcomes, Scorer

_EXHAUSTIVE_WORK = 1e10  # instructions, which is some seconds
_MOST_CORNERS = 2**16  # for running them all
_MOST_CLIMBS = 12  # rounds of the search
_NEAR_A_LIMIT = 0.25  # of the distance to it: no corner is likely to go four times as far as the worst of a thousand


def run_with_worst_corners(
    scorer: Scorer,
    cases: Cases,
    parameters: np.ndarray = NO_PARAMETERS,
    steps: int | None = None,
    exhaustive: bool = False,
) -> tuple[Cases, Outcomes]:
    """Run one candidate from some cases, and search for worse corners if those are only a sample.

    There is a search for each objective and each side of each state. From the worst corner so far, it flips each range
    to its other end alone, and then all those together whose flips made it worse.

    Args:
        scorer: For the candidate's family of controllers.
        cases: The cases to start from.
        parameters: The candidate, of shape (1, n_parameters). The default suits a single controller.
        steps: The exact number of samples in a run. By default, runs go on until their settling is clear.
        exhaustive: Whether to run all corners in place of the search, if that takes only some seconds.

    Returns:
        The cases followed by all others that ran, and their outcomes.
    """
    task = scorer.task
    if has_every_corner(task):
        return cases, scorer.run(cases.values, parameters, steps)
    n_ranges = (task.case_set.boxes[:, 0] < task.case_set.boxes[:, 1]).sum(axis=1)
    n_corners = (2.0**n_ranges).sum()
    if exhaustive and n_corners <= min(_MOST_CORNERS, _EXHAUSTIVE_WORK / scorer.instructions / task.scored_steps):
        cases = cases.joined(every_corner(task))
        return cases, scorer.run(cases.values, parameters, steps)

    outcomes = scorer.run(cases.values, parameters, steps)
    rows = {(box, *values): row for row, (values, box) in enumerate(zip(*cases, strict=True))}

    def run(wanted: Cases) -> np.ndarray:
        """The severity of each of these cases. Those that have not run yet do so."""
        nonlocal cases, outcomes
        keys = [(box, *values) for values, box in zip(*wanted, strict=True)]
        if new := {key: place for place, key in enumerate(keys) if key not in rows}:
            rows.update(zip(new, range(len(cases.box), len(cases.box) + len(new)), strict=True))
            fresh = wanted.rows(np.array(list(new.values())))
            cases = cases.joined(fresh)
            outcomes = outcomes.joined(scorer.run(fresh.values, parameters, steps))
        return _severity(scorer, cases, outcomes)[[rows[key] for key in keys]]

    climbed: set[tuple[int, int]] = set()
    for _ in range(_MOST_CLIMBS):
        at_corner = (cases.values[:, None] == task.case_set.boxes[cases.box]).any(axis=1).all(axis=1)
        severity = _severity(scorer, cases, outcomes)
        worst = np.where(at_corner[:, None], severity, -np.inf).argmax(axis=0)
        searches = [(figure, int(row)) for figure, row in enumerate(worst) if (figure, int(row)) not in climbed]
        if not searches:
            break
        climbed.update(searches)
        bases = cases.rows(np.array([row for _, row in searches]))
        width = cases.values.shape[1]
        low, high = task.case_set.boxes[bases.box].swapaxes(0, 1)
        opposite = np.where(bases.values == low, high, low)
        flips = np.where(np.eye(width, dtype=bool), opposite[:, None], bases.values[:, None])
        flipped_cases = Cases(flips.reshape(-1, width), np.repeat(bases.box, width))
        flipped = run(flipped_cases).reshape(len(searches), width, -1)
        worse = [flipped[place, :, figure] > severity[row, figure] for place, (figure, row) in enumerate(searches)]
        run(Cases(np.where(worse, opposite, bases.values), bases.box))
    return cases, outcomes


def _severity(scorer: Scorer, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """For each case, what the search maximises: each measure, and the reach of each signal that comes near a limit."""
    task = scorer.task
    measures = np.where(task.case_set.judged[cases.box], outcomes.measures[0], task.scorecard.least)
    nominal = task.nominal_signals[task.limited_places]
    reach = np.hstack([nominal - outcomes.lowest[0], outcomes.highest[0] - nominal])
    room = np.abs(task.plant.signal_limits - nominal).ravel()
    near = reach.max(axis=0) > _NEAR_A_LIMIT * room
    return np.hstack([measures, np.where(near, reach, 0.0)])
