"""C99 source that needs only libm and allocates nothing."""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.controllers import LQG, LQR, PID, Controller, Network
from gym_lyapunov.controllers.base import FADE
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.errors import InputError
from gym_lyapunov.export.precision import require_precision
from gym_lyapunov.export.stages import stages
from gym_lyapunov.files import MARK, UNSEALED, PathLike, require_unedited, sealed, write_text
from gym_lyapunov.symbolic import HUGE, Op, Tape, trace
from gym_lyapunov.symbolic.angles import TURN
from gym_lyapunov.symbolic.tape import TapeLoop
from gym_lyapunov.tasks import Task

if TYPE_CHECKING:
    from jinja2 import Environment

_LINE_WIDTH = 116  # of a table of numbers
_NAME_DIGITS = 8  # of a digest, in the name of a function
# Any other operation is the function of libm that has its name.
_EXPRESSIONS = {
    Op.CONST: "{c}",
    Op.ADD: "{a} + {b}",
    Op.SUB: "{a} - {b}",
    Op.MUL: "{a} * {b}",
    Op.DIV: "{a} / {b}",
    Op.SHIFT: "{a} + {c}",
    Op.SCALE: "{a} * {c}",
    Op.ADD_SCALED: "{a} * {c} + {b}",
    Op.SQ: "{a} * {a}",
    Op.FMIN: "fmin{f}({a}, {b})",
    Op.FMAX: "fmax{f}({a}, {b})",
    Op.FMOD: "fmod{f}({a}, {b})",
    Op.POW: "pow{f}({a}, {b})",
    Op.ATAN2: "atan2{f}({a}, {b})",
    Op.HYPOT: "hypot{f}({a}, {b})",
    Op.COPYSIGN: "copysign{f}({a}, {b})",
    Op.LT: "{a} < {b}",
    Op.LE: "{a} <= {b}",
    Op.EQ: "{a} == {b}",
    Op.NE: "{a} != {b}",
    Op.NOT: "{a} == 0",
    Op.AND: "{a} != 0 && {b} != 0",
    Op.OR: "{a} != 0 || {b} != 0",
    Op.IF_ELSE_ZERO: "{a} != 0 ? {b} : 0",
    Op.INV: "1 / {a}",
    Op.SIGN: "({a} > 0) - ({a} < 0)",
}


class _Writer:
    """Writes C numbers and statements in one precision. The templates call it `write`."""

    def __init__(self, single: bool) -> None:
        self.suffix = "f" if single else ""
        self._bodies: set[str] = set()  # the names of those that are written

    def number(self, value: float) -> str:
        """Write a number.

        Args:
            value: The number, which may be infinite.

        Returns:
            A C literal. What overflows the precision is `INFINITY`.
        """
        with np.errstate(over="ignore"):
            rounded = np.float32(value) if self.suffix else float(value)
        if math.isfinite(rounded):
            return f"{rounded!s}{self.suffix}"
        return "INFINITY" if value > 0 else "-INFINITY"

    def table(self, values: Iterable[float]) -> str:
        """Write the contents of an array's initialiser.

        Args:
            values: Its numbers.

        Returns:
            Indented lines of literals, with commas between them.
        """
        return textwrap.fill(
            ", ".join(map(self.number, values)),
            _LINE_WIDTH,
            initial_indent="    ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )

    def rows(self, matrix: np.ndarray) -> str:
        """Write the contents of a matrix's initialiser, with a line for each row.

        Args:
            matrix: Of shape (..., rows, columns). Leading axes are the points of a gain schedule.

        Returns:
            The rows, with a blank line between points. An empty matrix gives one zero, since C has no empty arrays.
        """
        if not matrix.size:
            return self.table([0.0])
        return ",\n\n".join(",\n".join(map(self.table, each)) for each in matrix.reshape(-1, *matrix.shape[-2:]))

    def bodies(self, tape: Tape) -> str:
        """Write the body of each of a program's loops as a C function, unless that has been done.

        Args:
            tape: The program, which must be written after this.

        Returns:
            The definitions, each followed by a blank line.
        """
        definitions = []
        for body, _ in tape.loops:
            if (name := _body_name(body)) not in self._bodies:
                self._bodies.add(name)
                header = f"/* One iteration of a solver. */\nstatic void {name}(const real *in, real *out)"
                definitions.append(f"{self.bodies(body)}{header}\n{{\n{self.program(body)}\n}}\n\n")
        return "".join(definitions)

    def program(self, tape: Tape) -> str:
        """Write a program as the body of a C function.

        Args:
            tape: The program.

        Returns:
            Indented statements, which read the array `in` and fill the array `out`.
        """

        def register(index: int) -> str:
            return f"in[{index}]" if index < tape.n_in else f"w[{index - tape.n_in}]"

        lines = [f"real w[{tape.n_registers - tape.n_in}];"] if len(tape.code) else []
        if tape.loops:
            n_arguments = max(body.n_in for body, _ in tape.loops)
            n_carried = max(len(body.outputs) for body, _ in tape.loops)
            lines.append(f"real state[{n_arguments}], next[{n_carried}];")
        lines += ["(void)in;", "(void)out;"]
        for (op, result, a, b), c in zip(tape.code.tolist(), tape.constants.tolist(), strict=True):
            if op == Op.ARGUMENT:
                lines.append(f"state[{int(c)}] = {register(a)};")
            elif op == Op.LOOP:
                lines += _loop(tape.loops[int(c)])
            elif op == Op.RESULT:
                lines.append(f"{register(result)} = state[{int(c)}];")
            else:
                expression = _EXPRESSIONS.get(op, Op(op).name.lower() + "{f}({a})")
                value = expression.format(a=register(a), b=register(b), c=self.number(c), f=self.suffix)
                lines.append(f"{register(result)} = {value};")
        lines += [f"out[{i}] = {register(index)};" for i, index in enumerate(tape.outputs.tolist())]
        return textwrap.indent("\n".join(lines), "    ")


def _body_name(body: Tape) -> str:
    return f"iterate_{body.digest()[:_NAME_DIGITS]}"


def _loop(loop: TapeLoop) -> list[str]:
    return [
        f"for (int iteration = 0; iteration < {loop.most} && state[0] > 0; ++iteration) {{",
        f"    {_body_name(loop.body)}(state, next);",
        f"    copy(state, next, {len(loop.body.outputs)});",
        "}",
    ]


def _comment(name: str) -> str:
    """A user's name as ASCII text that cannot end a comment, splice a line or form a trigraph."""
    return re.sub(r"[*/?]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(name))


def _identifiers(prefix: str, names: Sequence[str]) -> dict[str, str]:
    """A C name for each of a user's, which gets its number too if it had to be changed."""
    plain = [re.sub(r"[^A-Za-z0-9]+", "_", name) for name in names]
    pairs = enumerate(zip(names, plain, strict=True))
    return {name: f"{prefix}_{own}" if own == name else f"{prefix}{place}_{own}" for place, (name, own) in pairs}


def _body(controller: Controller, single: bool) -> dict[str, object]:
    """The template of the law, with what that needs. PID and LQR are written out with named gains.

    In single precision, `n_lost` more entries of their memory hold what rounding has lost of the running sums.
    """
    if isinstance(controller, PID) and not controller.has_own_law:
        size = 2 * len(controller.loops)
        return {"body": "pid", "n_memory": size, "n_lost": size * single}
    if isinstance(controller, LQR) and not controller.has_own_law:
        size = controller.n_memory
        gain = None if controller.integral is None else np.linalg.pinv(controller.integral.gain)
        return {"body": "lqr", "n_memory": size, "n_lost": size * single, "inverse_integral_gain": gain}
    if isinstance(controller, LQG) and not controller.has_own_law:
        estimator = controller.estimator
        n_sums = controller.n_memory - estimator.n_past * len(controller.inputs)
        change = estimator.a - np.eye(estimator.size)
        return {"body": "lqg", "n_memory": controller.n_memory, "n_lost": n_sums * single, "model_change": change}
    parts = stages(controller, single)
    widest = max((max(layer.weight.shape) for layer in parts.layers), default=0)
    return {"body": "program", "n_lost": 0, **parts._asdict(), "widest": widest}


def _trained_range(controller: Controller) -> TrainedRange | None:
    return controller.action_map.trained_range if isinstance(controller, Network) else None


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader  # `import gym_lyapunov` need not wait for it

    return Environment(
        loader=PackageLoader(__package__), trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )


def to_c(
    controller: Controller, path: PathLike, single: bool = False, prefix: str = "controller", task: Task | None = None
) -> list[Path]:
    """Write a controller as C99 source that needs only libm and allocates nothing.

    Args:
        controller: The controller to export.
        path: Where to write PATH.c and PATH.h. An ending of ".c" or ".h" is dropped.
        single: Whether to compute in `float` throughout, and not in `double`.
        prefix: The start of every public C name.
        task: If given, its set-points, safe inputs, levels and angles are built in, and `single` is judged by its
            score.

    Returns:
        The paths of the source and the header.

    Raises:
        InputError: If the file name or the prefix does not suit C, if a file exists that is not an unedited export, if
            the law cannot be traced, or if `single` spoils the controller.

    Example:
        >>> from gym_lyapunov import LQR, load_task, to_c
        >>> controller = LQR.design(load_task("cartpole").plant, Q=[100, 1], R=0.001)
        >>> [file.name for file in to_c(controller, "balance", prefix="balance")]
        ['balance.c', 'balance.h']
    """
    stem = Path(re.sub(r"\.[ch]$", "", str(path)))
    if not re.fullmatch(r"\w[\w .+-]*", stem.name):
        raise InputError(f"{path}: the name goes into an #include line, so use only letters, digits, spaces and _.+-")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise InputError(f"the prefix {prefix!r} is not a C name. Use ASCII letters, digits and underscores.")
    files = [stem.with_name(f"{stem.name}.{ending}") for ending in "ch"]
    for file in files:
        require_unedited(file)
    controller.require_traceable()
    if task is not None:
        controller = task.adapted(controller)
    if single:
        require_precision(controller, throughout=True, task=task)
    values = {
        **_body(controller, single),
        "single": single,
        "range": _trained_range(controller),
        "unwrap": trace(controller.unwrapped, len(controller.rest_reading)).tape if controller.wrap else None,
        "wrapped_targets": [place for place, name in enumerate(controller.targets) if name in (controller.wrap or ())],
        "turn": TURN,
        "fade": FADE,
        "huge": HUGE,
        "y": _identifiers("Y", controller.measured),
        "u": _identifiers("U", controller.inputs),
        "mark": f"{MARK} ({UNSEALED})",
        "controller": controller,
        "header": files[1].name,
        "prefix": prefix,
        "real": "float" if single else "double",
        "write": _Writer(single),
        "comment": _comment,
    }
    for file in files:
        text = _templates().get_template(f"controller{file.suffix}.jinja").render(values)
        write_text(file, sealed(text.encode()).decode())
    return files
