"""Messages that point into the user's own source: the file, the line and the edit."""

import inspect
import re
import sysconfig
import traceback
from pathlib import Path

from gym_lyapunov.errors import InputError
from gym_lyapunov.symbolic.scalars import BranchError, ConversionError

_LIBRARIES = (Path(__file__).parents[2], *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")))

# For each kind of failure: what to look for in the failing line, and the edit. The first match counts.
_BRANCH_EDITS = {
    r"\bwhile\b": "Use a loop with a fixed count",
    r"\b(if|elif)\b.*\b(and|or)\b": "Use np.where((a > 0) & (b > 0), yes, no), with & for `and` and | for `or`",
    r"\b(if|elif)\b": "Use np.where(condition, yes, no) in place of `if`",
    r"\b(and|or|not)\b": "Write (a > 0) & (b > 0), with & for `and`, | for `or` and ~ for `not`",
    r"(?<![\w.])(max|min)\(": "Use np.maximum and np.minimum in place of max and min",
    r"[<>]=?[^,()<>]+[<>]": "Write (low < a) & (a < high) in place of low < a < high",
    r"": "Use np.where, np.minimum, np.maximum or np.clip, on x, u or single values",
}
_CONVERSION_EDITS = {
    r"\[\s*int\(": "Choose with np.where or np.interp in place of an index, or make the whole number a parameter",
    r"\b(int|round)\(": "Use np.floor in place of int() and round(), or make the whole number a parameter",
    r"\bmath\b": "Use np.sin in place of math.sin, and so for the other functions of math",
    r"\bfloat\(|dtype|astype": "Leave the conversion out",
    r"^[\w.]+\[.*\]\s*[-+*/]?=": "Make the array with np.zeros_like(x) in place of np.zeros, or return np.array([...])",
    r"": "Import sin, exp and the like from numpy in place of math, and use np.interp for tables",
}
_OTHER_EDITS = {
    r"'(solve1?|inv)'": "Build the matrix with gym_lyapunov.symbolic.array in place of np.array",
    r"__round__": "Use np.floor(a + 0.5) in place of round(a)",
    r"IndexError|unpack": "Check it against the numbers of states and inputs",
    r"inhomogeneous": "Every entry must be one number: write u[0] for an input",
    r"not callable": "The input is held over each sample, so write u in place of u(t)",
    r"NameError|KeyError": "Define that name, or give it under params",
    r"ufunc|cast|[Oo]bject arrays": "Use NumPy's arithmetic and elementary functions, or np.interp for tables",
    r"": "Mend that line, or write it with NumPy's arithmetic and elementary functions",
}


def definition(function: object) -> str:
    """Describe where the user's code is defined.

    Args:
        function: A function, a `functools.partial`, a class or a callable object. For the last two, `__call__` counts.

    Returns:
        Text such as "plant.py, line 4", or "the dynamics" if it has no Python source.
    """
    if not inspect.isroutine(function):
        kind = function if inspect.isclass(function) else type(function)
        function = getattr(function, "func", kind.__call__)  # a functools.partial has `func`
    code = getattr(inspect.unwrap(function), "__code__", None)
    return "the dynamics" if code is None else f"{code.co_filename}, line {code.co_firstlineno}"


def failing_frame(error: BaseException) -> traceback.FrameSummary | None:
    """Find the user's last line before an error.

    Args:
        error: An exception with its traceback.

    Returns:
        The innermost frame outside the libraries. If the plant itself is installed among them, it is the outermost
        frame outside this package. None if there is neither.
    """
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<frozen")]
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))]
    foreign = [frame for frame in frames if not Path(frame.filename).is_relative_to(_LIBRARIES[0])]
    return own[-1] if own else next(iter(foreign), None)


def explained(error: Exception) -> InputError:
    """Turn an error from the user's function into one that gives the place and the remedy.

    Args:
        error: What the function raised when it was traced or called.

    Returns:
        The new error, not yet raised.
    """
    frame = failing_frame(error)
    line = (frame.line or "") if frame else ""
    cause = error.__cause__ if isinstance(error.__cause__, InputError) else error  # NumPy rewords ours
    if isinstance(cause, BranchError):
        problem = str(cause)
        edit = _edit(_BRANCH_EDITS, line)
    elif isinstance(cause, ConversionError):
        problem = str(cause)
        edit = _edit(_CONVERSION_EDITS, line)
    elif isinstance(cause, InputError):
        problem, _, edit = str(cause).rstrip(".").partition(". ")
    elif _raised_in_casadi(error):
        problem = "the function is written with CasADi, which is not given CasADi's own symbols here"
        edit = "Write it with NumPy, as np.sin for ca.sin and np.array([...]) for ca.vertcat"
    else:
        problem = f"the call failed with {type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"
        edit = _edit(_OTHER_EDITS, problem)
    place = "" if frame is None else f", at {frame.filename}, line {frame.lineno}"
    quoted = f" (`{line}`)" if line else ""
    return InputError(f"{problem}{place}{quoted}. {edit}.")


def _raised_in_casadi(error: Exception) -> bool:
    """Whether the error came from the user's own call of CasADi, and not from one that tracing made."""
    packages = [
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return "casadi" in packages and packages[packages.index("casadi") - 1] != __name__.partition(".")[0]


def _edit(edits: dict[str, str], text: str) -> str:
    return next(edit for pattern, edit in edits.items() if re.search(pattern, text.partition("#")[0]))
