"""The proofs of a design. Most of the time goes to the controller that will be used."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.pipeline.recommendation import recommend
from gym_lyapunov.pipeline.scheduler import Job, Scheduler
from gym_lyapunov.progress import Progress
from gym_lyapunov.report.result import LEARNED, Entry
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.certificate import Region
from gym_lyapunov.verify.proof import Proof, can_have_a_region, prove, region_of

_BRIEF_SHARE, _REGION_SHARE = 0.1, 0.05  # of the budget


class _Attempt(NamedTuple):
    proof: Proof
    final: bool  # whether a larger budget would give no more


class ProofStage:
    """Every controller gets a brief attempt, and the recommended one then the whole budget if it needs that.

    With `in_full`, each gets the whole at once, and a region.
    """

    def __init__(
        self, task: Task, seconds: float, in_full: bool, scheduler: Scheduler, folder: RunFolder | None
    ) -> None:
        self._task = task
        self._seconds = seconds
        self._in_full = in_full
        self._scheduler = scheduler
        self._folder = folder
        self._attempts: dict[tuple[str, bool], Job[_Attempt]] = {}
        self._regions: dict[str, Job[Region]] = {}
        self._final: set[str] = set()  # the controllers whose certificate is chosen

    def start_first_attempt(self, name: str, entry: Entry) -> None:
        """For the `entry` of this `name`, before it is known which one leads."""
        if self._seconds:
            self._attempt(name, entry, self._in_full)

    def start_all(self, entries: Mapping[str, Entry]) -> None:
        """Start on all `entries`. A trained network is the last to be found, so if it leads it skips the brief try."""
        if not self._seconds:
            return
        best = recommend(entries)
        self._first(best, entries[best], leads=True)
        for name, entry in entries.items():
            if name != best:
                self._first(name, entry, leads=False)

    def finish(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """The entries with their certificates. If the best is refuted, the next has the whole budget too."""
        proved = dict(entries)
        if not self._seconds:
            return proved
        leader = recommend(entries)
        proofs: dict[str, Proof] = {}

        def first(name: str) -> _Attempt:
            return self._scheduler.result(self._first(name, entries[name], leads=name == leader))

        while (best := recommend(proved)) not in self._final:
            attempt = first(best)
            if not attempt.final:
                attempt = self._scheduler.result(self._attempt(best, entries[best], whole=True))
            proofs[best] = attempt.proof
            proved[best] = self._keep(best, entries[best], attempt.proof)
            self._final.add(best)
        for name in [name for name in entries if name not in self._final]:
            same = [each for each in self._final if entries[each].law.digest == entries[name].law.digest]
            proofs[name] = proofs[same[0]] if same else first(name).proof
            proved[name] = self._keep(name, entries[name], proofs[name])
            self._final.add(name)
        regions = {name: self.start_region(name, entries[name]) for name in (entries if self._in_full else [best])}
        for name, job in regions.items():
            if job is not None:
                certificate = proofs[name].certificate.with_region(self._scheduler.result(job))
                proved[name] = self._keep(name, entries[name], proofs[name]._replace(certificate=certificate))
        return proved

    def start_region(self, name: str, entry: Entry) -> Job[Region] | None:
        """Start to grow the proved region of the `entry` of this `name`, if the task can have one."""

        def work(progress: Progress) -> Region:
            budget = Budget.of(_REGION_SHARE * self._seconds)
            stage = f"Growing the region of {name}"
            progress(stage, 0.0)
            region = region_of(self._task, entry.law, budget, lambda fraction: progress(stage, fraction))
            progress(stage, 1.0)
            return region

        if self._seconds and can_have_a_region(self._task) and entry.law.digest not in self._regions:
            self._regions[entry.law.digest] = self._scheduler.start(work, after=self._compiling, at_leisure=True)
        return self._regions.get(entry.law.digest)

    def _first(self, name: str, entry: Entry, leads: bool) -> Job[_Attempt]:
        was_trained = name == LEARNED and entry.law.kind == "network"  # an untouched one has its base's attempt
        return self._attempt(name, entry, whole=self._in_full or (leads and was_trained))

    def _attempt(self, name: str, entry: Entry, whole: bool) -> Job[_Attempt]:
        def work(progress: Progress) -> _Attempt:
            budget = Budget.of(self._seconds * (1.0 if whole else _BRIEF_SHARE))
            stage = f"Proving {name}"
            progress(stage, 0.0)
            proof = prove(
                self._task, entry.law, entry.score.hardest_cases, budget, lambda _, fraction: progress(stage, fraction)
            )
            progress(stage, 1.0)
            found = proof.certificate
            return _Attempt(proof, whole or found.outcome == "refuted" or (found.proved and not budget.ran_out))

        def keep(attempt: _Attempt) -> None:
            if name not in self._final:  # a job that was not needed may end later
                self._keep(name, entry, attempt.proof)

        if (key := (entry.law.digest, whole)) not in self._attempts:
            self._attempts[key] = self._scheduler.start(work, keep, after=self._compiling, at_leisure=True)
        return self._attempts[key]

    def _keep(self, name: str, entry: Entry, proof: Proof) -> Entry:
        certificate = proof.certificate.model_copy(update={"controller_digest": entry.controller.digest})
        entry = replace(entry, certificate=certificate, proof_advice=proof.advice)
        if self._folder is not None:
            self._folder.keep_proved(name, entry)
        return entry

    @cached_property
    def _compiling(self) -> list[Job[None]]:
        """The verifier's kernels are loaded here, for every job to inherit. After an install, one job compiles them."""
        from gym_lyapunov.symbolic.jit import without_compiling  # numba is slow to load
        from gym_lyapunov.verify.kernels import load_kernels

        def compile_them(progress: Progress) -> None:
            progress(stage := "Compiling the verifier, once after an install", 0.0)
            load_kernels()
            progress(stage, 1.0)

        if not self._scheduler.parallel or without_compiling(load_kernels):
            return []
        return [self._scheduler.start(compile_them, then=lambda _: load_kernels())]
