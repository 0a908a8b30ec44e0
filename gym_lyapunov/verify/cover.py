"""Covering the boxes of a task's cases with parts that are proved."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from gym_lyapunov.progress import StageProgress
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.claims import Claim
from gym_lyapunov.verify.intervals import TINY
from gym_lyapunov.verify.parts import Bounds, ProofMethod, Request, Verdict
from gym_lyapunov.verify.program import FlowProgram
from gym_lyapunov.verify.recurrence import Recurrence

_MOST_PARTS = 200_000
_BATCH = 16  # parts that are proved at once. It is fixed, so that the outcome does not depend on the cores
_SMALLEST_SHARE, _SMALLEST_IF_HOPELESS = 2.0**-40, 2.0**-5  # of a box: smaller parts are not split again
_OVERDRAFT = 4  # each part of a batch may take this many times its share of what is left, since few need to
_NEARLY_ALL = 1 - 1e-12
_WIDTH_WEIGHT = 0.3  # a parameter widens a pipe even where it does not move its middle
_TIGHT_ENOUGH = 0.02  # in satisfaction


class Part(NamedTuple):
    group: int
    ends: np.ndarray  # the rows (low, high) on its program's axes
    share: float  # of its box


class Proved(NamedTuple):
    part: Part
    bounds: Bounds  # 0 for an objective that does not count in the part
    influence: np.ndarray | None


class Cover:
    """Splits the parts that fail, the largest first.

    Attributes:
        left: The parts that are not proved.
    """

    def __init__(
        self, method: ProofMethod, programs: Sequence[FlowProgram], claims: Sequence[Claim], pool: Executor
    ) -> None:
        self._method = method
        self._programs = programs
        self._claims = claims
        self._pool = pool
        self._known: dict[tuple[int, bytes], Recurrence] = {}
        self._hopeless: dict[int, bool] = {}
        self.proved: list[Proved] = []
        self.left: list[Part] = []

    @property
    def share(self) -> float:
        """Exactly 1 only if nothing is left."""
        share = sum(each.part.share for each in self.proved) / len(self._programs)
        return min(share, _NEARLY_ALL) if self.left else 1.0

    @property
    def hopeless(self) -> bool:
        """Whether some single case could not be proved."""
        return any(self._hopeless.values())

    @property
    def bounds(self) -> np.ndarray:
        return np.asarray(np.max([each.bounds.highest for each in self.proved], axis=0))

    @property
    def last_errors(self) -> np.ndarray:
        """The rows (low, high)."""
        ends = np.array([each.bounds.last for each in self.proved])
        return np.array([ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)])

    def grow(self, boxes: Sequence[np.ndarray], budget: Budget, progress: StageProgress) -> None:
        """Over these parts, one for each program."""
        queue = deque(Part(group, ends, 1.0) for group, ends in enumerate(boxes))
        done = 0.0
        while queue and budget.left and len(self.proved) + len(queue) < _MOST_PARTS:
            batch = [queue.popleft() for _ in range(min(len(queue), _BATCH))]
            for part, verdict in zip(batch, self._verdicts(batch, budget), strict=True):
                if verdict.bounds is not None:
                    self.proved.append(self._as_proved(part, verdict.bounds, verdict.influence))
                    done += part.share / len(boxes)
                    continue
                if part.group not in self._hopeless:
                    self._hopeless[part.group] = self._is_hopeless(part, budget)
                smallest = _SMALLEST_IF_HOPELESS if self._hopeless[part.group] else _SMALLEST_SHARE
                if part.share > smallest and (halves := self._halves(part, verdict.influence)):
                    queue.extend(halves)
                else:
                    self.left.append(part)
            progress(max(done, budget.spent / budget.total))
        self.left += queue

    def tighten(self, budget: Budget, progress: StageProgress) -> None:
        """Split the parts whose bounds lie furthest above what any part's middle reaches."""
        objectives = self._method.task.objectives.values()
        dt = self._method.task.plant.dt
        close = np.array([_TIGHT_ENOUGH * (each.bad - each.good) + each.settles * dt / 2 for each in objectives])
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
        """By its halves, if both are proved. The bounds on the whole still hold for them."""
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
        highest, typical = np.where(self._claims[part.group].judged, [bounds.highest, bounds.typical], 0.0)
        return Proved(part, Bounds(highest, typical, bounds.last), influence)

    def _verdicts(self, parts: Sequence[Part], budget: Budget) -> list[Verdict]:
        keys = [(part.group, part.ends[:, self._programs[part.group].lasting].tobytes()) for part in parts]
        most_work = budget.left / max(1, len(parts) // _OVERDRAFT)
        requests = [
            Request(self._programs[part.group], self._claims[part.group], part.ends, self._known.get(key), most_work)
            for part, key in zip(parts, keys, strict=True)
        ]
        verdicts = list(self._pool.map(self._method.prove, requests))
        for key, verdict in zip(keys, verdicts, strict=True):
            budget.spent += verdict.work
            if verdict.recurrence is not None:
                self._known.setdefault(key, verdict.recurrence)
        return verdicts

    def _is_hopeless(self, part: Part, budget: Budget) -> bool:
        """Whether even one single case in it cannot be proved. That is off the middle, where it might never move."""
        case = part.ends[0] + np.ptp(part.ends, axis=0) / np.e
        single = Part(part.group, np.array([case, case]), 0.0)
        return not part.ends.size or self._verdicts([single], budget)[0].bounds is None

    def _halves(self, part: Part, influence: np.ndarray | None) -> list[Part]:
        """Without an influence the end of the runs is to blame, and only the lasting axes matter there."""
        program = self._programs[part.group]
        widths = np.ptp(part.ends, axis=0) / np.ptp(program.whole, axis=0)
        if not widths.any():
            return []
        if influence is None:
            urgency = widths * program.lasting if (widths * program.lasting).any() else widths
        else:
            urgency = (
                influence / (influence.max() + TINY) + _WIDTH_WEIGHT * (1 + program.lasting) * widths / widths.max()
            )
        axis = int((urgency * (widths > 0)).argmax())
        lower = part.ends.copy()
        upper = part.ends.copy()
        lower[1, axis] = upper[0, axis] = middle = part.ends[:, axis].mean()
        splits = part.ends[0, axis] < middle < part.ends[1, axis]
        return [Part(part.group, ends, part.share / 2) for ends in (lower, upper) if splits]
