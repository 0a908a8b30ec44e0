"""Covering the boxes of a task's cases with parts that are proved."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from gym_lyapunov.progress import StageProgress
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.claims import Claim
from gym_lyapunov.verify.intervals import TINY
from gym_lyapunov.verify.invariant_set import InvariantSet
from gym_lyapunov.verify.parts import Bounds, ProofMethod, Request, Verdict
from gym_lyapunov.verify.program import FlowProgram

_MOST_PARTS = 200_000
_BATCH = 16  # parts that are proved at once. It is fixed, so that the outcome does not depend on the cores
_SMALLEST_FRACTION = 2.0**-40  # of a box: a part this small is not split again
_SMALLEST_IF_UNPROVABLE = 2.0**-5  # the same limit in a box where even a single case could not be proved
_OVERDRAFT = 4  # each part of a batch may take this many times an equal split of the budget, since few need to
_NEARLY_ALL = 1 - 1e-12  # the largest proved fraction while any part is left
_WIDTH_WEIGHT = 0.3  # of an axis's width against its influence: it can widen a flowpipe without moving its centre
_TIGHT_ENOUGH = 0.02  # in satisfaction: a bound this close to the typical measure is not tightened


class Part(NamedTuple):
    """A sub-box of one box of cases.

    Attributes:
        group: The index of its box, and so of its program and its claim.
        ends: The rows (low, high) on the program's axes.
        fraction: Its volume, as a fraction of the box's.
    """

    group: int
    ends: np.ndarray
    fraction: float


class Proved(NamedTuple):
    """A part whose claim is proved.

    Attributes:
        part: The part.
        bounds: The bounds on its runs. They are the least possible for an objective that does not count in it.
        influence: How far each axis moved the states, which decides where to split it.
    """

    part: Part
    bounds: Bounds
    influence: np.ndarray | None


class Cover:
    """A partition of the boxes of cases, refined by bisecting the parts that fail, the largest first.

    Claims that differ only in the time of their event end in the same loop. The first of them finds the invariant sets
    for all, and a part that fails in it is split in the others without a try.

    Args:
        method: How a part is proved.
        programs: The tapes of each box.
        claims: What is to be proved of each box.
        pool: The threads that prove a batch of parts.

    Attributes:
        proved: The parts that are proved.
        left: The parts that are not proved.
    """

    def __init__(
        self, method: ProofMethod, programs: Sequence[FlowProgram], claims: Sequence[Claim], pool: Executor
    ) -> None:
        self._method = method
        self._programs = programs
        self._claims = claims
        self._pool = pool
        loops = [
            (claim.box.tobytes(), claim.tolerance.tobytes(), program.axes.tobytes(), program.digest)
            for claim, program in zip(claims, programs, strict=True)
        ]
        self._first_alike = [loops.index(loop) for loop in loops]
        self._failed: dict[tuple[int, bytes], Verdict] = {}
        self._known: dict[tuple[int, bytes], InvariantSet] = {}
        self._unprovable: dict[int, bool] = {}
        self.proved: list[Proved] = []
        self.left: list[Part] = []

    @property
    def fraction(self) -> float:
        """The proved fraction of the cases, with equal weight for each box. It is exactly 1 only if nothing is left."""
        fraction = sum(each.part.fraction for each in self.proved) / len(self._programs)
        return min(fraction, _NEARLY_ALL) if self.left else 1.0

    @property
    def unprovable(self) -> bool:
        """Whether some single case could not be proved."""
        return any(self._unprovable.values())

    @property
    def bounds(self) -> np.ndarray:
        """The upper bound on each objective's measure, over all proved parts."""
        return np.asarray(np.max([each.bounds.highest for each in self.proved], axis=0))

    @property
    def last_errors(self) -> np.ndarray:
        """The rows (low, high) of the signals' final errors over all proved parts, of shape (2, signals)."""
        ends = np.array([each.bounds.last for each in self.proved])
        return np.array([ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)])

    def grow(self, boxes: Sequence[np.ndarray], budget: Budget, progress: StageProgress) -> None:
        """Prove the boxes, bisecting where that fails, until they are covered or the budget is used up.

        Args:
            boxes: For each program, the rows (low, high) to cover on its axes.
            budget: Is charged for the work.
            progress: Called with the larger of the fraction proved and the fraction of the budget spent.
        """
        queue = deque(Part(group, ends, 1.0) for group, ends in enumerate(boxes))
        done = 0.0
        while queue and budget.left and len(self.proved) + len(queue) < _MOST_PARTS:
            batch = [queue.popleft() for _ in range(min(len(queue), _BATCH))]
            for part, verdict in zip(batch, self._verdicts(batch, budget), strict=True):
                if verdict.bounds is not None:
                    self.proved.append(self._as_proved(part, verdict.bounds, verdict.influence))
                    done += part.fraction / len(boxes)
                    continue
                if part.group not in self._unprovable:
                    self._unprovable[part.group] = self._is_unprovable(part, budget)
                smallest = _SMALLEST_IF_UNPROVABLE if self._unprovable[part.group] else _SMALLEST_FRACTION
                if part.fraction > smallest and (halves := self._halves(part, verdict.influence)):
                    queue.extend(halves)
                else:
                    self.left.append(part)
            progress(max(done, budget.spent / budget.total))
        self.left += queue

    def tighten(self, budget: Budget, progress: StageProgress) -> None:
        """Bisect the proved parts whose bounds lie furthest above the largest typical measure.

        Args:
            budget: Is charged for the work, which stops when it is used up or the bounds are tight.
            progress: Called with the fraction of the budget that is spent.
        """
        objectives = self._method.task.objectives.values()
        dt = self._method.task.plant.dt
        close = np.array(
            [_TIGHT_ENOUGH * (each.bad - each.good) + each.definition.is_a_time * dt / 2 for each in objectives]
        )
        final: list[int] = []
        while budget.left:
            highest = np.array([each.bounds.highest for each in self.proved])
            typical = np.nan_to_num([each.bounds.typical for each in self.proved], posinf=0.0).max(axis=0)
            looseness = ((highest - typical) / close).max(axis=1)
            looseness[final] = 0.0
            rows = [int(row) for row in np.argsort(-looseness, kind="stable")[: _BATCH // 2] if looseness[row] > 1]
            if not rows:
                return
            halves = {row: self._halves(self.proved[row].part, self.proved[row].influence) for row in rows}
            verdicts = iter(self._verdicts([half for pair in halves.values() for half in pair], budget))
            for row, pair in halves.items():
                if not self._replace(row, [(half, next(verdicts)) for half in pair]):
                    final.append(row)
            progress(budget.spent / budget.total)

    def _replace(self, row: int, halves: list[tuple[Part, Verdict]]) -> bool:
        """Replace a proved part by its halves, if both are proved. The bounds on the whole still hold for them."""
        whole = self.proved[row].bounds.highest
        proved = []
        for part, verdict in halves:
            if verdict.bounds is not None:
                bounds = verdict.bounds._replace(highest=np.minimum(verdict.bounds.highest, whole))
                proved.append(self._as_proved(part, bounds, verdict.influence))
        if len(proved) == 2:
            self.proved[row] = proved[0]
            self.proved.append(proved[1])
        return len(proved) == 2

    def _as_proved(self, part: Part, bounds: Bounds, influence: np.ndarray | None) -> Proved:
        least = self._method.task.scorecard.least
        highest, typical = np.where(self._claims[part.group].judged, [bounds.highest, bounds.typical], least)
        return Proved(part, Bounds(highest, typical, bounds.last), influence)

    def _verdicts(self, parts: Sequence[Part], budget: Budget) -> list[Verdict]:
        """In two rounds, so that the later claims can use what the first of their kind has found."""
        most_work = budget.left / max(1, len(parts) // _OVERDRAFT)
        verdicts: dict[int, Verdict] = {}
        for leads in (True, False):
            rows = [row for row, part in enumerate(parts) if (self._first_alike[part.group] == part.group) == leads]
            tried = self._pool.map(partial(self._verdict, most_work=most_work), [parts[row] for row in rows])
            for row, verdict in zip(rows, list(tried), strict=True):
                verdicts[row] = verdict
                self._remember(parts[row], verdict)
                budget.spent += verdict.work
        return [verdicts[row] for row in range(len(parts))]

    def _verdict(self, part: Part, most_work: float) -> Verdict:
        if (failed := self._failed.get((self._first_alike[part.group], part.ends.tobytes()))) is not None:
            return failed._replace(work=0.0)
        known = self._known.get(self._final_conditions(part))
        return self._method.prove(
            Request(self._programs[part.group], self._claims[part.group], part.ends, known, most_work)
        )

    def _remember(self, part: Part, verdict: Verdict) -> None:
        if verdict.invariant_set is not None:
            self._known.setdefault(self._final_conditions(part), verdict.invariant_set)
        if verdict.bounds is None and self._first_alike.count(part.group) > 1:
            self._failed[part.group, part.ends.tobytes()] = verdict

    def _final_conditions(self, part: Part) -> tuple[int, bytes]:
        """Parts that agree in this can share an invariant set."""
        return self._first_alike[part.group], part.ends[:, self._programs[part.group].persistent].tobytes()

    def _is_unprovable(self, part: Part, budget: Budget) -> bool:
        """Whether a single case in the part fails too. It is taken off the middle, where a run might never move."""
        case = part.ends[0] + np.ptp(part.ends, axis=0) / np.e
        single = Part(part.group, np.array([case, case]), 0.0)
        return not part.ends.size or self._verdicts([single], budget)[0].bounds is None

    def _halves(self, part: Part, influence: np.ndarray | None) -> list[Part]:
        """Bisect a part along the axis that matters most. The list is empty if it cannot be split.

        Without an `influence`, persistent axes come first, since only those move the final equilibrium.
        """
        program = self._programs[part.group]
        widths = np.ptp(part.ends, axis=0) / np.ptp(program.whole, axis=0)
        if not widths.any():
            return []
        if influence is None:
            urgency = widths * program.persistent if (widths * program.persistent).any() else widths
        else:
            by_influence = influence / (influence.max() + TINY)
            by_width = _WIDTH_WEIGHT * (1 + program.persistent) * widths / widths.max()
            urgency = by_influence + by_width
        axis = int((urgency * (widths > 0)).argmax())
        lower = part.ends.copy()
        upper = part.ends.copy()
        middle = part.ends[:, axis].mean()
        lower[1, axis] = middle
        upper[0, axis] = middle
        splits = part.ends[0, axis] < middle < part.ends[1, axis]
        return [Part(part.group, ends, part.fraction / 2) for ends in (lower, upper) if splits]
