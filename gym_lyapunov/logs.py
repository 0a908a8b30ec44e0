"""Reading a logged table of signals over time, as loggers and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.errors import InputError, located, unknown
from gym_lyapunov.files import PathLike, read_bytes
from gym_lyapunov.schema import seconds

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 500_000
MAX_BYTES = 50_000_000

_SEPARATORS = ("\t", ";", ",", "|", " ")  # the first that fits wins, since a comma may be a decimal mark
_LOOKED_AT = 200  # lines, in which the separator and the header are found
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DURATION = re.compile(r"\d+:\d\d?:\d\d([.,]\d+)?")
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?")
_CLOCK_TIME = re.compile(r".*\d:\d\d.*")
_UNIT = re.compile(r"(?P<name>.*?)\s*(?:[(\[](?P<bracketed>[^()\[\]]*)[)\]]|/\s*(?P<divided>[^\s/]+))")
_TIME_NAME = re.compile(r"(t|time|timestamp|date ?time|elapsed( time)?)(?:(?:[_ ]| in )(?P<unit>\w+))?", re.IGNORECASE)
_GAPS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_THOUSANDS = r"-?[1-9]\d{0,2}(?:,\d{3})+"
_LATEST_TIME = 1e11  # seconds; a Unix time in milliseconds is larger, and one in seconds smaller
_DAY = 86_400.0  # seconds


class Log:
    """A CSV file with a header, a column of times, and columns of signals.

    The separator may be a comma, a semicolon, a tab or spaces, and the decimal mark a point or a comma. There may be
    titles above the header, units in it or below it, comments, empty rows and trailing separators.

    Args:
        path: The file, of at most `MAX_ROWS` rows and `MAX_BYTES` bytes.

    Attributes:
        columns: The name of each column, as the header has it.

    Raises:
        InputError: If the file cannot be read, is too large, or has no header above rows of numbers.
    """

    def __init__(self, path: PathLike) -> None:
        import pandas as pd  # it is slow to load

        self._path = path
        with located(path):
            text = read_bytes(path, MAX_BYTES).decode("utf-8-sig", errors="replace")
            if "\0" in text:
                raise InputError("this is no UTF-8 text. Save it as CSV UTF-8.")
            lines = text.splitlines()
            if len(lines) > MAX_ROWS + _LOOKED_AT:
                raise InputError(f"it has {len(lines):,} lines, and the limit is {MAX_ROWS:,} rows")
            separator = self._separator = _separator(lines[:_LOOKED_AT])
            first, self.columns = _header([_cells(line, separator) for line in lines[:_LOOKED_AT]])
            body = "\n".join("" if line.lstrip().startswith("#") else line.strip(" ") for line in lines[first:])
            width = max(line.count(separator) for line in lines[first:]) + 1
            try:
                table = pd.read_csv(
                    io.StringIO(body),
                    sep=r"\s+" if separator == " " else separator,
                    names=range(max(width, len(self.columns))),
                    dtype=str,
                    na_filter=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
            except ValueError as error:
                raise InputError(f"it cannot be read as CSV: {error}") from None
            table.index += first + 1  # so that each row has the number of its line
            surplus = (table.iloc[:, len(self.columns) :] != "").any(axis=1)
            if surplus.any():
                raise InputError(
                    f"line {surplus.idxmax()} has more values than the header has names. "
                    "With decimal commas, separate the values by semicolons."
                )
            self._table = table[(table != "").any(axis=1)]

    def signal(self, column: str, time: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Read one signal over time. Rows in which it has a gap are left out.

        Args:
            column: The name of its column, with or without the unit.
            time: The name of the column of times. By default it is the one that is named like a time, or else one
                whose unit or cells are times.

        Returns:
            The times in seconds, and the values. Clock times are counted from the first row.

        Raises:
            InputError: If a column is missing, a cell holds no number, or the times go backwards.
        """
        with located(self._path):
            place = self._place(column)
            time_place = self._time_place() if time is None else self._place(time)
            if time_place == place:
                raise InputError(f"{column} is also taken for the times. Add a column of times, or name it under time.")
            values = self._numbers(place)
            if values.empty:
                raise InputError(f"the column {column} holds no numbers")
            times = self._seconds(time_place).reindex(values.index)
            if times.isna().any():
                raise InputError(f"line {times.isna().idxmax()} has a value of {column}, but no time")
            backwards = times.diff() < 0
            if backwards.any():
                raise InputError(f"the times in {self.columns[time_place]} go backwards at line {backwards.idxmax()}")
            return times.to_numpy(), values.to_numpy()

    def unit(self, column: str) -> str:
        """Look up the unit in a column's header.

        Args:
            column: The name of the column, with or without the unit.

        Returns:
            The unit, or an empty string if the header has none.
        """
        return _split_unit(self.columns[self._place(column)])[1]

    def _time_place(self) -> int:
        parts = [_split_unit(header) for header in self.columns]
        first_row = self._table.iloc[0].tolist()
        for are_times in (
            [bool(_TIME_NAME.fullmatch(name)) for name, _ in parts],
            [bool(_CLOCK_TIME.fullmatch(cell)) for cell in first_row[: len(parts)]],
            [_is_unit_of_time(unit or name) for name, unit in parts],
        ):
            if any(are_times):
                return are_times.index(True)
        raise InputError(
            f"none of {', '.join(self.columns)} is called time, or has a unit of time. Name one under time."
        )

    def _place(self, wanted: str) -> int:
        """The column of this very name or, failing that, of this name whatever its unit and its case."""
        plain = [_split_unit(name)[0].casefold() for name in self.columns]
        for names, key in ((self.columns, wanted), (plain, wanted.strip().casefold())):
            if names.count(key) > 1:
                raise InputError(f"several columns are called {wanted}. Rename all but one.")
            if key in names:
                return names.index(key)
        raise unknown("column", wanted, filter(None, self.columns))

    def _filled(self, place: int) -> "pd.Series[str]":
        cells = self._table[place].str.strip()
        return cells[~cells.str.casefold().isin(_GAPS)]

    def _numbers(self, place: int) -> "pd.Series[float]":
        import pandas as pd

        cells = self._filled(place)
        has_a_comma = cells.str.contains(",", regex=False)
        if has_a_comma.any() and cells.str.contains(".", regex=False).any():
            raise self._unreadable(cells, has_a_comma, place, "has a comma where the column has decimal points too")
        if self._separator == "," and has_a_comma.any() and cells[has_a_comma].str.fullmatch(_THOUSANDS).all():
            raise self._unreadable(cells, has_a_comma, place, "may have a decimal comma, or one between thousands")
        plain = cells.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
        unreadable = ~np.isfinite(pd.to_numeric(plain, errors="coerce").astype(float))
        if unreadable.any():
            raise self._unreadable(cells, unreadable, place, "is no finite number")
        return plain.astype(float)  # to_numeric may be off in the last digit

    def _seconds(self, place: int) -> "pd.Series[float]":
        import pandas as pd

        cells = self._filled(place)
        if cells.empty or not _CLOCK_TIME.fullmatch(cells.iloc[0]):
            times = self._numbers(place) * _seconds_per_unit(self.columns[place])
            if (times > _LATEST_TIME).any():
                raise self._unreadable(
                    cells, times > _LATEST_TIME, place, "cannot be seconds. Write time (ms) above it"
                )
            return times
        cells = self._with_their_dates(cells, _split_unit(self.columns[place])[1].casefold())
        plain = cells.str.replace(",", ".")
        if _DURATION.fullmatch(cells.iloc[0]):
            times = pd.to_timedelta(plain, errors="coerce").dt.total_seconds()
            times += _DAY * (times.diff() < -_DAY / 2).cumsum()  # a clock starts again at midnight
        elif _ISO_DATE.match(cells.iloc[0]):
            dates = pd.to_datetime(plain, errors="coerce", format="ISO8601", utc=True)
            times = (dates - dates.iloc[0]).dt.total_seconds()
        else:  # 01/02/2024 and 12:30 can each be read in two ways
            times = pd.Series(np.nan, cells.index)
        if times.isna().any():
            raise self._unreadable(
                cells, times.isna(), place, "is no time such as 12.5, 14:30:05 or 2024-02-01 14:30:05"
            )
        return times - times.iloc[0]

    def _with_their_dates(self, clock: "pd.Series[str]", unit: str) -> "pd.Series[str]":
        """Clock times with hours, minutes and seconds, and after their dates if those have a column of their own."""
        clock = {"mm:ss": "0:" + clock, "hh:mm": clock + ":00"}.get(unit, clock)
        for place, header in enumerate(self.columns):
            if header.casefold() == "date" and _ISO_DATE.fullmatch(self._table[place].iloc[0].strip()):
                return self._table[place].str.strip()[clock.index] + " " + clock
        return clock

    def _unreadable(self, cells: "pd.Series[str]", wrong: "pd.Series[bool]", place: int, why: str) -> InputError:
        line = wrong.idxmax()
        return InputError(f"line {line}: {cells[line][:40]!r} in the column {self.columns[place]} {why}")


def _cells(line: str, separator: str) -> list[str]:
    """The cells of a line, without empty ones at its end. A comment has none."""
    if line.lstrip().startswith("#"):
        return []
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error as error:
        raise InputError(f"it cannot be read as CSV: {error}") from None
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_data(cells: list[str]) -> bool:
    """Whether a row has two or more numbers or times. A title has fewer, as in "Interval, 0.5"."""
    return sum(bool(_NUMBER.fullmatch(cell) or _CLOCK_TIME.fullmatch(cell)) for cell in cells) >= 2


def _separator(lines: list[str]) -> str:
    """The separator that gives the most rows of data."""
    counts = Counter({each: sum(_is_data(_cells(line, each)) for line in lines) for each in _SEPARATORS})
    separator, count = counts.most_common(1)[0]
    if not count:
        raise InputError("it has no rows with a time and a value. Save it as CSV, with a column for each.")
    return separator


def _header(rows: list[list[str]]) -> tuple[int, list[str]]:
    """The index of the first row of data, and the names of the columns with any units from a row of their own."""
    first = next(index for index, cells in enumerate(rows) if _is_data(cells))
    above = [cells for cells in rows[:first] if cells]
    while len(above) > 1 and _NUMBER.fullmatch(above[-1][0]):  # the first rows of data may have gaps
        first = rows.index(above.pop())
    if not above:
        raise InputError("it has no header. Add a first line that names the columns.")
    names = above[-1]
    units = [cell.strip("()[]") for cell in names]
    if len(above) > 1 and len(above[-2]) >= max(len(names), 2) and any(map(_is_unit_of_time, units)):
        units += [""] * len(above[-2])
        pairs = zip(above[-2], units, strict=False)
        names = [f"{name} ({unit})" if unit and not _split_unit(name)[1] else name for name, unit in pairs]
    return first, names


def _split_unit(header: str) -> tuple[str, str]:
    """The name and the unit in a header such as "speed (m/s)", "speed [m/s]" or "time / ms"."""
    match = _UNIT.fullmatch(header)
    return (match["name"], match["bracketed"] or match["divided"] or "") if match else (header, "")


def _is_unit_of_time(text: str) -> bool:
    return text.isalpha() and text.casefold() not in ("rad", "deg") and isinstance(seconds(f"1 {text}"), float)


def _seconds_per_unit(header: str) -> float:
    """The unit of a column of times, from a header such as "time (ms)", "time_ms" or "minutes". By default it is 1."""
    name, unit = _split_unit(header)
    named = _TIME_NAME.fullmatch(name)
    unit = unit or (named and named["unit"]) or (name if _is_unit_of_time(name) else "s")
    if not _is_unit_of_time(unit):
        raise InputError(f"the times in {header} have the unit {unit}. Give them in s, ms, us, min or h.")
    return float(str(seconds(f"1 {unit}")))
