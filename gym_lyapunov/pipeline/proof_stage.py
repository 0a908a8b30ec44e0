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
from gym_lyapunov.verify.proof import Proof, can_have_a_region, prove, region_of
from gym_lyapunov.verify.proved_sets import Region
from gym_lyapunov.verify.statement import why_no_proof

_BRIEF_FRACTION = 0.1  # of the budget, for a brief attempt
_REGION_FRACTION = 0.05  # of the budget, for growing a proved region
_REGION_FRACTION_WITH_MEMORY = 0.25  # since its cells cannot build on each other


class _Attempt(NamedTuple):
    """One attempt to prove a controller.

    Attributes:
        proof: Its outcome.
        final: Whether no further attempt is due: it had the whole budget, or a larger one would give no more.
    """

    proof: Proof
    final: bool


class ProofStage:
    """Runs the proofs. Every controller gets a brief attempt, and the recommended one the whole budget if it needs it.

    Args:
        task: The task.
        seconds: The whole budget of one proof. With 0, nothing is proved.
        all_proofs: Whether every controller gets the whole budget at once, and a proved region.
        scheduler: Runs the jobs.
        folder: Where each certificate is saved as soon as it is found, or None.
    """

    def __init__(
        self, task: Task, seconds: float, all_proofs: bool, scheduler: Scheduler, folder: RunFolder | None
    ) -> None:
        self._task = task
        self._seconds = seconds
        self._all_proofs = all_proofs
        self._scheduler = scheduler
        self._folder = folder
        self._attempts: dict[tuple[str, bool], Job[_Attempt]] = {}
        self._regions: dict[str, Job[Region]] = {}
        self._final: set[str] = set()  # the controllers whose certificate is chosen

    def start_first_attempt(self, name: str, entry: Entry) -> None:
        """Start to prove a controller before it is known which one leads.

        Args:
            name: The controller's name.
            entry: The controller and its scores.
        """
        if self._seconds:
            self._attempt(name, entry, self._all_proofs)

    def start_all(self, entries: Mapping[str, Entry]) -> None:
        """Start the first attempt of every controller that has had none, beginning with the leader.

        A trained network is the last to be found, so if it leads, it skips the brief attempt.

        Args:
            entries: All controllers, by name.
        """
        if not self._seconds:
            return
        best = recommend(entries)
        self._first_attempt(best, entries[best], leads=True)
        for name, entry in entries.items():
            if name != best:
                self._first_attempt(name, entry, leads=False)

    def finish(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """Wait for the proofs and the regions. If the leader is refuted, the next gets the whole budget too.

        Args:
            entries: All controllers, by name.

        Returns:
            The same entries with their certificates, or without any if the budget is 0.
        """
        proved = dict(entries)
        if not self._seconds:
            return proved
        leader = recommend(entries)
        proofs: dict[str, Proof] = {}

        def first(name: str) -> _Attempt:
            return self._scheduler.result(self._first_attempt(name, entries[name], leads=name == leader))

        # A refutation changes the recommendation, so go on until the recommended controller has had its turn.
        while (best := recommend(proved)) not in self._final:
            attempt = first(best)
            if not attempt.final:
                attempt = self._scheduler.result(self._attempt(best, entries[best], whole=True))
            proofs[best] = attempt.proof
            proved[best] = self._keep(best, entries[best], attempt.proof)
            self._final.add(best)
        for name in [name for name in entries if name not in self._final]:
            same_law = [each for each in self._final if entries[each].law.digest == entries[name].law.digest]
            proofs[name] = proofs[same_law[0]] if same_law else first(name).proof
            proved[name] = self._keep(name, entries[name], proofs[name])
            self._final.add(name)
        with_a_region = list(entries) if self._all_proofs else [best]
        regions = {name: self.start_region(name, entries[name]) for name in with_a_region}
        for name, job in regions.items():
            if job is not None:
                certificate = proofs[name].certificate.with_region(self._scheduler.result(job))
                proved[name] = self._keep(name, entries[name], proofs[name]._replace(certificate=certificate))
        return proved

    def start_region(self, name: str, entry: Entry) -> Job[Region] | None:
        """Start to grow a controller's proved region, unless that has begun.

        Args:
            name: The controller's name, for the display of progress.
            entry: The controller and its scores.

        Returns:
            The job, or None if the budget is 0 or the task cannot have a region.
        """

        def work(progress: Progress) -> Region:
            fraction = _REGION_FRACTION_WITH_MEMORY if entry.law.n_memory else _REGION_FRACTION
            budget = Budget.of(fraction * self._seconds)
            stage = f"Growing the region of {name}"
            progress(stage, 0.0)
            region = region_of(self._task, entry.law, budget, lambda fraction: progress(stage, fraction))
            progress(stage, 1.0)
            return region

        if self._seconds and can_have_a_region(self._task, entry.law) and entry.law.digest not in self._regions:
            self._regions[entry.law.digest] = self._scheduler.start(work, after=self._compiling, low_priority=True)
        return self._regions.get(entry.law.digest)

    def _first_attempt(self, name: str, entry: Entry, leads: bool) -> Job[_Attempt]:
        was_trained = name == LEARNED and entry.law.kind == "network"  # a correction of zero shares its base's attempt
        return self._attempt(name, entry, whole=self._all_proofs or (leads and was_trained))

    def _attempt(self, name: str, entry: Entry, whole: bool) -> Job[_Attempt]:
        """The job that proves this control law with the `whole` budget or a brief one. It is started only once."""

        def work(progress: Progress) -> _Attempt:
            budget = Budget.of(self._seconds * (1.0 if whole else _BRIEF_FRACTION))
            stage = f"Proving {name}"
            progress(stage, 0.0)
            proof = prove(
                self._task, entry.law, entry.score.hardest_cases, budget, lambda _, fraction: progress(stage, fraction)
            )
            progress(stage, 1.0)
            certificate = proof.certificate
            is_decided = certificate.outcome == "refuted" or (certificate.proved and not budget.ran_out)
            is_final = whole or is_decided or bool(why_no_proof(entry.law))
            return _Attempt(proof, is_final)

        def keep(attempt: _Attempt) -> None:
            if name not in self._final:  # a job that was not needed may end later
                self._keep(name, entry, attempt.proof)

        if (key := (entry.law.digest, whole)) not in self._attempts:
            self._attempts[key] = self._scheduler.start(work, keep, after=self._compiling, low_priority=True)
        return self._attempts[key]

    def _keep(self, name: str, entry: Entry, proof: Proof) -> Entry:
        """Give an entry its certificate, tied to its own controller and not only to its law, and save that."""
        certificate = proof.certificate.model_copy(update={"controller_digest": entry.controller.digest})
        entry = replace(entry, certificate=certificate, proof_advice=proof.advice)
        if self._folder is not None:
            self._folder.keep_proved(name, entry)
        return entry

    @cached_property
    def _compiling(self) -> list[Job[None]]:
        """The jobs that a proof must wait for: after an install, one that compiles the verifier's kernels.

        The kernels are loaded in this process, for every job to inherit.
        """
        from gym_lyapunov.symbolic.jit import without_compiling  # numba is slow to load
        from gym_lyapunov.verify.kernels import load_kernels

        def compile_them(progress: Progress) -> None:
            stage = "Compiling the verifier, once after an install"
            progress(stage, 0.0)
            load_kernels()
            progress(stage, 1.0)

        if not self._scheduler.parallel or without_compiling(load_kernels):
            return []
        return [self._scheduler.start(compile_them, then=lambda _: load_kernels())]
