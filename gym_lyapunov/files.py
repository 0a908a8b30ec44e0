"""Reading and writing users' files: whole or not at all, and within stated limits."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from gym_lyapunov.errors import InputError, located

PathLike = str | os.PathLike[str]

MAX_YAML_BYTES = 100_000
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 20_000
MAX_JSON_BYTES = 100_000_000


@contextmanager
def atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as file:
        file.write(text.encode())


def write_json(path: PathLike, data: Any) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def digest(data: Any) -> str:
    """SHA-256 of plain data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def new_folder(path: PathLike) -> Path:
    """Create a folder for results. One that already holds something is refused."""
    folder = Path(path)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is never overwritten. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be created: {error.strerror}. Choose another folder.") from None
    return folder


def _read(path: PathLike, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Check the path.") from None
    if len(content) > limit:
        raise InputError(f"the file is larger than the limit of {limit:,} bytes")
    return content


def read_json(path: PathLike, what: str, newest: int) -> dict[str, Any]:
    """A stored JSON object without its `format` number, which may be at most `newest`."""
    with located(path):
        content = _read(path, MAX_JSON_BYTES)
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not a {what} file, because it is not valid JSON: {error}") from None
        if not isinstance(data, dict) or type(data.get("format")) is not int:
            raise InputError(f"not a {what} file, because it has no format number")
        if (version := data.pop("format")) > newest:
            raise InputError(f"format {version} is newer than this release reads. Upgrade gym-lyapunov.")
        return data


def read_yaml(path: PathLike) -> dict[str, Any]:
    """A YAML 1.2 mapping as plain data. Duplicate keys are refused, and no tag can run code."""
    with located(path):
        content = _read(path, MAX_YAML_BYTES)
        try:
            _check_expansion(content)
            data = YAML(typ="safe", pure=True).load(content)
        except InputError:
            raise
        except (YAMLError, ValueError, TypeError) as error:
            raise InputError(_yaml_problem(error)) from None
        if not isinstance(data, dict):
            raise InputError("the file must hold `key: value` lines")
        return data


def _yaml_problem(error: Exception) -> str:
    mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
    if mark is None or problem is None:
        return f"not valid YAML: {str(error).splitlines()[0]}. Save it as UTF-8 text."
    if "duplicate key" in problem:
        return f"line {mark.line + 1}: {problem.split(' with value')[0]}. Keep one of them."
    return f"line {mark.line + 1}: {problem}. Check the brackets, quotes and indentation (spaces, not tabs) there."


def _check_expansion(content: bytes) -> None:
    """Measure nesting and size with aliases expanded, from the event stream, before anything is built."""
    anchors: dict[str, tuple[int, int]] = {}  # name: (values, levels)
    opened: list[list[Any]] = []  # [anchor, values before it, deepest level inside it]
    values = 0
    for event in YAML(typ="safe", pure=True).parse(content):
        depth = len(opened)
        if isinstance(event, CollectionStartEvent):
            depth += 1
            opened.append([event.anchor, values, depth])
            anchors.pop(event.anchor, None)
            values += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, before, depth = opened.pop()
            anchors[anchor] = (values - before, depth - len(opened))
        elif isinstance(event, AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"line {event.start_mark.line + 1}: *{event.anchor} names no finished anchor")
            values += anchors[event.anchor][0]
            depth += anchors[event.anchor][1]
        elif isinstance(event, ScalarEvent):
            anchors[event.anchor] = (1, 0)
            values += 1
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_YAML_DEPTH} levels")
        if values > MAX_YAML_VALUES:
            raise InputError(f"more than the limit of {MAX_YAML_VALUES:,} values, with aliases expanded")
