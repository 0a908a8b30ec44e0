"""Finding the worst corners of ranges that have too many to run them all."""

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import Cases, every_corner, has_every_corner
from gym_lyapunov.analysis.scoring.scorer import NO_PARAMETERS, Outcomes, Scorer

_EXHAUSTIVE_WORK = 1e10  # instructions, which is some seconds
_MOST_CORNERS = 2**16
_MOST_CLIMBS = 12
_NEAR_A_LIMIT = 0.25  # of the room: no corner is likely to go four times as far as the worst of a thousand


def run_with_worst_corners(
    scorer: Scorer,
    cases: Cases,
    parameters: np.ndarray = NO_PARAMETERS,
    steps: int | None = None,
    exhaustive: bool = False,
) -> tuple[Cases, Outcomes]:
    """One candidate's runs from `cases` and, where those only sample the corners, from the worst that can be found.

    For each objective and each side of each state, the search climbs from the worst corner so far: it flips each
    range alone, then all together whose flips made it worse. With `exhaustive`, all corners run if that is affordable.
    """
    task = scorer.task
    if has_every_corner(task):
        return cases, scorer.run(cases.values, parameters, steps)
    corners = (2.0 ** (task.case_set.boxes[:, 0] < task.case_set.boxes[:, 1]).sum(axis=1)).sum()
    if exhaustive and corners <= min(_MOST_CORNERS, _EXHAUSTIVE_WORK / scorer.instructions / task.scored_steps):
        cases = cases.joined(every_corner(task))
        return cases, scorer.run(cases.values, parameters, steps)

    outcomes = scorer.run(cases.values, parameters, steps)
    rows = {(box, *values): row for row, (values, box) in enumerate(zip(*cases, strict=True))}

    def run(wanted: Cases) -> np.ndarray:
        """The badness of each of these cases. Those that have not run yet do so."""
        nonlocal cases, outcomes
        keys = [(box, *values) for values, box in zip(*wanted, strict=True)]
        if new := {key: place for place, key in enumerate(keys) if key not in rows}:
            rows.update(zip(new, range(len(cases.box), len(cases.box) + len(new)), strict=True))
            fresh = wanted.rows(np.array(list(new.values())))
            cases = cases.joined(fresh)
            outcomes = outcomes.joined(scorer.run(fresh.values, parameters, steps))
        return _badness(scorer, cases, outcomes)[[rows[key] for key in keys]]

    climbed: set[tuple[int, int]] = set()
    for _ in range(_MOST_CLIMBS):
        at_corner = (cases.values[:, None] == task.case_set.boxes[cases.box]).any(axis=1).all(axis=1)
        badness = _badness(scorer, cases, outcomes)
        worst = np.where(at_corner[:, None], badness, -np.inf).argmax(axis=0)
        aims = [(aim, int(row)) for aim, row in enumerate(worst) if (aim, int(row)) not in climbed]
        if not aims:
            break
        climbed.update(aims)
        bases = cases.rows(np.array([row for _, row in aims]))
        width = cases.values.shape[1]
        low, high = task.case_set.boxes[bases.box].swapaxes(0, 1)
        opposite = np.where(bases.values == low, high, low)
        flips = np.where(np.eye(width, dtype=bool), opposite[:, None], bases.values[:, None])
        flipped = run(Cases(flips.reshape(-1, width), np.repeat(bases.box, width))).reshape(len(aims), width, -1)
        worse = [flipped[place, :, aim] > badness[row, aim] for place, (aim, row) in enumerate(aims)]
        run(Cases(np.where(worse, opposite, bases.values), bases.box))
    return cases, outcomes


def _badness(scorer: Scorer, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """For each case, what the search maximises: each measure, and the reach of each state that comes near a limit."""
    task = scorer.task
    measures = np.where(task.case_set.judged[cases.box], outcomes.measures[0], 0.0)
    reach = np.hstack([task.operating_point.x - outcomes.lowest[0], outcomes.highest[0] - task.operating_point.x])
    room = np.abs(task.plant.state_limits - task.operating_point.x).ravel()
    near = reach.max(axis=0) > _NEAR_A_LIMIT * room
    return np.hstack([measures, np.where(near, reach, 0.0)])
