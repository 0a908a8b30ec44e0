"""Reading the columns of a logged table as numbers and times."""

import itertools
import os
import re
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import PathLike
from gym_lyapunov.logs.headers import TIME_NAME, is_unit_of_time, seconds_per_unit, split_unit
from gym_lyapunov.logs.layout import CLOCK_TIME, cells_of, text_of

if TYPE_CHECKING:
    import pandas as pd

_DURATION = re.compile(r"\d+:\d\d?:\d\d([.,]\d+)?")
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?")
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_GAPS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "bad", "#value!")
_THOUSANDS = r"-?[1-9]\d{0,2}(?:,\d{3})+"
_LATEST_TIME = 1e11  # seconds; a Unix time in milliseconds is larger, and one in seconds smaller
_SPREADSHEET_DAYS = (36_000, 60_000)  # since 1900, so from 1998 to 2064
_SPREADSHEET_STEP = 0.00095  # days, which is over a minute, and less than the seconds of a 1 kHz log
_DAY = 86_400.0  # seconds


class Log:
    """A table of signals over time, from a CSV file, an xlsx file or a pandas `DataFrame`.

    The separator may be a comma, a semicolon, a tab or spaces, and the decimal mark a point or a comma. There may be
    titles above the header, units in it or below it, comments, empty rows and trailing separators.

    Args:
        source: The file or the table, of at most `MAX_ROWS` rows and `MAX_BYTES` bytes. A table's index counts as a
            column if it has a name, or holds times.
        label: What messages call a table.

    Attributes:
        label: That, or the file's path.
        columns: The name of each column, as the header has it. Without a header they are numbered from 1.

    Raises:
        InputError: If the file cannot be read, is too large, or has no rows of numbers.
    """

    def __init__(self, source: "PathLike | pd.DataFrame", label: str = "the table") -> None:
        self.label = os.fspath(source) if isinstance(source, str | os.PathLike) else label
        with located(self.label):
            if isinstance(source, str | os.PathLike):
                text = text_of(source)
            else:
                text = source.to_csv(sep="\t", index=bool(source.index.name) or source.index.dtype.kind == "M")
            self.columns, self._table, self._separator = cells_of(text)
        self._times: dict[int, pd.Series[float]] = {}

    def signal(self, column: str, time: str | None = None, dt: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Read one signal over time. Rows in which it has a gap are left out.

        Args:
            column: The name of its column, with or without the unit.
            time: The name of the column of times. By default it is the one that is named like a time, or else one
                whose unit or cells are times.
            dt: The seconds from row to row, in place of a column of times.

        Returns:
            The times in seconds, and the values. Clock times are counted from the first row.

        Raises:
            InputError: If a column is missing, a cell holds no number, or the times go backwards.
        """
        with located(self.label):
            place = self._place(column)
            values = self._numbers(place)
            if values.empty:
                raise InputError(f"the column {column} holds no numbers")
            if dt is not None:
                return dt * self._table.index.get_indexer(values.index), values.to_numpy()
            time_place = self._time_place() if time is None else self._place(time)
            if time_place == place:
                raise InputError(f"{column} is also taken for the times. Add a column of times, or name it under time.")
            if time_place not in self._times:
                self._times[time_place] = self._seconds(time_place)
            times = self._times[time_place].reindex(values.index)
            if times.isna().any():
                raise InputError(f"line {times.isna().idxmax()} has a value of {column}, but no time")
            if times.is_monotonic_decreasing and times.iloc[-1] < times.iloc[0]:  # the newest row comes first
                times, values = times[::-1] - min(times.iloc[-1], 0), values[::-1]
            backwards = times.diff() < 0
            if backwards.any():
                raise InputError(f"the times in {self.columns[time_place]} go backwards at line {backwards.idxmax()}")
            return times.to_numpy(), values.to_numpy()

    def has(self, column: str) -> bool:
        """Tell whether there is a column of this name, with or without its unit."""
        return column in self.columns or column.strip().casefold() in self._plain_names

    def name(self, column: str) -> str:
        """Look up a column's name as its header spells it, without the unit.

        Args:
            column: The name of the column, with or without the unit.

        Returns:
            The name.
        """
        return self._header(column)[0]

    def unit(self, column: str) -> str:
        """Look up the unit in a column's header.

        Args:
            column: The name of the column, with or without the unit.

        Returns:
            The unit, or an empty string if the header has none.
        """
        return self._header(column)[1]

    @property
    def has_times(self) -> bool:
        """Whether a column is named like a time, or its unit or its cells are times."""
        return bool(self._time_places())

    def _header(self, column: str) -> tuple[str, str]:
        with located(self.label):
            return split_unit(self.columns[self._place(column)])

    def _time_place(self) -> int:
        if not self.has_times:
            raise InputError(
                f"none of {', '.join(self.columns)} is called time, or has a unit of time. Name one under time."
            )
        return self._time_places()[0]

    def _time_places(self) -> list[int]:
        """The columns that may hold the times, the likeliest first."""
        parts = [split_unit(header) for header in self.columns]
        first_row = self._table.iloc[0].tolist()
        tests = (
            [TIME_NAME.fullmatch(name) for name, _ in parts],
            [CLOCK_TIME.fullmatch(cell) for cell in first_row[: len(parts)]],
            [is_unit_of_time(unit or name) for name, unit in parts],
        )
        return [place for passed in tests for place, is_a_time in enumerate(passed) if is_a_time]

    @property
    def _plain_names(self) -> list[str]:
        return [split_unit(name)[0].casefold() for name in self.columns]

    def _place(self, wanted: str) -> int:
        """The column of this very name or, failing that, of this name whatever its unit and its case."""
        for names, key in ((self.columns, wanted), (self._plain_names, wanted.strip().casefold())):
            if names.count(key) > 1:
                raise InputError(f"several columns are called {wanted}. Rename all but one.")
            if key in names:
                return names.index(key)
        raise InputError(f"unknown column {wanted!r}. Choose from: {', '.join(filter(None, self.columns))}.")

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
        if cells.empty or not CLOCK_TIME.fullmatch(cells.iloc[0]):
            times = self._numbers(place) * seconds_per_unit(self.columns[place])
            if (times > _LATEST_TIME).any():
                raise self._unreadable(
                    cells, times > _LATEST_TIME, place, "cannot be seconds. Write time (ms) above it"
                )
            may_be_days = times.between(*_SPREADSHEET_DAYS).all() and times.diff().median() < _SPREADSHEET_STEP
            if may_be_days and not split_unit(self.columns[place])[1]:
                why = "may be a spreadsheet's date. Format the column as dates, or write time (s) above it"
                raise self._unreadable(cells, times > 0, place, why)
            return times
        cells = self._with_their_dates(cells, split_unit(self.columns[place])[1].casefold())
        plain = cells.str.replace(",", ".")
        if _DURATION.fullmatch(cells.iloc[0]):
            times = pd.to_timedelta(plain, errors="coerce").dt.total_seconds()
            times += _DAY * (times.diff() < -_DAY / 2).cumsum()  # a clock starts again at midnight
        elif _ISO_DATE.match(cells.iloc[0]):
            dates = pd.to_datetime(plain, errors="coerce", format="ISO8601", utc=True)
            times = (dates - dates.iloc[0]).dt.total_seconds()
        else:
            times = _seconds_by_either_order(plain)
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


def _seconds_by_either_order(stamps: "pd.Series[str]") -> "pd.Series[float]":
    """Read dates such as 01/02/2024 with the day first and with the month first. They are NaN if that matters."""
    import pandas as pd

    plain = stamps.str.replace(r"^(\d\d?)[./](\d\d?)[./]", r"\1/\2/", regex=True)
    readings = []
    for date, clock in itertools.product(("%d/%m/%Y", "%m/%d/%Y"), _CLOCKS):
        if pd.notna(pd.to_datetime(plain.iloc[0], errors="coerce", format=f"{date} {clock}")):
            dates = pd.to_datetime(plain, errors="coerce", format=f"{date} {clock}")
            readings += [(dates - dates.iloc[0]).dt.total_seconds()] * bool(dates.notna().all())
    return readings[0] if readings and readings[0].equals(readings[-1]) else pd.Series(np.nan, stamps.index)
