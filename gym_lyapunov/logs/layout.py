"""Finding the table in a file: its separator, its header and its rows."""

import csv
import io
import re
import zipfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gym_lyapunov.errors import InputError
from gym_lyapunov.files import PathLike, read_bytes
from gym_lyapunov.logs.headers import is_unit_of_time, split_unit

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 500_000
MAX_BYTES = 50_000_000
CLOCK_TIME = re.compile(r".*\d:\d\d.*")

_SEPARATORS = ("\t", ";", ",", "|", " ")  # the first that fits wins, since a comma may be a decimal mark
_LOOKED_AT = 200  # lines, in which the separator and the header are found
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


class TextTable(NamedTuple):
    """A table as text.

    Attributes:
        columns: The name of each column, as the header has it. Without a header they are numbered from 1.
        rows: Those that are not empty, each under the number of its line.
        separator: The character between the cells.
    """

    columns: list[str]
    rows: "pd.DataFrame"
    separator: str


def text_of(path: PathLike) -> str:
    """Read a text file, or the first sheet of an xlsx file as text.

    Args:
        path: The file, of at most `MAX_BYTES` bytes once it is unpacked.

    Returns:
        The text.
    """
    content = read_bytes(path, MAX_BYTES)
    if Path(path).suffix.casefold() == ".xlsx":
        return _sheet_as_text(content)
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("this is no UTF-8 text. Save it as CSV UTF-8, or as xlsx.")
    return text


def _sheet_as_text(content: bytes) -> str:
    import pandas as pd  # it is slow to load

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        sheet = None
        if size <= MAX_BYTES:
            sheet = pd.read_excel(io.BytesIO(content), header=None, dtype=object, nrows=MAX_ROWS + _LOOKED_AT + 1)
    except Exception as error:  # a damaged file can fail anywhere in the reader
        raise InputError(f"it cannot be read as xlsx: {error}. Save it again, or as CSV.") from None
    if sheet is None:
        raise InputError(f"unpacked, it is larger than the limit of {MAX_BYTES:,} bytes. Save it as CSV.")
    return str(sheet.to_csv(sep="\t", header=False, index=False))


def cells_of(text: str) -> TextTable:
    """Find the table in a text.

    Args:
        text: With at most `MAX_ROWS` rows.

    Returns:
        The table.
    """
    import pandas as pd

    lines = text.splitlines()
    if len(lines) > MAX_ROWS + _LOOKED_AT:
        raise InputError(f"it has {len(lines):,} lines, and the limit is {MAX_ROWS:,} rows")
    separator = _separator(lines[:_LOOKED_AT])
    first, columns = _header(lines[:_LOOKED_AT], separator)
    body = "\n".join("" if _is_a_comment(line) else line.strip(" ") for line in lines[first:])
    width = max(line.count(separator) for line in lines[first:]) + 1
    try:
        table = pd.read_csv(
            io.StringIO(body),
            sep=r"\s+" if separator == " " else separator,
            names=range(max(width, len(columns))),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except ValueError as error:
        raise InputError(f"it cannot be read as CSV: {error}") from None
    table.index += first + 1
    surplus = (table.iloc[:, len(columns) :] != "").any(axis=1)
    if surplus.any():
        raise InputError(
            f"line {surplus.idxmax()} has more values than the header has names. "
            "With decimal commas, separate the values by semicolons."
        )
    return TextTable(columns, table[(table != "").any(axis=1)], separator)


def _is_a_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _cells(line: str, separator: str) -> list[str]:
    """The cells of a line, without empty ones at its end. A comment has none."""
    if _is_a_comment(line):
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
    return sum(bool(_NUMBER.fullmatch(cell) or CLOCK_TIME.fullmatch(cell)) for cell in cells) >= 2


def _separator(lines: list[str]) -> str:
    """The separator that gives the most rows of data."""
    counts = Counter({each: sum(_is_data(_cells(line, each)) for line in lines) for each in _SEPARATORS})
    separator, count = counts.most_common(1)[0]
    if not count:
        raise InputError("it has no rows with a time and a value. Save it as CSV, with a column for each.")
    return separator


def _header(lines: list[str], separator: str) -> tuple[int, list[str]]:
    """The index of the first row of data, and the names of the columns with any units from a row of their own."""
    rows = [_cells(line, separator) for line in lines]
    first = next(index for index, cells in enumerate(rows) if _is_data(cells))
    width = max(map(len, rows[first:]))
    above = [cells for cells in rows[:first] if cells]
    while len(above) > 1 and _NUMBER.fullmatch(above[-1][0]):  # the first rows of data may have gaps
        first = rows.index(above.pop())
    if not above or len(above[-1]) == 1:  # NumPy writes a header as a comment, and a single cell is a title
        comments = [_cells(line.lstrip("# "), separator) for line in lines[:first] if _is_a_comment(line)]
        is_a_header = comments and len(comments[-1]) == width
        return first, comments[-1] if is_a_header else [str(number + 1) for number in range(width)]
    names = above[-1]
    units = [cell.strip("()[]") for cell in names]
    has_names_above = len(above) > 1 and len(above[-2]) >= max(len(names), 2)
    if has_names_above and (any(map(is_unit_of_time, units)) or (not units[0] and above[-2][0])):
        units += [""] * len(above[-2])
        pairs = zip(above[-2], units, strict=False)
        names = [f"{name} ({unit})" if unit and not split_unit(name)[1] else name for name, unit in pairs]
    return first, names
