"""A Pareto front, and the folder that holds one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from gym_lyapunov.analysis.pareto import expected_utility, hypervolume
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.files import PathLike, new_folder, write_json
from gym_lyapunov.report.front import Shown, write_front_report
from gym_lyapunov.tasks import Task
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.workflows.front.search import Snapshot

FORMAT = 1  # of front.json


@dataclass(frozen=True, eq=False)
class Front:
    """Policies of which none dominates another, in rising order of the first objective. `pareto_front` makes it.

    Attributes:
        name: That of the env or the spec.
        objectives: The names of the objectives.
        returns: Of shape (policies, objectives), where larger is better. For an env they are the mean undiscounted
            returns of the most likely actions. For a spec they are satisfactions, which are not clipped at 0 or 1.
        reference: The point from which the hypervolume is measured.
        history: The number of runs and the front's returns after each round of the search.
        task: The task, for the front of a spec.
        measures: For the front of a spec, each controller's worst measure for each of the spec's objectives.
    """

    name: str
    objectives: list[str]
    returns: np.ndarray
    reference: np.ndarray
    history: list[Snapshot] = field(repr=False)
    _build: Callable[[], Sequence[MaxMinPPO | Controller]] = field(repr=False)
    task: Task | None = field(default=None, repr=False)
    measures: list[dict[str, float]] = field(default_factory=list, repr=False)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the models, which hold live envs and are built again on demand."""
        return {name: value for name, value in vars(self).items() if name != "policies"}

    @cached_property
    def policies(self) -> list[MaxMinPPO | Controller]:
        """For each row of `returns`, a `MaxMinPPO` or, for a spec, a controller that has its margins."""
        return list(self._build())

    @cached_property
    def hypervolume(self) -> float:
        """The volume above `reference` that the policies dominate."""
        return hypervolume(self.returns, self.reference)

    @cached_property
    def expected_utility(self) -> float:
        """The best weighted sum of the returns, averaged over all weights."""
        return expected_utility(self.returns)

    @cached_property
    def shown(self) -> Shown:
        """What its report and its table show."""
        curve = [(each.runs, hypervolume(each.returns, self.reference)) for each in self.history]
        files = [self._file(row).as_posix() for row in range(len(self.returns))]
        summary = (self.reference, self.hypervolume, self.expected_utility)
        return Shown(self.name, self.objectives, self.returns, *summary, curve, files, self.task, self.measures)

    def _file(self, row: int) -> Path:
        policy = self.policies[row]
        if isinstance(policy, Controller):
            return Path("controllers", f"{row}-{policy.kind}.json")
        return Path("policies", f"{row}.zip")

    def save(self, out: PathLike) -> None:
        """Write front.json, each policy's file, report.html, front.png and TensorBoard curves.

        Args:
            out: A new or empty folder.

        Raises:
            InputError: If it holds something already.
        """
        from torch.utils.tensorboard import SummaryWriter  # it is slow to load

        folder = new_folder(out)
        shown = self.shown
        for file, policy in zip(shown.files, self.policies, strict=True):
            policy.save(folder / file)
        points = [{"file": file, "returns": row} for file, row in zip(shown.files, self.returns.tolist(), strict=True)]
        for point, measures in zip(points, self.measures, strict=False):
            point["measures"] = measures
        figures = {"hypervolume": self.hypervolume, "expected_utility": self.expected_utility}
        header = {"format": FORMAT, "name": self.name, "objectives": self.objectives}
        write_json(folder / "front.json", {**header, "reference": self.reference.tolist(), **figures, "points": points})
        with SummaryWriter(str(folder / "tensorboard")) as writer:
            for (runs, volume), each in zip(shown.curve, self.history, strict=True):
                writer.add_scalar("front/hypervolume", volume, runs)
                writer.add_scalar("front/expected_utility", expected_utility(each.returns), runs)
                writer.add_scalar("front/points", len(each.returns), runs)
        write_front_report(folder, shown)


class ReferencePointError(InputError):
    """No policy dominates the reference point, so the hypervolume would be 0.

    Attributes:
        front: The front that was found, measured from the default reference point.
    """

    front: Front
