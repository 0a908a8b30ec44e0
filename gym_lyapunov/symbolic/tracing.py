"""Trace a NumPy function once, then evaluate it on single points, batches or further symbols."""

import math
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np

from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.native.writer import VectorType
from gym_lyapunov.symbolic.rewriting import with_flat_roots
from gym_lyapunov.symbolic.scalars import Vector, from_sx, is_symbolic, to_sx
from gym_lyapunov.symbolic.tape import Tape

if TYPE_CHECKING:
    from gym_lyapunov.symbolic.native.batch import Compiled
    from gym_lyapunov.symbolic.native.engine import Kernel

_MOST_ROWS = 64  # in one call of CasADi. Setting up a call is slow, so there are only a few sizes, all powers of two
_QUICK_TO_OPTIMISE = 5000  # instructions


class Traced:
    """A function from one flat vector to another, held as a CasADi `Function`.

    Its arguments are concatenated. If the original returned a mapping, `layout` gives each entry's index or slice.
    """

    def __init__(self, function: ca.Function, layout: Mapping[str, int | slice]) -> None:
        self.function = function
        self.layout = dict(layout)
        self.n_in: int = function.nnz_in(0)
        self.n_out: int = function.nnz_out(0)
        self._jacobians: dict[int, Traced] = {}
        self._square_jacobians: dict[tuple[int, ...], Traced] = {}
        self._compiled: dict[tuple[Roles, int], Compiled] = {}
        self._local = threading.local()

    @classmethod
    def of(cls, arguments: ca.SX, result: ca.SX) -> "Traced":
        """The function from a column of CasADi symbols to a column of expressions in them."""
        return cls(ca.Function("traced", [arguments], [ca.densify(result)], {"cse": True}), {})

    def __reduce__(self) -> tuple[object, ...]:
        return Traced, (self.function, self.layout)

    def __call__(self, *arguments: Vector) -> np.ndarray:
        """The flat result for arguments of shape (n,) or (batch, n)."""
        joined = np.concatenate(arguments, axis=-1)
        if joined.shape[-1] != self.n_in:
            raise ValueError(f"expected {self.n_in} values in all, got {joined.shape[-1]}")
        if joined.dtype == object and is_symbolic(joined):
            return from_sx(self.function(to_sx(joined)))
        if not self.n_out:
            return np.zeros((*joined.shape[:-1], 0))
        if joined.ndim == 1:
            source, result, evaluate, _ = self._buffers(1)
            source[0] = joined
            evaluate()
            return np.array(result[0])
        rows = joined.reshape(math.prod(joined.shape[:-1]), self.n_in)
        results = np.empty((len(rows), self.n_out))
        source, result, evaluate, _ = self._buffers(min(1 << (len(rows) - 1).bit_length(), _MOST_ROWS))
        for first in range(0, len(rows), len(source)):
            count = min(len(source), len(rows) - first)
            source[:count] = rows[first : first + count]
            evaluate()
            results[first : first + count] = result[:count]
        return results.reshape(*joined.shape[:-1], self.n_out)

    def _buffers(self, rows: int) -> tuple[np.ndarray, np.ndarray, Callable[[], None], object]:
        """Calling through a buffer costs under a microsecond, where a plain CasADi call costs about forty."""
        cache = vars(self._local).setdefault("buffers", {})
        if rows not in cache:
            source = np.zeros((rows, self.n_in))
            result = np.zeros((rows, self.n_out))
            buffer, evaluate = (self.function.map(rows) if rows > 1 else self.function).buffer()
            if self.n_in:
                buffer.set_arg(0, source.data)
            buffer.set_res(0, result.data)
            cache[rows] = source, result, evaluate, buffer
        return cache[rows]

    def named(self, *arguments: Vector) -> dict[str, Vector]:
        """The result, split into the entries of the mapping that was traced."""
        flat = self(*arguments)
        return {name: flat[..., place] for name, place in self.layout.items()}

    def jacobian(self, *arguments: Vector, columns: int | None = None) -> np.ndarray:
        """The exact Jacobian, of shape (..., n_out, columns), by the first `columns` inputs or by all."""
        columns = self.n_in if columns is None else columns
        if columns not in self._jacobians:
            point = ca.SX.sym("point", self.n_in)
            rows = ca.densify(ca.vec(ca.jacobian(self.differentiable(point), point[:columns]).T))
            self._jacobians[columns] = Traced(ca.Function("jacobian", [point], [rows]), {})
        flat = self._jacobians[columns](*arguments)
        return flat.reshape(*flat.shape[:-1], self.n_out, columns)

    def jacobian_among(self, places: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The square Jacobian of these outputs by the same inputs, for a function whose outputs are fed back."""
        key = tuple(places.tolist())
        if key not in self._square_jacobians:
            point = ca.SX.sym("point", self.n_in)
            among = with_flat_roots(ca.Function("among", [point], [self.function(point)[list(key)]]))
            slopes = ca.jacobian(among(point), point[list(key)])
            self._square_jacobians[key] = Traced.of(point, ca.vec(slopes.T))
        return self._square_jacobians[key](points).reshape(*points.shape[:-1], len(key), len(key))

    @cached_property
    def differentiable(self) -> ca.Function:
        """The same function, in the form to take derivatives of."""
        return with_flat_roots(self.function)

    def compiled(self, roles: Roles, bits: int = 64) -> "Compiled":
        """The same function as machine code, for batches of points."""
        from gym_lyapunov.symbolic.native.batch import Compiled  # LLVM is slow to load

        if (roles, bits) not in self._compiled:
            self._compiled[roles, bits] = Compiled(self.tape, roles, bits)
        return self._compiled[roles, bits]

    @cached_property
    def scalar_kernel(self) -> "Kernel":
        """The same function as machine code, for one point at a time. Its results are CasADi's, bit for bit."""
        from gym_lyapunov.symbolic.native.engine import Kernel

        return Kernel(self.tape, Roles(carried=0), VectorType(1, 64), optimise=len(self.tape.code) < _QUICK_TO_OPTIMISE)

    @cached_property
    def tape(self) -> Tape:
        """The same function as plain arrays."""
        return Tape.of(self.function)


def trace(function: Callable[..., Any], *sizes: int) -> Traced:
    """Trace `function`, whose arguments are vectors of these sizes. It returns numbers, or a mapping of them."""
    point = ca.SX.sym("point", sum(sizes))
    symbols = from_sx(point)
    ends = np.cumsum(sizes)
    with np.errstate(all="ignore"):
        result = function(*(symbols[end - size : end].copy() for size, end in zip(sizes, ends, strict=True)))
    entries = result if isinstance(result, Mapping) else {"value": result}
    layout: dict[str, int | slice] = {}
    columns = []
    start = 0
    for name, value in entries.items():
        parts = value if isinstance(value, tuple | list) else [value]
        column = ca.vertcat(ca.SX(0, 1), *map(to_sx, parts))
        single = parts is not value and np.ndim(value) == 0
        layout[name] = start if single else slice(start, start + column.numel())
        columns.append(column)
        start += column.numel()
    return Traced(Traced.of(point, ca.vertcat(*columns)).function, layout)
