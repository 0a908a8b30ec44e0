"""The sentences and cells that the terminal and the page share."""

from collections.abc import Mapping, Sequence
from typing import Any

from gym_lyapunov.rewards import Objective

_NAMES = {"pid": "tuned PID", "lqr": "tuned LQR", "learned": "the learned controller"}


def title(name: str) -> str:
    return _NAMES.get(name, name)


def describe(objective: Objective) -> str:
    """Such as "settle angle within 0.1: good 0.3 s, bad 1 s"."""
    band = f" within {objective.band:.4g}" if objective.band else ""
    good, bad = amount(objective, objective.good), amount(objective, objective.bad)
    return f"{objective.kind} {objective.signal}{band}: good {good}, bad {bad}"


def amount(objective: Objective, value: float | None, within_limits: bool = True) -> str:
    if value is None:
        return "not settled" if within_limits else "passes a limit"
    return f"{round(value, 12):,.5g}" + {"settle": " s", "rate": " /s"}.get(objective.kind, "")


def point(names: Sequence[str], values: Sequence[float], rest: Sequence[float] = ()) -> str:
    """The named values, without those at rest."""
    pairs = [
        (name, value)
        for i, (name, value) in enumerate(zip(names, values, strict=True))
        if i >= len(rest) or value != rest[i]
    ]
    return ", ".join(f"{name} = {value:.4g}" for name, value in pairs) or "rest"


def verdict(objectives: Mapping[str, Objective], result: Mapping[str, Any]) -> list[str]:
    """Which controller, which objective binds and by how much; then the learned result, the limit and the proofs."""
    rows, name = result["controllers"], result["recommended"]
    best, binding = rows[name], result["binding"]
    objective, measure, degree = objectives[binding], best["measures"][binding], best["min_satisfaction"]
    if degree == 0 or best.get("proof") == "refuted":
        lines = [f"No controller can be trusted with this spec. The least bad is {title(name)}, at {degree:.3f}."]
    else:
        tied = [title(other) for other, row in rows.items() if other != name and row["min_satisfaction"] == degree]
        lines = [f"Use {title(name)}: its worst objective scores {degree:.3f} of 1."]
        lines += [f"It ties with {', '.join(tied)}. A tie goes to the simpler controller."] if tied else []
    if best.get("proof") == "undecided":
        proved = [other for other, row in rows.items() if row["proof"] == "proved"]
        safest = max(proved, key=lambda other: rows[other]["min_satisfaction"], default=None)
        other = f" The best proved one is {title(safest)}, at {rows[safest]['min_satisfaction']:.3f}." if safest else ""
        lines.append(f"Its stability is not proved; try certify with a larger budget.{other}")
    if measure is None:
        lines.append(f"The objective {binding} binds: {amount(objective, None, best['within_limits'])}.")
    else:
        gap = amount(objective, abs(measure - objective.good))
        state = f"All objectives are met. The closest is {binding}" if degree == 1 else f"The objective {binding} binds"
        lines.append(
            f"{state}: {amount(objective, measure)}, which is {gap} {'inside' if degree == 1 else 'past'} good."
        )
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
    proofs = [f"{title(other)} {row['proof']}" for other, row in rows.items() if "proof" in row]
    return lines + ([f"Stability at nominal parameters: {'; '.join(proofs)}."] if proofs else [])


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
