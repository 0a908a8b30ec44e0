"""Numbers, tables and matrix products as C text."""

import math
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

_LINE_WIDTH = 116
INDENT = "    "


class NumberWriter:
    """Writes C in one precision. The templates call it `write`.

    A table has the shape (points, rows, columns), with a matrix for each point of a gain schedule. In C the points
    come last, so that an entry's neighbours in the schedule lie side by side.

    Attributes:
        suffix: That of a literal, and of a function of libm.
    """

    def __init__(self, single: bool) -> None:
        self.suffix = "f" if single else ""

    def rounded(self, value: float) -> float:
        """Round a number to the precision."""
        with np.errstate(over="ignore"):
            return float(np.float32(value) if self.suffix else value)

    def number(self, value: float) -> str:
        """Write a literal. What overflows the precision is `INFINITY`."""
        rounded = self.rounded(value)
        if math.isfinite(rounded):
            return f"{np.float32(rounded)!s}f" if self.suffix else repr(rounded)
        return "INFINITY" if value > 0 else "-INFINITY"

    def numbers(self, values: Iterable[float] | np.ndarray) -> str:
        """Write an array's initialiser, with a line for each row if it has several axes."""
        array = np.array(list(values), dtype=np.float64)
        if array.ndim == 1:
            listed = ", ".join(map(self.number, array))
            if len(listed) < _LINE_WIDTH // 2:
                return f"{{ {listed} }}"
            lines = textwrap.fill(listed, _LINE_WIDTH, break_on_hyphens=False)
        else:
            lines = ",\n".join(map(self.numbers, array))
        return f"{{\n{textwrap.indent(lines, INDENT)}\n}}"

    def table(self, name: str, rows: str, columns: str, table: np.ndarray) -> str:
        """Define a table for `product`, unless all its entries are 0.

        Args:
            name: Its C name.
            rows: The C expression for their number.
            columns: Likewise.
            table: Its values.

        Returns:
            The definition, or a comment.
        """
        if not self._used(table).any():
            return f"/* {name} is zero. */"
        if len(table) == 1:
            return f"static const real {name}[{rows}][{columns}] = {self.numbers(table[0])};"
        return f"static const real {name}[{rows}][{columns}][POINTS] = {self.numbers(np.moveaxis(table, 0, -1))};"

    def product(
        self, targets: str | Sequence[str], assignment: str, name: str, table: np.ndarray, vector: str | Sequence[str]
    ) -> str:
        """Multiply a table by a vector, with a statement for each entry that is not 0.

        Args:
            targets: The C expression for each entry of the result, or one with `{}` for the index.
            assignment: "=", "+=" or "-=".
            name: The table's C name.
            table: Its values. With several points, the `steady_point *at` must be in scope.
            vector: Its entries, as for `targets`. An empty one stands for 1.

        Returns:
            Indented lines, each with its end.
        """
        lines = []
        for row, used in enumerate(self._used(table)):
            target = _entry(targets, row)
            operator = assignment
            for column in np.flatnonzero(used).tolist():
                entry = f"{name}[{row}][{column}]"
                if len(table) > 1:
                    entry = f"interpolated(at, {entry})" if np.ptp(table[:, row, column]) else f"{entry}[0]"
                lines.append(f"{target} {operator} {' * '.join(filter(None, [entry, _entry(vector, column)]))};")
                operator = "+=" if operator == "=" else operator
            if operator == "=":
                lines.append(f"{target} = {self.number(0)};")
        return "".join(f"{INDENT}{line}\n" for line in lines)

    def _used(self, table: np.ndarray) -> np.ndarray:
        """Which entries are not 0 at some point."""
        return np.asarray(table.astype(np.float32 if self.suffix else np.float64).any(axis=0))


def _entry(entries: str | Sequence[str], index: int) -> str:
    return entries.format(index) if isinstance(entries, str) else entries[index]
