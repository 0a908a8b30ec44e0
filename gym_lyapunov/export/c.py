"""C99 source that needs only libm and allocates nothing."""

import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.controllers.base import FADE
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.errors import InputError
from gym_lyapunov.export.c_laws import law_values
from gym_lyapunov.export.c_numbers import NumberWriter
from gym_lyapunov.export.c_program import ProgramWriter, entries
from gym_lyapunov.export.precision import require_precision
from gym_lyapunov.files import MARK, UNSEALED, PathLike, require_unedited, sealed, write_text
from gym_lyapunov.symbolic import HUGE, trace
from gym_lyapunov.symbolic.angles import TURN
from gym_lyapunov.tasks import Task

if TYPE_CHECKING:
    from jinja2 import Environment


def _comment(name: str) -> str:
    """A user's name as ASCII text that cannot end a comment, splice a line or form a trigraph."""
    return re.sub(r"[*/?]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(name))


def _identifiers(prefix: str, names: Sequence[str]) -> dict[str, str]:
    """A C name for each of a user's, which gets its number too if it had to be changed."""
    plain = [re.sub(r"[^A-Za-z0-9]+", "_", name) for name in names]
    pairs = enumerate(zip(names, plain, strict=True))
    return {name: f"{prefix}_{own}" if own == name else f"{prefix}{place}_{own}" for place, (name, own) in pairs}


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
    write_c(controller, files, single, prefix)
    return files


def write_c(controller: Controller, files: Sequence[Path], single: bool, prefix: str) -> None:
    """Write the source and the header, as `to_c` does, but without its checks."""
    y = _identifiers("Y", controller.measured)
    write = NumberWriter(single)
    values = {
        **law_values(controller, single, y),
        "single": single,
        "trained": _trained_range(controller),
        "unwrap": trace(controller.unwrapped, controller.n_read).tape if controller.wrap else None,
        "wrapped_targets": [place for place, name in enumerate(controller.targets) if name in (controller.wrap or ())],
        "turn": TURN,
        "fade": FADE,
        "huge": HUGE,
        "y": y,
        "u": _identifiers("U", controller.inputs),
        "mark": f"{MARK} ({UNSEALED})",
        "controller": controller,
        "header": files[1].name,
        "prefix": prefix,
        "real": "float" if single else "double",
        "write": write,
        "program": ProgramWriter(write),
        "entries": entries,
        "comment": _comment,
    }
    for file in files:
        text = _templates().get_template(f"controller{file.suffix}.jinja").render(values)
        write_text(file, sealed(text.encode()).decode())
