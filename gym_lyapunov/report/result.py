"""What a design found, as records. They write result.json, and the verdict and the report are made from them."""

import base64
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from gym_lyapunov.analysis.diagnostics.bottlenecks import Bottlenecks
from gym_lyapunov.analysis.diagnostics.performance_bound import WORTH_HAVING, PerformanceBound
from gym_lyapunov.analysis.diagnostics.robustness import RobustnessTest
from gym_lyapunov.analysis.diagnostics.tolerance import Tolerance
from gym_lyapunov.analysis.margins.check import MarginCheck
from gym_lyapunov.analysis.scoring.replay import Continuous
from gym_lyapunov.analysis.scoring.scores import Measures, Score
from gym_lyapunov.controllers import PID, Controller
from gym_lyapunov.controllers.network import idle_base
from gym_lyapunov.export.footprint import Footprint
from gym_lyapunov.files import JsonObject
from gym_lyapunov.report.pid_gains import gains_as_json
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify import Certificate
from gym_lyapunov.versions import versions

FORMAT = 1
"""The version of the layout of result.json."""
PROOF_KEYS = ("proof", "covers_ranges", "proved_bounds")  # of a controller in result.json
LEARNED = "learned"
"""The name of the learned controller."""
LEAST_GAIN = 0.02
"""By how much a network must raise the score to be recommended."""


class Picture(NamedTuple):
    """A plot that is ready to be embedded in a page.

    Attributes:
        title: Its title, by which the design's template picks it.
        caption: The text below it.
        svg: The image.
        table: What it plots, as the rows of a CSV file, if that is kept.
    """

    title: str
    caption: str
    svg: bytes
    table: str = ""

    @property
    def source(self) -> str:
        """The image as a data URI."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


@dataclass(frozen=True)
class Entry:
    """One of the compared controllers, with all that was found about it.

    Attributes:
        controller: The controller.
        score: Its score on the final cases.
        margins: Its margins, against those that the spec asks for.
        activity: How far its inputs travel in a run, in units of their ranges.
        file: The path of its JSON file, within the run's folder.
        details: Further entries for result.json, from its method.
        margins_cost: How much higher its kind scores without the margins, at least.
        certificate: The outcome of its proof, or None if none was tried.
        proof_advice: What to try, if its proof is undecided.
        rank: The rank of its method. A lower one stands for a simpler controller.
        spoilt_in_float: How float32 spoils it, or empty if that does not or was not tried.
        footprint: What it takes on the spec's chip, if there is one.
        fits: Whether its step is short enough for that chip.
    """

    controller: Controller
    score: Score
    margins: MarginCheck
    activity: float
    file: str
    details: JsonObject = field(default_factory=dict)
    margins_cost: float = 0.0
    certificate: Certificate | None = None
    proof_advice: str = ""
    rank: int = 0
    spoilt_in_float: str = ""
    footprint: Footprint | None = None
    fits: bool = True

    @property
    def law(self) -> Controller:
        """The controller in its plainest form. A correction of zero gives the controller that it corrects."""
        return idle_base(self.controller) or self.controller

    @property
    def c_file(self) -> str:
        """The path of its C source within the run's folder, in the precision in which it would run on the chip."""
        is_single = self.footprint is not None and self.footprint.single
        return f"export/{PurePosixPath(self.file).stem}{'.float' * is_single}.c"

    @property
    def proof(self) -> str | None:
        """The outcome of its proof, such as "proved" or "refuted", or None if none was tried."""
        return None if self.certificate is None else self.certificate.outcome

    def as_json(self) -> JsonObject:
        """Its entry under "controllers" in result.json."""
        figures = {**self.score.as_json(), **self.margins.as_json(), "activity": self.activity}
        if self.footprint is not None:
            figures |= {**self.footprint._asdict(), "fits": self.fits}
        fields = {"kind": self.controller.kind, **figures, "file": self.file, **self.details}
        if (proof := self.certificate) is None:
            return fields
        return fields | dict(zip(PROOF_KEYS, (proof.outcome, proof.covers_ranges, proof.bounds), strict=True))


class NetworkRejection(NamedTuple):
    """Why a network is not recommended in place of a controller that has none.

    Attributes:
        rival: The name of that controller.
        gain: The network's score minus the rival's.
        under_errors: Whether those are the scores under the input and delay errors.
    """

    rival: str
    gain: float
    under_errors: bool


@dataclass(frozen=True)
class ShownStart:
    """A case that the report plots.

    Attributes:
        case: The vector that defines the run.
        objectives: The names of the objectives that are judged in it.
        controllers: Each controller's measures in it, by its name.
    """

    case: list[float]
    objectives: list[str]
    controllers: dict[str, Measures]

    def as_json(self) -> JsonObject:
        """Its entry under "starts" in result.json."""
        measures = {name: each.as_json() for name, each in self.controllers.items()}
        return {"case": self.case, "objectives": self.objectives, "controllers": measures}


@dataclass(frozen=True)
class CurvePoint:
    """A point of a learning curve: an evaluation of a network, or a trial of the fuzzy learner.

    Attributes:
        steps: The env steps of the training so far.
        satisfaction: The satisfaction of each objective, in the task's order.
        mean_return: The mean return of the latest training episodes, if there are any.
        trial: The record of a trial, as `MaxMinFuzzyAC.trials` lists it. Empty for a network.
    """

    steps: int
    satisfaction: list[float]
    mean_return: float | None = None
    trial: JsonObject = field(default_factory=dict)

    def as_json(self) -> JsonObject:
        """Its entry in the "curve" of result.json."""
        return {"steps": self.steps, "return": self.mean_return, "satisfaction": self.satisfaction, **self.trial}


@dataclass(frozen=True)
class NetworkTraining:
    """How a network was trained.

    Attributes:
        chosen_at: The step of the training at which the kept policy was taken.
        backend: What PPO ran on, "compiled" or "torch". None if PPO was not used.
        refined: Whether PPO's best policy was then improved by the plant's gradient.
        explored: The number of steps of PPO, if training by the gradient followed them. Otherwise 0.
        imitated: Whether it first imitated the MPC.
    """

    chosen_at: int
    backend: str | None
    refined: bool = False
    explored: int = 0
    imitated: bool = False


@dataclass(frozen=True)
class RuleTraining:
    """How the rule table of a fuzzy supervisor was trained.

    Attributes:
        failed_trials: The number of trials that failed.
        satisfied: The `satisfied` of the `MaxMinFuzzyAC` at the end: whether it reached its goal.
        rules: The learned table, as text.
    """

    failed_trials: int
    satisfied: bool
    rules: str


@dataclass(frozen=True)
class Correction:
    """How a learned correction compares with the controller that it started from.

    Attributes:
        base: The name of that controller.
        gain: The learned controller's score minus the base's.
        untouched: Whether the correction is zero, so that the base acts alone.
    """

    base: str
    gain: float
    untouched: bool


@dataclass(frozen=True)
class Learning:
    """The record of the learned controller's training.

    Attributes:
        algorithm: The name of the algorithm.
        steps: The number of env steps in all. It is 0 if there was nothing to learn.
        curve: The evaluations or trials, in order.
        training: What is particular to a network, or to a rule table.
        correction: How it compares with its base. None if it was trained from scratch.
    """

    algorithm: str
    steps: int
    curve: list[CurvePoint]
    training: NetworkTraining | RuleTraining
    correction: Correction | None = None

    def as_json(self) -> JsonObject:
        """The "learning" entry of result.json."""
        correction = {} if self.correction is None else asdict(self.correction)
        curve = [point.as_json() for point in self.curve]
        return {"algorithm": self.algorithm, "steps": self.steps, **asdict(self.training), **correction, "curve": curve}


@dataclass(frozen=True)
class Comparison:
    """All controllers of a design, the one that is recommended, and the analysis of that.

    Attributes:
        task: The task that they were designed for.
        seed: The seed of the design.
        entries: The compared controllers, by name.
        titles: What sentences call each controller that has a title, by its name.
        recommended: The name of the controller to use.
        rejections: For each network that is not worth having, why not.
        binding: The name of the objective on which the recommended controller has the least room.
        bottlenecks: What holds that objective back.
        continuous: The recommended controller's score under an accurate integrator, if the spec fixes another.
        starts: The cases that the report plots.
        bound: The estimate of the best reachable score, if one was made.
        robustness: How each controller does under each departure from the spec.
        tolerances: The ranges in which the loop works, by controller and then by parameter.
        omitted: For each kind of controller that does not suit the plant, why not.
        skipped: For each kind that was not needed, why not.
        learning: The record of the training, if the learned controller is among the entries.
        pictures: The plots of the report.
    """

    task: Task
    seed: int
    entries: dict[str, Entry]
    titles: Mapping[str, str]
    recommended: str
    rejections: dict[str, NetworkRejection]
    binding: str
    bottlenecks: Bottlenecks
    continuous: Continuous | None
    starts: list[ShownStart]
    bound: PerformanceBound | None
    robustness: list[RobustnessTest]
    tolerances: dict[str, dict[str, Tolerance]]
    omitted: dict[str, str]
    skipped: dict[str, str]
    learning: Learning | None
    pictures: list[Picture]

    @property
    def best(self) -> Entry:
        """The entry of the recommended controller."""
        return self.entries[self.recommended]

    def title(self, name: str) -> str:
        """Look up what sentences call a controller.

        Args:
            name: The controller's name.

        Returns:
            Its title, such as "tuned PID", or else its name.
        """
        return self.titles.get(name, name)

    @property
    def at_the_bound(self) -> bool:
        """Whether no trajectory was found that does better than the recommended controller."""
        return self.bound is not None and self.bound.leaves_nothing_over(self.best.score.min_satisfaction)

    @property
    def without_margins(self) -> float:
        """The highest score that any controller was seen to reach, whatever its margins, unless it is refuted."""
        standing = [entry for entry in self.entries.values() if entry.proof != "refuted" and entry.fits]
        highest = max((entry.score.min_satisfaction + entry.margins_cost for entry in standing), default=0.0)
        return min(highest, 1.0)

    @property
    def margins_hold_back(self) -> bool:
        """Whether the recommended controller has the margins asked for, and a higher score was seen without them."""
        check = self.best.margins
        score = self.best.score.min_satisfaction
        return check.asked is not None and check.met and self.without_margins > score + WORTH_HAVING

    @property
    def continuous_differs(self) -> bool:
        """Whether the recommended controller does worse on the continuous plant than under a fixed integrator."""
        if self.continuous is None:
            return False
        score = self.continuous.score
        return score is None or score.min_satisfaction < self.best.score.min_satisfaction - WORTH_HAVING


@dataclass(frozen=True)
class DesignResult:
    """The whole record of a design, from which result.json and the report are written.

    Attributes:
        comparison: The controllers, and what was found about them.
        verdict: The lines of the verdict, the last of which says what to do next.
        notes: Further remarks, in a line each.
        seconds: How long the design took.
        stages: The seconds of each stage. Stages overlap, so these may add up to more.
    """

    comparison: Comparison
    verdict: list[str]
    notes: list[str]
    seconds: float
    stages: dict[str, float]

    def as_json(self) -> JsonObject:
        """The content of result.json."""
        found = self.comparison
        task = self.comparison.task
        return {
            "format": FORMAT,
            "task": task.name,
            "seed": found.seed,
            "recommended": found.recommended,
            "binding": found.binding,
            "objectives": {
                name: each.model_dump(mode="json", exclude_none=True) for name, each in task.objectives.items()
            },
            "controllers": {name: entry.as_json() for name, entry in found.entries.items()},
            "pid_gains": {
                name: gains_as_json(task, entry.controller)
                for name, entry in found.entries.items()
                if isinstance(entry.controller, PID)
            },
            "units": {name: unit.model_dump() for name, unit in task.units.items()},
            "case_columns": task.case_layout.columns,
            "integrator": task.plant.integrator.description,
            "continuous": None if found.continuous is None else found.continuous.as_json(),
            "starts": [start.as_json() for start in found.starts],
            "limit": None if found.bound is None else asdict(found.bound),
            "robustness": [asdict(condition) for condition in found.robustness],
            "tolerances": {
                name: {parameter: asdict(each) for parameter, each in own.items()}
                for name, own in found.tolerances.items()
            },
            "omitted": found.omitted | found.skipped,
            "learning": None if found.learning is None else found.learning.as_json(),
            "verdict": self.verdict,
            "notes": self.notes,
            "versions": versions(),
            "seconds": round(self.seconds, 1),
            "stages": {stage: round(seconds, 2) for stage, seconds in self.stages.items()},
        }
