"""The folder of one design run. No other run can claim it, and each result goes into it as soon as it is finished."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.export import to_c, to_onnx
from gym_lyapunov.export.c import write_c
from gym_lyapunov.export.precision import PrecisionError
from gym_lyapunov.files import PathLike, file_names, new_folder, require_room, write_json, write_text
from gym_lyapunov.report.pages import write_plots, write_report
from gym_lyapunov.report.result import DesignResult, Entry
from gym_lyapunov.tasks import Task

FORMAT = 1  # the version of the format of scores.json
SCORES = "scores.json"


class RunFolder:
    """The folder into which a design writes its results. Nothing is created before `claim`.

    Args:
        path: A new or empty folder. None stands for the first of runs/NAME-1, runs/NAME-2, ... that is free.

    Attributes:
        entries: The finished controllers by name, in the order of the report.
        remarks: For each export that was left out, a sentence that says why.
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self._asked = path
        self._claimed: Path | None = None
        self._stems: dict[str, str] = {}
        self.entries: dict[str, Entry] = {}
        self.remarks: dict[str, str] = {}

    @property
    def path(self) -> Path:
        """The folder's path, which is known only after `claim`."""
        assert self._claimed is not None
        return self._claimed

    def claim(self, task: Task, stems: Mapping[str, str]) -> None:
        """Create the folder, with a scores.json that keeps any other run out of it.

        Args:
            task: The task, whose name serves for a folder that was given no path.
            stems: The name of each controller's files, by the controller's name and in the order of the report.

        Raises:
            InputError: If the folder is not empty or is in use, or a baseline cannot be saved.
        """
        for name, baseline in task.baseline_controllers.items():
            with located(f"baselines.{name}"):
                baseline.require_storable()
        self._stems = dict(stems)
        folder = new_folder(first_free(task.name) if self._asked is None else self._asked)
        try:
            (folder / SCORES).touch(exist_ok=False)  # of two runs that both found the folder empty, one fails here
        except FileExistsError:
            raise InputError(f"{folder} is in use by another run. Choose another folder.") from None
        self._claimed = folder
        self._write_scores()

    def keep_controller(self, name: str, controller: Controller) -> None:
        """Save a controller under controllers/, in place of any earlier one of that name.

        Args:
            name: Its name, which is one of those given to `claim`.
            controller: The controller.
        """
        controller.save(self.path / controller_file(self._stems[name]))

    def keep_scored(self, name: str, entry: Entry, task: Task) -> None:
        """Save a controller, its row of scores.json, its C in double and in float and, for a network, its ONNX.

        Args:
            name: Its name, which is one of those given to `claim`.
            entry: The controller and its scores.
            task: The task, for the ONNX export.
        """
        self.entries[name] = entry
        self.entries = {name: self.entries[name] for name in self._stems if name in self.entries}  # as in the report
        self.keep_controller(name, entry.controller)
        self._write_scores()
        stem = self.path / "export" / self._stems[name]
        to_c(entry.law, stem)
        if entry.spoilt_in_float:
            self.remarks[f"{name}.float"] = f"There is no C of {name} in float: {entry.spoilt_in_float}"
        else:
            write_c(entry.law, [Path(f"{stem}.float.{ending}") for ending in "ch"], True, "controller")
        if isinstance(entry.controller, Network) and not entry.controller.iterates:
            try:
                to_onnx(entry.controller, stem, task=task)
            except PrecisionError as error:
                self.remarks[name] = f"There is no ONNX export of {name}: {error}"

    def keep_proved(self, name: str, entry: Entry) -> None:
        """Save a controller's certificate, and update its row of scores.json.

        Args:
            name: Its name, which is one of those given to `claim`.
            entry: The controller, with its scores and its certificate.
        """
        assert entry.certificate is not None
        self.entries[name] = entry
        entry.certificate.save(self.path / "certificates" / f"{self._stems[name]}.json")
        self._write_scores()

    def keep_result(self, result: DesignResult) -> None:
        """Write result.json, report.html, each of its plots, and the responses that it shows.

        Args:
            result: The finished design.
        """
        write_json(self.path / "result.json", result.as_json())
        write_report(self.path / "report.html", result)
        pictures = result.comparison.pictures
        write_plots(self.path / "plots", pictures)
        write_text(self.path / "responses.csv", "".join(each.table for each in pictures))

    def withdraw_scores(self) -> None:
        """Remove the scores, certificates and exports, which no longer hold once the integrator has been refined."""
        for stem in (self._stems[name] for name in self.entries):
            for file in (self.path / f"certificates/{stem}.json", *self.path.glob(f"export/{stem}.*")):
                file.unlink(missing_ok=True)
        self.entries.clear()
        self.remarks.clear()
        self._write_scores()

    def after_stop(self) -> str | None:
        """Tidy up after a run that ended early. A folder with no result in it is removed, so that it can be used again.

        Returns:
            A sentence for the user on what is left, or None if the folder was never claimed.
        """
        if self._claimed is None:
            return None
        files = sorted(path.relative_to(self.path).as_posix() for path in self.path.rglob("*.*") if path.is_file())
        kept = [file for file in files if not file.startswith("tensorboard/")]
        if files != [SCORES]:
            return f"Stopped early. {self.path} holds what was finished: {', '.join(kept)}."
        with suppress(OSError):
            (self.path / SCORES).unlink()
            self.path.rmdir()
        return "Stopped before any controller was finished."

    def _write_scores(self) -> None:
        rows = {name: entry.as_json() for name, entry in self.entries.items()}
        write_json(self.path / SCORES, {"format": FORMAT, "controllers": rows})


def controller_file(stem: str) -> str:
    """Give the path of a controller's file within a run's folder.

    Args:
        stem: The name of that controller's files, without a suffix.

    Returns:
        The relative path, with forward slashes.
    """
    return f"controllers/{stem}.json"


def first_free(name: str) -> Path:
    """Create the first free runs/NAME-N. Creating a folder fails if it exists, so no two runs get the same one.

    Args:
        name: The start of the folder's name.

    Returns:
        The folder.
    """
    stem = file_names([name])[name]
    require_room(Path("runs", stem))
    for number in itertools.count(1):
        folder = Path("runs", f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder
