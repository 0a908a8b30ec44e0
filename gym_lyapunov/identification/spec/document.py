"""A spec file that is being written, with its comments."""

import io
import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from gym_lyapunov.files import JsonObject, parsed_yaml

_WIDTH = 4096  # so that no entry is folded
_INDENT = 2
_LARGEST_WHOLE = 1e9  # a larger number reads better with an exponent


def rounded(value: float, digits: int = 3, size: float | None = None) -> float:
    """Round a number for people to read.

    Args:
        value: The number.
        digits: The significant digits to keep.
        size: That of which they are counted, by default the number's own.

    Returns:
        The rounded number.
    """
    size = abs(value if size is None else size)
    return round(float(value), digits - 1 - math.floor(math.log10(size))) + 0.0 if size else float(value)


class Document:
    """YAML that keeps its order and its comments.

    Args:
        folder: The one to which its paths are relative.
        text: A user's spec to start from, which has been read without an error.

    Attributes:
        folder: As given.
    """

    def __init__(self, folder: Path, text: bytes = b"") -> None:
        self.folder = folder
        self._yaml = YAML(pure=True)
        self._yaml.width = _WIDTH
        self._root = self._yaml.load(text) or CommentedMap()

    def get(self, *path: str) -> object:
        """Look up an entry by its keys. One that is missing is None."""
        entry = self._root
        for key in path:
            entry = entry.get(key) if isinstance(entry, Mapping) else None
        return entry

    def keys(self, *path: str) -> list[str]:
        """List the keys of an entry. One that is no mapping has none."""
        entry = self.get(*path)
        return list(entry) if isinstance(entry, Mapping) else []

    def put(self, *path: str, value: object, comment: str = "") -> None:
        """Set an entry, and make the mappings above it.

        Args:
            path: Its keys.
            value: Plain data. A mapping or a list is written on one line.
            comment: For the line above it, if it is new. It must not hold a user's text.
        """
        parent = self._root
        for key in path[:-1]:
            if not parent.get(key):
                parent[key] = CommentedMap()
            parent = parent[key]
        is_new = path[-1] not in parent
        parent[path[-1]] = _on_one_line(value)
        if comment and is_new:
            self.comment(*path, text=comment)

    def comment(self, *path: str, text: str) -> None:
        """Write a comment above an entry, unless that is within a mapping on one line."""
        parents = [self.get(*path[:depth]) for depth in range(len(path))]
        blocks = [each for each in parents if isinstance(each, CommentedMap) and not each.fa.flow_style()]
        if len(blocks) == len(parents):
            begins_a_section = len(path) == 1 and path[0] != next(iter(self._root))
            before = f"\n{text}" if begins_a_section else text
            blocks[-1].yaml_set_comment_before_after_key(path[-1], before, _INDENT * (len(path) - 1))

    def move_to(self, folder: Path) -> None:
        """Make the paths of the Python files, tables and controllers that it names relative to another folder."""

        def moved(path: str) -> str:
            return Path(os.path.relpath((self.folder / path.replace("\\", "/")).resolve(), folder.resolve())).as_posix()

        def visit(entry: object) -> None:
            if not isinstance(entry, dict | list):
                return
            for key, value in list(entry.items() if isinstance(entry, dict) else enumerate(entry)):
                source, colon, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
                if source.strip().endswith(".py") and key != "note":
                    entry[key] = moved(source.strip()) + colon + name
                elif key == "file" and isinstance(value, str):
                    entry[key] = moved(value)
                elif id(value) not in seen:  # an alias is the same object
                    seen.add(id(value))
                    visit(value)

        seen: set[int] = set()
        visit(self._root)
        self.folder = folder

    @property
    def text(self) -> str:
        """The file's content."""
        stream = io.StringIO()
        self._yaml.dump(self._root, stream)
        return stream.getvalue()

    @property
    def data(self) -> JsonObject:
        """What reading that file gives."""
        return parsed_yaml(self.text.encode())


def _on_one_line(value: object) -> object:
    """A matrix has a line for each row, and a whole number no decimals."""
    if isinstance(value, np.ndarray):
        return CommentedSeq(map(_on_one_line, value)) if value.ndim == 2 else _on_one_line(value.tolist())
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < _LARGEST_WHOLE else float(value)
    collection: CommentedMap | CommentedSeq
    if isinstance(value, Mapping):
        collection = CommentedMap({key: _on_one_line(each) for key, each in value.items()})
    elif isinstance(value, list | tuple):
        collection = CommentedSeq(map(_on_one_line, value))
    else:
        return value
    collection.fa.set_flow_style()
    return collection
