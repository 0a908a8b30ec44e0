"""The sentences and cells that the terminal and the page share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gym_lyapunov.rewards import Objective
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify import Certificate

_NAMES = {"pid": "tuned PID", "lqr": "tuned LQR", "learned": "the learned controller"}
_MOST_RESTS = 3


def title(name: str) -> str:
    return _NAMES.get(name, name)


def describe(objective: Objective) -> str:
    """Such as "settle angle within 0.1: good 0.3 s, bad 1 s"."""
    band = f" within {objective.band:.4g}" if objective.band else ""
    good, bad = amount(objective, objective.good), amount(objective, objective.bad)
    return f"{objective.kind} {objective.signal}{band}: good {good}, bad {bad}"


def amount(objective: Objective, value: float | None, within_limits: bool = True) -> str:
    if value is None:
        return "not settled" if within_limits else "exceeds a limit"
    return f"{value:,.5g}" + {"settle": " s", "rate": " /s"}.get(objective.kind, "")


def point(names: Sequence[str], values: Sequence[float], rest: Sequence[float] = ()) -> str:
    """The named values, without those at rest."""
    pairs = [
        (name, value)
        for i, (name, value) in enumerate(zip(names, values, strict=True))
        if i >= len(rest) or value != rest[i]
    ]
    return ", ".join(f"{name} = {value:.4g}" for name, value in pairs) or "rest"


def breach(task: Task, name: str, row: Mapping[str, Any]) -> list[str]:
    """Which state exceeds its limit, how far, and in which case; nothing if none does."""
    if (found := row["breach"]) is None:
        return []
    state, limit, reaches = found["state"], found["limit"], found["reaches"]
    if limit is None:
        what = f"{state} overflows or becomes NaN"
    elif reaches is None:
        what = f"{state} runs away beyond {limit:g}"
    else:
        digits = next(count for count in range(3, 18) if f"{reaches:.{count}g}" != f"{limit:.{count}g}")
        what = f"{state} reaches {reaches:.{digits}g} against {limit:g}"
    case = point([*task.plant.states, *task.uncertain], found["case"], task.rest.x.tolist())
    return [f"{_opening(name)} exceeds a limit by {found['time']:.4g} s: {what}, from {case}."]


def continuous(task: Task, name: str, record: Mapping[str, Any] | None) -> list[str]:
    """The figure of the differential equation itself, where the spec fixes the integrator."""
    if record is None:
        return []
    fixed = f"These figures are for {task.plant.integrator.description} a sample, as the spec asks."
    if "refused" in record:
        return [f"{fixed} The continuous plant could not be simulated: {record['refused']}"]
    measures = ", ".join(
        f"{key} {amount(task.objectives[key], value, record['within_limits'])}"
        for key, value in record["measures"].items()
    )
    figure = f"On the continuous plant, {title(name)} scores {record['min_satisfaction']:.3f} ({measures})."
    return [f"{fixed} {figure}", *breach(task, name, record)]


def verdict(task: Task, result: Mapping[str, Any], proofs: Mapping[str, Certificate]) -> list[str]:
    """Which controller, which objective binds and by how much; then the learned result, the limit and the proofs."""
    rows, name = result["controllers"], result["recommended"]
    degree = rows[name]["min_satisfaction"]
    lines = _choice(rows, name, proofs) + _binding(task, result)
    lines += continuous(task, name, result["continuous"])
    lines += [line for other, row in rows.items() for line in breach(task, other, row)]
    lines += _other_rests(task)
    fragile = [row["condition"] for row in result["robustness"] if row["controllers"][name]["min_satisfaction"] == 0]
    if fragile and degree > 0:
        lines.append(f"Beyond the spec it is fragile, scoring 0 with: {'; '.join(fragile)}. See Robustness.")
    passed_over = [title(other) for other, row in rows.items() if row["min_satisfaction"] > degree]
    if passed_over:
        lines.append(f"Not recommended, though scoring higher, because stability is refuted: {', '.join(passed_over)}.")
    lines += _learning(rows["learned"], result["learning"]) if "learned" in rows else []
    lines += [f"{omitted.upper()} does not suit this plant: {why}" for omitted, why in result["omitted"].items()]
    if degree < 1:
        limit = result["limit"]["min_satisfaction"]
        outlook = (
            "Little is left to gain; to score higher, relax the spec."
            if limit < degree + 0.03
            else "A better controller may exist; try another seed."
        )
        lines.append(
            f"Trajectory optimisation reaches {limit:.2f} from the hardest starts (a local estimate). {outlook}"
        )
    outcomes = [f"{title(other)} {proof.outcome}" for other, proof in proofs.items()]
    return lines + ([f"Stability at nominal parameters: {'; '.join(outcomes)}."] if outcomes else [])


def _other_rests(task: Task) -> list[str]:
    names = [*task.plant.states, *task.plant.inputs]
    held, *others = (point(names, [*x, *u]) for x, u in task.rests[: 1 + _MOST_RESTS])
    if not others:
        return []
    return [
        f"The plant rests at {held}, which is the easiest to hold. It could also rest at {'; or '.join(others)}. "
        "To choose, name more states under target."
    ]


def _opening(name: str) -> str:
    """The title at the start of a sentence. A user's own name stays as it is."""
    return title(name)[0].upper() + title(name)[1:] if name in _NAMES else name


def _choice(rows: Mapping[str, Mapping[str, Any]], name: str, proofs: Mapping[str, Certificate]) -> list[str]:
    degree, outcome = rows[name]["min_satisfaction"], rows[name].get("proof")
    if degree == 0 or outcome == "refuted":
        lines = [f"No controller can be trusted with this spec. The least bad is {title(name)}, at {degree:.3f}."]
    else:
        tied = [title(other) for other, row in rows.items() if other != name and row["min_satisfaction"] == degree]
        lines = [f"Use {title(name)}: its worst objective scores {degree:.3f} of 1."]
        lines += [f"It ties with {', '.join(tied)}. A tie goes to the simpler controller."] if tied else []
    if outcome == "refuted" and rows[name]["within_limits"]:
        lines.append(proofs[name].summary)
    if outcome == "undecided":
        proved = [other for other, row in rows.items() if row["proof"] == "proved"]
        safest = max(proved, key=lambda other: rows[other]["min_satisfaction"], default=None)
        other = f" The best proved one is {title(safest)}, at {rows[safest]['min_satisfaction']:.3f}." if safest else ""
        lines.append(f"Its stability is not proved. {proofs[name].summary}{other}")
    return lines


def _binding(task: Task, result: Mapping[str, Any]) -> list[str]:
    """Nothing where a limit or a refutation is the cause, since that has its own sentence."""
    best, binding = result["controllers"][result["recommended"]], result["binding"]
    objective, measure, met = task.objectives[binding], best["measures"][binding], best["min_satisfaction"] == 1
    if not best["within_limits"] or (met and best.get("proof") == "refuted"):
        return []
    if measure is None:
        return [f"The objective {binding} binds: not settled."]
    gap = amount(objective, 0.0 if math.isclose(measure, objective.good) else abs(measure - objective.good))
    state = f"All objectives are met. The closest is {binding}" if met else f"The objective {binding} binds"
    return [f"{state}: {amount(objective, measure)}, which is {gap} {'inside' if met else 'past'} good."]


def _learning(row: Mapping[str, Any], learning: Mapping[str, Any]) -> list[str]:
    if "failed_trials" in learning:
        ending = "was satisfied after" if learning["satisfied"] else "was not satisfied within"
        return [f"The fuzzy supervisor {ending} {learning['failed_trials']} failed trials."]
    if "base" not in learning:
        return [f"The learned controller, trained from scratch, scores {row['min_satisfaction']:.3f}."]
    base, gain = title(learning["base"]), learning["gain"]
    if learning["untouched"]:
        return [
            f"Learning gained nothing over {base}, where it started: the learned controller is that one, untouched."
        ]
    change = (
        f"gained {gain:.3g} over" if gain > 0 else f"lost {-gain:.3g} against" if gain < 0 else "gained nothing over"
    )
    source = " The change is the output layer's refinement alone; no PPO checkpoint beat the start."
    return [f"Learning {change} {base}, where it started." + source * (learning["chosen_at"] == 0)]
