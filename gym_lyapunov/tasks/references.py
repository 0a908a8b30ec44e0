"""The Python objects that a spec names, such as plant.py:dynamics."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.plants.adapters.source import failing_frame


def find(reference: str, folder: Path, any_object: bool = False) -> Callable[..., object]:
    """Load the Python object that a spec refers to. This runs the file or imports the module.

    Args:
        reference: `file.py:name`, `file.py:object.method` or `package.module:name`.
        folder: The folder to which a file's path is relative.
        any_object: Whether the name may be that of something other than a function.

    Returns:
        The function or object.

    Raises:
        InputError: If the file is missing or fails to load, or has no such name.
    """
    source, _, name = (part.strip() for part in reference.rpartition(":"))
    if not source:
        raise InputError(f"write file.py:function, not {reference!r}")
    file = folder / source.replace("\\", "/")
    if source.endswith(".py") and not file.is_file():
        raise InputError(f"{file} does not exist. The path is relative to the spec.")
    try:
        namespace = _run(file.resolve()) if source.endswith(".py") else vars(importlib.import_module(source))
    except Exception as error:
        frame = failing_frame(error)
        place = f" at {frame.filename}, line {frame.lineno}" if frame else ""
        raise InputError(f"{source} failed to load with {type(error).__name__}: {error}{place}") from error
    owner, _, method = name.partition(".")
    candidates = [key for key, value in namespace.items() if any_object or method or callable(value)]
    require_known("name" if any_object else "function", [owner], candidates)
    if method:
        require_known("method", [method], dir(namespace[owner]))
    function: Callable[..., object] = getattr(namespace[owner], method) if method else namespace[owner]
    return function


def _run(file: Path) -> dict[str, Any]:
    """Run a plant file afresh, with any modules that it imports from beside it, so that edits always count."""
    before = set(sys.modules)
    writing = sys.dont_write_bytecode
    sys.path.insert(0, str(file.parent))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        return runpy.run_path(str(file))
    finally:
        sys.path.remove(str(file.parent))
        sys.dont_write_bytecode = writing
        for name in set(sys.modules) - before:
            top = file.parent / name.partition(".")[0]
            origin = Path(getattr(sys.modules[name], "__file__", None) or "/")
            if origin == top.with_suffix(".py") or origin.is_relative_to(top):
                del sys.modules[name]
