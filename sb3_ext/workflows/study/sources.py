"""The user's own code behind an arm, so that editing an env or a wrapper makes its runs stale."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import gym_lyapunov

_LIBRARIES = [
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    Path(gym_lyapunov.__file__).resolve().parent,
    Path(__file__).resolve().parents[2],  # sb3_ext
]
_DEPENDENCIES = {"gymnasium", "stable_baselines3", "gym_lyapunov", "sb3_ext", "builtins", "typing", "abc"}


def source_digests(objects: Iterable[object]) -> dict[str, str]:
    """Hash the modules that define some objects, and the user's other modules that those import.

    Args:
        objects: Classes, functions or modules. Those of Gymnasium, SB3 and this project are left out.

    Returns:
        The SHA-256 of each module's source, by the module's name.
    """
    digests: dict[str, str] = {}
    waiting = [module for module in map(inspect.getmodule, objects) if module and _package(module) not in _DEPENDENCIES]
    while waiting:
        module = waiting.pop()
        if module.__name__ in digests or (file := _file(module)) is None:
            continue
        digests[module.__name__] = hashlib.sha256(file.read_bytes()).hexdigest()
        waiting += [other for other in _imported_by(module) if _is_the_users(other)]
    return digests


def _imported_by(module: ModuleType) -> list[ModuleType]:
    """The modules in its import statements. A constant from `from data import GAIN` does not say where it is from."""
    names: list[str] = []
    file = _file(module)
    for node in ast.walk(ast.parse(file.read_bytes())) if file else ():
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            names += [source, *(f"{source}.{alias.name}" for alias in node.names)]
    return [sys.modules[name] for name in names if name in sys.modules]


def _package(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _file(module: ModuleType) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file.resolve() if file.suffix == ".py" and file.is_file() else None


def _is_the_users(module: ModuleType) -> bool:
    file = _file(module)
    return file is not None and not any(map(file.is_relative_to, _LIBRARIES))
