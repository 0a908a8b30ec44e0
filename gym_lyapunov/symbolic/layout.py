"""Named parts of a flat vector. Traced functions and kernels take flat vectors; people read records."""

from typing import Generic, TypeVar

import numpy as np

from gym_lyapunov.symbolic.scalars import Vector

Parts = TypeVar("Parts", bound=tuple[Vector, ...])


class Layout(Generic[Parts]):
    """Lays out a NamedTuple of vectors end to end. The keywords give each field's size, in the fields' order."""

    def __init__(self, record: type[Parts], **sizes: int) -> None:
        assert tuple(sizes) == record._fields  # type: ignore[attr-defined]
        self._record = record
        self._slices = {}
        self.size = 0
        for name, size in sizes.items():
            self._slices[name] = slice(self.size, self.size + size)
            self.size += size

    def split(self, flat: Vector) -> Parts:
        """Views of the parts of a vector, or of each row of several."""
        return self._record(*(flat[..., place] for place in self._slices.values()))

    def join(self, parts: Parts) -> Vector:
        return np.concatenate(parts, axis=-1)

    def places(self, *names: str) -> np.ndarray:
        """The indices of these parts' entries."""
        return np.concatenate([np.arange(self.size)[self._slices[name]] for name in names])
