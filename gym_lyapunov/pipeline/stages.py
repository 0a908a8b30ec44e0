"""The stages of a design, in order: find, prove, recommend, analyse and draw.

Each stage runs its work as jobs of one `Scheduler`, and asks for a job's result when it needs that. A job depends on
its arguments alone, and is made only once. So starting one early changes nothing but the time that a design takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import PathLike, file_names
from gym_lyapunov.pipeline.analysis_stage import AnalysisStage
from gym_lyapunov.pipeline.drawing_stage import DrawingStage
from gym_lyapunov.pipeline.methods import Candidate, DesignContext, Method
from gym_lyapunov.pipeline.proof_stage import ProofStage
from gym_lyapunov.pipeline.recommendation import recommend, rejections, tightest_first
from gym_lyapunov.pipeline.scheduler import Scheduler
from gym_lyapunov.pipeline.synthesis_stage import SynthesisStage, TooCoarseError
from gym_lyapunov.progress import Stopwatch
from gym_lyapunov.report import wording
from gym_lyapunov.report.result import LEARNED, Comparison, Entry
from gym_lyapunov.tasks import Task


@dataclass(frozen=True)
class DesignRequest:
    """The arguments of `design`, checked.

    Attributes:
        available: Every method, in the order of the report.
        methods: Those that run: the compared ones, and those that they need.
        compared: The names of the controllers to compare.
        context: The seed and the folder.
        proof_budget: In seconds, for the recommended controller.
        all_proofs: Whether the others get as much.
        spec_file: Where the task came from, for errors.
    """

    available: Sequence[Method]
    methods: Sequence[Method]
    compared: Sequence[str]
    context: DesignContext
    proof_budget: float
    all_proofs: bool
    spec_file: PathLike

    @property
    def stems(self) -> dict[str, str]:
        """The name of each controller's files, which is safe on any system."""
        return file_names(method.name for method in self.available)

    @property
    def titles(self) -> dict[str, str]:
        """The titles of the methods that have one, by their names."""
        return {method.name: method.title for method in self.available if method.title}


def compare(task: Task, request: DesignRequest, stopwatch: Stopwatch) -> tuple[Comparison, object]:
    """Run all stages. If a replay shows that the integrator is too coarse, run them again with a finer one.

    The methods then run again only if the old integrator was inaccurate. Otherwise their candidates are scored again.

    Args:
        task: The task.
        request: What is asked of the design.
        stopwatch: Shows the progress, and times each stage.

    Returns:
        What was found, and the trained SB3 model if there is one.
    """
    first_try = True
    found: dict[str, Candidate] = {}
    while True:
        try:
            with Scheduler(stopwatch) as scheduler:
                return _run_stages(task, request, scheduler, found, first_try)
        except TooCoarseError as error:
            task = task.with_plant(replace(task.plant, sampling=error.sampling))
            first_try = False
            if not error.was_accurate:
                found.clear()
            if request.context.folder is not None:
                request.context.folder.withdraw_scores()


def _run_stages(
    task: Task, request: DesignRequest, scheduler: Scheduler, found: dict[str, Candidate], first_try: bool
) -> tuple[Comparison, object]:
    context = request.context
    proofs = ProofStage(task, request.proof_budget, request.all_proofs, scheduler, context.folder)
    analysis = AnalysisStage(task, context.seed, scheduler)
    drawing = DrawingStage(task, context.seed, scheduler, context.folder is not None, LEARNED in request.compared)

    def start_on_the_leader(entries: Mapping[str, Entry]) -> str:
        leader = recommend(entries)
        analysis.start_diagnosis(leader, entries[leader])
        proofs.start_region(leader, entries[leader])
        return leader

    def start_early(entries: Mapping[str, Entry], all_tuned: bool) -> None:
        """Start what the later stages are likely to need, to keep the cores busy while other methods still work."""
        works = any(entry.margins.met and entry.score.min_satisfaction for entry in entries.values())
        if works and all_tuned:  # a later method is likely to beat one that does not
            start_on_the_leader(entries)
        for name, entry in entries.items():
            analysis.start_robustness(name, entry)
            proofs.start_first_attempt(name, entry)
        if all_tuned:
            drawing.start_reward_surface()

    # 1. Find a controller by each method. Each is scored, replayed, checked for its margins and saved.
    synthesis = SynthesisStage(
        task, request.compared, request.stems, context, scheduler, start_early, analysis.is_at_the_bound, found
    )
    later = [method for method in request.methods if method.starts_later(task)]
    for method in reversed(request.methods):  # the quickest first, so that a stopped run has kept the most
        if method not in later:
            synthesis.start(method)
    if first_try:
        _check_and_claim(task, request)  # this may load torch, and the jobs need not wait for that
    with located(request.spec_file):
        for method in later:
            if method.needs(task) or method.consults(task) or not scheduler.parallel:
                synthesis.wait()
            synthesis.start(method)
        synthesis.wait()
    entries = synthesis.entries
    if not entries:
        raise InputError(_nothing_suits(request, synthesis.omitted))

    # 2. Start all that the present leader needs. Only a refutation can still change which one that is.
    scheduler.stop_lowering_priority()
    proofs.start_all(entries)
    leader = start_on_the_leader(entries)
    drawing.start(entries, leader, synthesis.learning)
    for name, entry in entries.items():
        analysis.start_robustness(name, entry)

    # 3. Prove, and recommend.
    entries = proofs.finish(entries)
    recommended = recommend(entries)
    best = entries[recommended]

    # 4. Draw the pictures, and collect the analyses.
    drawing.start_portraits(entries)
    diagnosis = analysis.diagnosis(recommended, best)
    robustness, tolerances = analysis.robustness(entries)
    starts, pictures = drawing.finish(entries, recommended)
    comparison = Comparison(
        task=task,
        seed=context.seed,
        entries=entries,
        titles=request.titles,
        recommended=recommended,
        rejections=rejections(entries),
        binding=tightest_first(task, best.score)[0],
        bottlenecks=diagnosis.bottlenecks,
        continuous=diagnosis.continuous,
        starts=starts,
        bound=analysis.bound(best),
        robustness=robustness,
        tolerances=tolerances,
        omitted=synthesis.omitted,
        skipped=synthesis.skipped,
        learning=synthesis.learning,
        pictures=pictures,
    )
    return comparison, synthesis.model


def _check_and_claim(task: Task, request: DesignRequest) -> None:
    """Let each method check its settings, and only then create the folder."""
    with located(request.spec_file):
        for method in request.methods:
            method.check(task, request.context.seed)
    if request.context.folder is not None:
        request.context.folder.claim(task, request.stems)


def _nothing_suits(request: DesignRequest, omitted: Mapping[str, str]) -> str:
    """The message for a design in which no compared method suits the plant."""
    reasons = [wording.unsuited(request.titles, name, why) for name, why in omitted.items()]
    untried = [method.name for method in request.available if method.name not in omitted]
    return " ".join(reasons) + (f" Include {' or '.join(untried)}." if untried else "")
