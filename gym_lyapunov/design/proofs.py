"""The proofs of a design. Most of the time goes to the controller that will be used."""

from dataclasses import replace
from functools import partial

from gym_lyapunov.controllers.network import idle_base
from gym_lyapunov.design.comparison import recommend
from gym_lyapunov.design.methods import Run
from gym_lyapunov.report.result import Entry
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify import Certificate
from gym_lyapunov.verify.budget import Budget
from gym_lyapunov.verify.proof import prove, with_region

_OTHERS_SHARE, _REGION_SHARE = 0.2, 0.1  # of the budget


def proved(task: Task, entries: dict[str, Entry], seconds: float, all_proofs: bool, run: Run) -> dict[str, Entry]:
    """The entries with their certificates. If the best is refuted, the next has the whole budget too."""
    entries = dict(entries)

    def keep(name: str, certificate: Certificate) -> None:
        entries[name] = replace(entries[name], certificate=certificate)
        if run.folder is not None:
            run.folder.keep_proved(name, entries[name])

    while waiting := [name for name, entry in entries.items() if entry.certificate is None]:
        best = recommend(entries)
        name = best if best in waiting else waiting[0]
        share = 1.0 if all_proofs or name == best else _OTHERS_SHARE
        keep(name, _certificate(task, name, entries, Budget.of(share * seconds), run))
    for name in list(entries) if all_proofs else [recommend(entries)]:
        entry, progress = entries[name], partial(run.progress, f"Growing the region of {name}")
        assert entry.certificate is not None
        keep(name, with_region(task, entry.controller, entry.certificate, Budget.of(_REGION_SHARE * seconds), progress))
    return entries


def _certificate(task: Task, name: str, entries: dict[str, Entry], budget: Budget, run: Run) -> Certificate:
    entry, stage = entries[name], f"Proving {name}"
    run.progress(stage, 0.0)
    for other in entries.values():
        if other.certificate is not None and other.controller == idle_base(entry.controller):
            return other.certificate.model_copy(update={"controller_digest": entry.controller.digest})
    return prove(task, entry.controller, entry.score.hardest_cases, budget, lambda _, share: run.progress(stage, share))
