"""What a design found, as records. They write result.json, and the verdict and the report are made from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from gym_lyapunov.analysis.diagnostics.bottlenecks import Bottlenecks
from gym_lyapunov.analysis.diagnostics.performance_bound import WORTH_HAVING, PerformanceBound
from gym_lyapunov.analysis.diagnostics.robustness import RobustnessTest
from gym_lyapunov.analysis.diagnostics.tolerance import Tolerance
from gym_lyapunov.analysis.margins.check import MarginCheck
from gym_lyapunov.analysis.scoring.replay import Continuous
from gym_lyapunov.analysis.scoring.scores import Measures, Score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.network import idle_base
from gym_lyapunov.files import JsonObject
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify import Certificate
from gym_lyapunov.versions import versions

FORMAT = 1
LEARNED = "learned"
"""The name of the learned controller."""
LEAST_GAIN = 0.02  # in the score, for which a network is worth having


class Picture(NamedTuple):
    title: str
    caption: str
    source: str  # a data URI


@dataclass(frozen=True)
class Entry:
    """One of the compared controllers."""

    controller: Controller
    score: Score
    margins: MarginCheck
    activity: float  # how far its inputs travel in a run, in their ranges
    file: str  # within the run's folder
    details: JsonObject = field(default_factory=dict)  # of its tuning
    margins_cost: float = 0.0  # how much higher its kind scores without the margins, at least
    certificate: Certificate | None = None
    proof_advice: str = ""  # what to try, if its proof is undecided
    rank: int = 0  # that of its method

    @property
    def law(self) -> Controller:
        """The same control law in its plainest form: a correction of zero is the controller that it corrects."""
        return idle_base(self.controller) or self.controller

    @property
    def proof(self) -> str | None:
        return None if self.certificate is None else self.certificate.outcome

    def as_json(self) -> JsonObject:
        figures = {**self.score.as_json(), **self.margins.as_json(), "activity": self.activity}
        fields = {"kind": self.controller.kind, **figures, "file": self.file, **self.details}
        if (proof := self.certificate) is None:
            return fields
        return {**fields, "proof": proof.outcome, "covers_ranges": proof.covers_ranges, "proved_bounds": proof.bounds}


class NetworkRejection(NamedTuple):
    """Why a network is not recommended in place of a controller that has none."""

    rival: str
    gain: float  # over that one
    under_errors: bool  # whether that is in the score under the input and delay errors


@dataclass(frozen=True)
class ShownStart:
    """A case that the report plots, the objectives that are judged there, and each controller's measures from it."""

    case: list[float]
    objectives: list[str]
    controllers: dict[str, Measures]

    def as_json(self) -> JsonObject:
        measures = {name: each.as_json() for name, each in self.controllers.items()}
        return {"case": self.case, "objectives": self.objectives, "controllers": measures}


@dataclass(frozen=True)
class CurvePoint:
    """An evaluation of a network, or a trial of the fuzzy learner."""

    steps: int
    satisfaction: list[float]
    mean_return: float | None = None
    trial: JsonObject = field(default_factory=dict)  # as `MaxMinFuzzyAC.trials` lists it

    def as_json(self) -> JsonObject:
        return {"steps": self.steps, "return": self.mean_return, "satisfaction": self.satisfaction, **self.trial}


@dataclass(frozen=True)
class NetworkTraining:
    chosen_at: int  # the step at which the policy that was kept stood
    backend: str | None
    refined: bool = False  # whether PPO's best policy was then improved by the plant's gradient
    explored: int = 0  # the steps of PPO, if the gradient took over after them


@dataclass(frozen=True)
class RuleTraining:
    failed_trials: int
    satisfied: bool
    rules: str


@dataclass(frozen=True)
class Correction:
    """How a learned correction compares with the controller that it started from."""

    base: str
    gain: float  # in the score
    untouched: bool


@dataclass(frozen=True)
class Learning:
    algorithm: str
    steps: int
    curve: list[CurvePoint]
    training: NetworkTraining | RuleTraining
    correction: Correction | None = None

    def as_json(self) -> JsonObject:
        correction = {} if self.correction is None else asdict(self.correction)
        curve = [point.as_json() for point in self.curve]
        return {"algorithm": self.algorithm, "steps": self.steps, **asdict(self.training), **correction, "curve": curve}


@dataclass(frozen=True)
class Comparison:
    task: Task
    seed: int
    entries: dict[str, Entry]
    titles: Mapping[str, str]
    recommended: str
    rejections: dict[str, NetworkRejection]
    binding: str  # the objective on which the recommended controller has the least room
    bottlenecks: Bottlenecks  # of that
    continuous: Continuous | None
    starts: list[ShownStart]
    bound: PerformanceBound | None
    robustness: list[RobustnessTest]
    tolerances: dict[str, dict[str, Tolerance]]  # by controller, and then by parameter
    omitted: dict[str, str]  # why a kind of controller does not suit the plant
    learning: Learning | None
    pictures: list[Picture]

    @property
    def best(self) -> Entry:
        return self.entries[self.recommended]

    def title(self, name: str) -> str:
        """What sentences call the controller of this `name`."""
        return self.titles.get(name, name)

    @property
    def at_the_bound(self) -> bool:
        """Whether no trajectory was found that does better than the recommended controller."""
        return self.bound is not None and self.bound.leaves_nothing_over(self.best.score.min_satisfaction)

    @property
    def without_margins(self) -> float:
        """The highest score that any controller was seen to reach, whatever its margins, unless it is refuted."""
        standing = [entry for entry in self.entries.values() if entry.proof != "refuted"]
        return min(max((entry.score.min_satisfaction + entry.margins_cost for entry in standing), default=0.0), 1.0)

    @property
    def margins_hold_back(self) -> bool:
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
    comparison: Comparison
    verdict: list[str]
    notes: list[str]
    seconds: float
    stages: dict[str, float]  # the seconds of each; they overlap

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
            "omitted": found.omitted,
            "learning": None if found.learning is None else found.learning.as_json(),
            "verdict": self.verdict,
            "notes": self.notes,
            "versions": versions(),
            "seconds": round(self.seconds, 1),
            "stages": {stage: round(seconds, 2) for stage, seconds in self.stages.items()},
        }
