"""The verdict, the tables and the page of a fit."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from gym_lyapunov.identification.advice import advice
from gym_lyapunov.identification.choice import Identified
from gym_lyapunov.identification.experiment import LoggedSignal
from gym_lyapunov.identification.model import Role
from gym_lyapunov.identification.prediction import state_rows
from gym_lyapunov.identification.validation import CrossValidation
from gym_lyapunov.report.pages import write_page

_POOR = 0.3  # of an output's standard deviation
_MOST_CANDIDATES = 8  # of each output, in the table


def title_of(found: Identified) -> str:
    """Describe the chosen model, with the name of each output if they have their own."""
    if len(found.estimates) == 1:
        return found.estimates[0].model.title
    pairs = zip(found.experiment.outputs, found.estimates, strict=True)
    return ". ".join(f"{signal.name}: {estimate.model.title}" for signal, estimate in pairs)


def fit_verdict(found: Identified, is_observed: bool) -> list[str]:
    """Say which model was chosen, how well it predicts, and what the logs could not tell.

    Args:
        found: The model.
        is_observed: Whether it is an unstable one, which was fitted through an observer.

    Returns:
        The lines.
    """
    experiment = found.experiment
    lines = [f"The model is {title_of(found)}." if len(found.estimates) == 1 else f"{title_of(found)}."]
    where = "On rows that were held out"
    if experiment.tests:
        where = f"On the test, whose first {state_rows(experiment.tests[0])} rows set its state"
    for signal, error, scale in zip(experiment.outputs, found.held_out_errors, experiment.output_scales, strict=True):
        line = f"{where}, {signal.name} is off by {_amount(error, signal)} RMS"
        line += f": {error / scale:.1%} of its standard deviation."
        if not error <= _POOR * scale:
            line += " That is poor, so trust no design on it before you know why."
        lines.append(line)
    if is_observed:
        lines.append(
            "The plant is unstable, so it cannot run freely. Those errors are of predictions one sample ahead."
        )
    for estimate in found.estimates:
        for each in estimate.model.shared:
            if each.name.startswith("offset of ") and each.role is Role.OFFSET and estimate.values[each.name]:
                value = estimate.values[each.name]
                lines.append(
                    f"The {each.name} is {value:.4g}. Subtract that from its reading before a controller gets it."
                )
    return [*lines, *advice(found), *experiment.notes]


def parameter_table(
    params: Mapping[str, float], ranges: Mapping[str, tuple[float, float]], untold: Collection[str]
) -> list[list[str]]:
    """List a fit's parameters.

    Args:
        params: Their values.
        ranges: Those of the ones that have any.
        untold: The names of those that the test could not tell.

    Returns:
        A header, and a row for each.
    """
    rows = [["parameter", "value", "range"]]
    for name, value in params.items():
        span = "{:.4g} to {:.4g}".format(*ranges[name]) if name in ranges else ""
        rows.append([name, f"{value:.4g}", span + ", or beyond" * (name in untold)])
    return rows


def candidate_rows(found: Identified) -> list[tuple[CrossValidation, str, bool]]:
    """Pick the best version of each model that was tried, with its outputs' names and whether it was chosen."""
    rows: dict[tuple[str, str], tuple[CrossValidation, str, bool]] = {}
    for each in sorted(found.candidates, key=lambda each: (each.estimate not in found.estimates, each.error)):
        model = each.estimate.model
        outputs = ", ".join(found.experiment.outputs[output].name for output in model.outputs)
        if np.isfinite(each.error) and sum(name == outputs for name, _ in rows) < _MOST_CANDIDATES:
            rows.setdefault((outputs, model.title), (each, outputs, each.estimate in found.estimates))
    return sorted(rows.values(), key=lambda row: (row[1], row[0].error))


def write_fit_report(path: Path, found: Identified, verdict: list[str], parameters: list[list[str]], spec: str) -> None:
    """Write the page.

    Args:
        path: The HTML file.
        found: The model.
        verdict: Its lines.
        parameters: From `parameter_table`.
        spec: The text of spec.yaml.
    """
    from gym_lyapunov.report.fit_plots import fit_pictures  # matplotlib is slow to load

    experiment = found.experiment
    quadruples = zip(experiment.outputs, found.fitted_errors, found.held_out_errors, found.sensors, strict=True)
    errors = [[signal.name, *(_amount(each, signal) for each in (a, b, *own))] for signal, a, b, own in quadruples]
    held_out = "RMS error on the test" if experiment.tests else "RMS error, held out"
    write_page(
        path,
        "fit",
        name=", ".join(each.name for each in experiment.outputs),
        verdict=verdict,
        errors=[["output", "RMS error, fitted", held_out, "noise", "resolution"], *errors],
        parameters=parameters,
        candidates=candidate_rows(found),
        pictures=fit_pictures(found),
        spec=spec,
    )


def _amount(value: float, signal: LoggedSignal) -> str:
    return f"{value:.3g} {signal.unit}".strip()
