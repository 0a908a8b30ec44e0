"""`fit`: from logs to a model, a spec and a report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from pydantic import TypeAdapter
from threadpoolctl import threadpool_limits

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import JsonObject, PathLike, new_folder, write_json, write_text
from gym_lyapunov.identification.choice import Identified, identify_with_equations, identify_without_equations
from gym_lyapunov.identification.equations.given import read_given
from gym_lyapunov.identification.equations.search import is_observed
from gym_lyapunov.identification.experiment import MAX_LOGS, LoggedData, LoggedSignal, read_experiment, signals_of
from gym_lyapunov.identification.model import Role
from gym_lyapunov.identification.spec.job import Completed, completed
from gym_lyapunov.identification.spec.plants import Draft, equations_draft, network_draft, transfer_draft
from gym_lyapunov.identification.transfer_functions.model import TransferModel
from gym_lyapunov.logs import Log
from gym_lyapunov.progress import Progress, silent
from gym_lyapunov.report.fit import candidate_rows, fit_verdict, parameter_table, title_of, write_fit_report
from gym_lyapunov.schema import Seconds
from gym_lyapunov.tasks import Task
from gym_lyapunov.versions import versions

if TYPE_CHECKING:
    import pandas as pd

Logs: TypeAlias = "PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame]"
Columns: TypeAlias = str | Sequence[str] | Mapping[str, str]

FORMAT = 1
_MOST_SIGNALS = 4  # inputs, and outputs, without equations


@dataclass(frozen=True)
class Fit:
    """What `fit` found.

    Attributes:
        model: The chosen model in words, such as "two lags".
        params: The fitted parameters and dead times by name, with any offsets that were fitted to your equations.
        ranges: The (low, high) of each parameter and dead time.
        rmse: Each output's root mean square error, on the test logs or else on rows that were held out.
        untold: The names of the parameters that the test was too poor to tell.
        verdict: What was found, and what to do next, in lines.
        spec: The text of spec.yaml.
    """

    model: str
    params: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    rmse: dict[str, float]
    untold: list[str]
    verdict: list[str]
    spec: str = field(repr=False)
    _task: Task | InputError = field(repr=False)

    @property
    def task(self) -> Task:
        """The spec as a task, for `design`. It raises an `InputError` if the verdict asks for an edit first."""
        if isinstance(self._task, InputError):
            raise self._task
        return self._task


def fit(
    logs: Logs,
    inputs: Columns,
    outputs: Columns,
    out: PathLike | None = None,
    *,
    time: str | None = None,
    dt: float | str | None = None,
    test: Logs = (),
    plant: PathLike | None = None,
    free: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Fit:
    """Fit a model with ranges to logged tests, and write a spec for it that `design` runs as it is.

    Args:
        logs: Up to 16 CSV files, xlsx files or pandas tables of the same signals, or just one.
        inputs: The columns that drive the plant. "name=column", or a mapping, gives a signal another name.
        outputs: The columns to predict, likewise.
        out: A new folder for spec.yaml, fit.json and report.html. By default nothing is written.
        time: The column of times, if it is not named like one.
        dt: The seconds from row to row, for logs without times.
        test: Further logs, which are not fitted, to measure the error on.
        plant: A spec whose `plant` has your own equations. The inputs and outputs then have that plant's names.
            By default, transfer functions are tried, and last a small network.
        free: The parameters of those equations to fit. Their values in the spec are the first guesses.
        progress: Called with the stage, and the fraction of it that is done.

    Returns:
        The model's parameters, their ranges, its error, and the spec.

    Raises:
        InputError: If a log cannot be read, an input never moves, or no model predicts the outputs at all.

    Example:
        >>> import numpy as np
        >>> import pandas as pd
        >>> from gym_lyapunov import fit
        >>> time = np.arange(300.0)
        >>> level = 5 + 2 * (1 - np.exp(-np.maximum(time - 26, 0) / 40))
        >>> found = fit(pd.DataFrame({"time": time, "valve": 30 + 10 * (time >= 20), "level": level}), "valve", "level")
        >>> found.model, {name: round(value, 2) for name, value in found.params.items()}
        ('a lag', {'gain': 0.2, 'delay': 6.0, 'lag': 40.0})
    """
    if time is not None and dt is not None:
        raise InputError("give --time or --dt, not both")
    with located("--dt"):
        step = None if dt is None else TypeAdapter(Seconds).validate_python(dt)
    free = [name.strip() for name in free.split(",") if name.strip()] if isinstance(free, str) else list(free)
    if free and plant is None:
        raise InputError("--free names parameters of your own equations. Give their spec with --plant.")
    folder = Path(out or ".")
    is_new = out is not None and not folder.exists()
    if out is not None:
        new_folder(folder)
    try:
        with threadpool_limits(1):  # the matrices are small, and the result must not depend on the cores
            progress("Reading", 0.0)
            data = _logged_data(_opened(logs, "log"), _opened(test, "test"), inputs, outputs, time, step)
            if plant is None:
                found, draft = _without_equations(data, folder, progress)
            else:
                found, draft = _with_equations(data, plant, free, folder, progress)
            progress("Writing the spec", 0.0)
            result = _result(found, completed(draft, found), draft.document.text, plant is not None)
            if out is not None:
                write_text(folder / "spec.yaml", result.spec)
                write_json(folder / "fit.json", _as_json(result, found))
                table = parameter_table(result.params, result.ranges, result.untold)
                write_fit_report(folder / "report.html", found, result.verdict, table, result.spec)
            return result
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _logged_data(
    logs: list[Log], tests: list[Log], inputs: Columns, outputs: Columns, time: str | None, dt: float | None
) -> LoggedData:
    if not logs:
        raise InputError("give at least one log")
    driving = signals_of(logs[0], _columns(inputs), "u")
    measured = signals_of(logs[0], _columns(outputs), "y")
    _require_distinct(driving, measured)
    return LoggedData(logs, tests, driving, measured, time, dt)


def _without_equations(data: LoggedData, folder: Path, progress: Progress) -> tuple[Identified, Draft]:
    if max(len(data.inputs), len(data.outputs)) > _MOST_SIGNALS:
        raise InputError(f"without equations, the limit is {_MOST_SIGNALS} inputs and {_MOST_SIGNALS} outputs")
    found = identify_without_equations(read_experiment(data), progress)
    models = [each.model for each in found.estimates if isinstance(each.model, TransferModel)]
    idle = [signal for place, signal in enumerate(data.inputs) if not any(each.shapes[place] for each in models)]
    if not (models and idle):
        return found, (transfer_draft if models else network_draft)(found, folder)
    others = [each for each in data.inputs if each not in idle]
    found, draft = _without_equations(data._replace(inputs=others), folder, progress)
    found.experiment.notes.extend(f"{each.name} shows no effect of its own, so it is left out." for each in idle)
    return found, draft


def _with_equations(
    data: LoggedData, plant: PathLike, free: Sequence[str], folder: Path, progress: Progress
) -> tuple[Identified, Draft]:
    structure, document = read_given(plant, free, data)
    found = identify_with_equations(structure, progress)
    document.move_to(folder)
    return found, equations_draft(found, structure, document)


def _opened(given: Logs, kind: str) -> list[Log]:
    sources = list(given) if isinstance(given, list | tuple) else [given]
    if len(sources) > MAX_LOGS:
        raise InputError(f"there are {len(sources)} {kind}s, and the limit is {MAX_LOGS}")
    for source in sources:
        if not (isinstance(source, str | os.PathLike) or hasattr(source, "columns")):
            raise InputError(f"a {kind} is a file's path or a pandas DataFrame, not a {type(source).__name__}")
    return [Log(source, f"{kind} {number + 1}") for number, source in enumerate(sources)]


def _columns(given: Columns) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{name}={column}" for name, column in given.items()]
    return [given] if isinstance(given, str) else list(map(str, given))


def _require_distinct(inputs: list[LoggedSignal], outputs: list[LoggedSignal]) -> None:
    if not (inputs and outputs):
        raise InputError("name at least one --input and one --output")
    names = [each.name for each in (*inputs, *outputs)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two signals are called {repeated[0]}. Leave one out, or name it as in other={repeated[0]}.")


def _result(found: Identified, done: Completed, spec: str, has_equations: bool) -> Fit:
    params = {name: own.value for name, own in found.ranges.items()}
    if has_equations:
        (estimate,) = found.estimates
        offsets = [each.name for each in estimate.free_unknowns if each.role is Role.OFFSET]
        params |= {name: estimate.values[name] for name in offsets}
    verdict = fit_verdict(found, has_equations and is_observed(found.estimates[0]))
    if isinstance(done.task, InputError):
        verdict.append(f"Edit the spec before you design for it: {done.task}")
    if done.width < 1:
        verdict.append(
            f"The spec has only {done.width:.0%} of each parameter's range, since the inputs could not hold every "
            "corner of the whole. Fit fewer parameters, or log a richer test."
        )
    return Fit(
        model=title_of(found),
        params=params,
        ranges={name: (own.low, own.high) for name, own in found.ranges.items()},
        rmse={each.name: float(own) for each, own in zip(found.experiment.outputs, found.held_out_errors, strict=True)},
        untold=[name for name, own in found.ranges.items() if not own.is_identifiable],
        verdict=verdict,
        spec=spec,
        _task=done.task,
    )


def _as_json(result: Fit, found: Identified) -> JsonObject:
    experiment = found.experiment
    names = [each.name for each in experiment.outputs]
    return {
        "format": FORMAT,
        "model": result.model,
        "params": result.params,
        "ranges": result.ranges,
        "untold": result.untold,
        "rmse": {name: error if np.isfinite(error) else None for name, error in result.rmse.items()},
        "rmse_on": "test" if experiment.tests else "held-out rows",
        "fitted_rmse": dict(zip(names, found.fitted_errors.tolist(), strict=True)),
        "sensors": {name: own._asdict() for name, own in zip(names, found.sensors, strict=True)},
        "candidates": [
            {"output": outputs, "model": each.estimate.model.title, "relative_error": each.error}
            for each, outputs, _ in candidate_rows(found)
        ],
        "verdict": result.verdict,
        "versions": versions(),
    }
