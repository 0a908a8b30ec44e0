"""Named parts of a flat vector. Traced functions and kernels take flat vectors; people read records."""

from typing import Generic, TypeVar

import numpy as np

from gym_lyapunov.symbolic.scalars import Vector

Parts = TypeVar("Parts", bound=tuple[Vector, ...])


class Layout(Generic[Parts]):
    """The positions of a NamedTuple's vectors when they are laid end to end.

    Args:
        record: The NamedTuple class.
        **sizes: The size of each of its fields, in the fields' order.

    Attributes:
        size: The length of the flat vector.
    """

    def __init__(self, record: type[Parts], **sizes: int) -> None:
        assert tuple(sizes) == record._fields  # type: ignore[attr-defined]
        self._record = record
        self._slices = {}
        self.size = 0
        for name, size in sizes.items():
            self._slices[name] = slice(self.size, self.size + size)
            self.size += size

    def split(self, flat: Vector) -> Parts:
        """Split a flat vector into its parts.

        Args:
            flat: Of shape (..., size).

        Returns:
            A record of views, so writing to a part changes `flat`.
        """
        return self._record(*(flat[..., place] for place in self._slices.values()))

    def join(self, parts: Parts) -> Vector:
        """Lay the parts end to end.

        Args:
            parts: A record of vectors, or of batches of them.

        Returns:
            A new array, of shape (..., size).
        """
        return np.concatenate(parts, axis=-1)

    def places(self, *names: str) -> np.ndarray:
        """Find where some parts lie in the flat vector.

        Args:
            *names: The names of the fields.

        Returns:
            The indices of their entries, in the order of `names`.
        """
        return np.concatenate([np.arange(self.size)[self._slices[name]] for name in names])
