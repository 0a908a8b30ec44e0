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
_WORTH_COMPILING = 10_000  # rows, which take CasADi's interpreter about as long as compiling takes
_QUICK_TO_OPTIMISE = 5000  # instructions: a scalar kernel with fewer is compiled with optimisation


class Traced:
    """A function from one flat vector to another, held as a CasADi `Function`.

    Args:
        function: A CasADi function with one input and one output.
        layout: If the original function returned a mapping, the index or slice of each entry in the result.

    Attributes:
        n_in: The total size of the arguments, which are concatenated.
        n_out: The size of the result.
    """

    def __init__(self, function: ca.Function, layout: Mapping[str, int | slice]) -> None:
        self.function = function
        self.layout = dict(layout)
        self.n_in: int = function.nnz_in(0)
        self.n_out: int = function.nnz_out(0)
        self._jacobians: dict[int, Traced] = {}
        self._square_jacobians: dict[tuple[int, ...], Traced] = {}
        self._compiled: dict[tuple[Roles, int], Compiled] = {}
        self._scalar_kernels: dict[Roles, Kernel] = {}
        self._local = threading.local()
        self._n_rows = 0  # that have been evaluated in batches

    @classmethod
    def of(cls, arguments: ca.SX, result: ca.SX) -> "Traced":
        """Make a function from CasADi expressions, with common subexpressions merged.

        Args:
            arguments: A column of symbols.
            result: A column of expressions in those symbols.

        Returns:
            The function, with no named entries.
        """
        return cls(ca.Function("traced", [arguments], [ca.densify(result)], {"cse": True}), {})

    def __reduce__(self) -> tuple[object, ...]:
        return Traced, (self.function, self.layout)

    def __call__(self, *arguments: Vector) -> np.ndarray:
        """Evaluate the function on numbers, or on symbols inside another trace.

        Args:
            *arguments: Vectors, or batches of shape (..., size), whose sizes add up to `n_in`.

        Returns:
            The flat result, of shape (..., n_out).
        """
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
        self._n_rows += len(rows)
        results = self._as_machine_code(rows) if self._n_rows > _WORTH_COMPILING else self._interpreted(rows)
        return results.reshape(*joined.shape[:-1], self.n_out)

    def _as_machine_code(self, rows: np.ndarray) -> np.ndarray:
        """It gives the interpreter's results bit for bit, but for the sign of a zero from `fmin` or `fmax`."""
        kernel = self.scalar_kernel(Roles(carried=0))
        results = np.empty((len(rows), 1, self.n_out, 1))
        kernel.run(np.ascontiguousarray(rows, dtype=np.float64)[..., None], np.empty((len(rows), 1, 0, 1)), results)
        return results

    def _interpreted(self, rows: np.ndarray) -> np.ndarray:
        results = np.empty((len(rows), self.n_out))
        next_power_of_two = 1 << (len(rows) - 1).bit_length()
        source, result, evaluate, _ = self._buffers(min(next_power_of_two, _MOST_ROWS))
        for first in range(0, len(rows), len(source)):
            count = min(len(source), len(rows) - first)
            source[:count] = rows[first : first + count]
            evaluate()
            results[first : first + count] = result[:count]
        return results

    def _buffers(self, rows: int) -> tuple[np.ndarray, np.ndarray, Callable[[], None], object]:
        """This thread's input and output arrays, the call that evaluates them, and the buffer behind that call.

        Calling through a buffer costs under a microsecond, where a plain CasADi call costs about forty.
        """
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
        """Evaluate the function, and split its result into the entries of the mapping that was traced.

        Args:
            *arguments: Vectors, or batches of shape (..., size), whose sizes add up to `n_in`.

        Returns:
            Each entry by name, with any batch axes first.
        """
        flat = self(*arguments)
        return {name: flat[..., place] for name, place in self.layout.items()}

    def jacobian(self, *arguments: Vector, columns: int | None = None) -> np.ndarray:
        """Evaluate the exact Jacobian.

        Args:
            *arguments: Vectors, or batches of shape (..., size), whose sizes add up to `n_in`.
            columns: How many of the first inputs to differentiate by. By default, all of them.

        Returns:
            The Jacobian, of shape (..., n_out, columns).
        """
        columns = self.n_in if columns is None else columns
        if columns not in self._jacobians:
            point = ca.SX.sym("point", self.n_in)
            jacobian = ca.jacobian(self.differentiable(point), point[:columns])
            rows = ca.densify(ca.vec(jacobian.T))  # CasADi stacks columns, and NumPy reads rows
            self._jacobians[columns] = Traced(ca.Function("jacobian", [point], [rows]), {})
        flat = self._jacobians[columns](*arguments)
        return flat.reshape(*flat.shape[:-1], self.n_out, columns)

    def jacobian_among(self, places: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Evaluate a square block of the Jacobian, for a function whose outputs are fed back to its inputs.

        Args:
            places: The indices of the outputs, which are also those of the inputs to differentiate by.
            points: Where to evaluate it, of shape (..., n_in).

        Returns:
            The block, of shape (..., len(places), len(places)).
        """
        key = tuple(places.tolist())
        if key not in self._square_jacobians:
            point = ca.SX.sym("point", self.n_in)
            selected = with_flat_roots(ca.Function("among", [point], [self.function(point)[list(key)]]))
            jacobian = ca.jacobian(selected(point), point[list(key)])
            # Merging its common subexpressions would take longer than all its calls.
            self._square_jacobians[key] = Traced(ca.Function("among", [point], [ca.densify(ca.vec(jacobian.T))]), {})
        return self._square_jacobians[key](points).reshape(*points.shape[:-1], len(key), len(key))

    @cached_property
    def differentiable(self) -> ca.Function:
        """The CasADi function to take derivatives of, in which a root of zero has a derivative of zero."""
        return with_flat_roots(self.function)

    def compiled(self, roles: Roles, bits: int = 64) -> "Compiled":
        """Get the function as machine code for batches of points.

        Args:
            roles: Which inputs are carried from step to step, and which are fed anew.
            bits: The precision, 32 or 64.

        Returns:
            The kernels, which are compiled on first use and then kept.
        """
        from gym_lyapunov.symbolic.native.batch import Compiled  # LLVM is slow to load

        if (roles, bits) not in self._compiled:
            self._compiled[roles, bits] = Compiled(self.tape, roles, bits)
        return self._compiled[roles, bits]

    def scalar_kernel(self, roles: Roles) -> "Kernel":
        """Get the function as machine code for one point at a time. Its results are CasADi's, bit for bit.

        Args:
            roles: Which inputs are carried from step to step, and which are fed anew.

        Returns:
            The kernel, which is compiled on first use and then kept.
        """
        from gym_lyapunov.symbolic.native.engine import Kernel

        if roles not in self._scalar_kernels:
            is_short = len(self.tape.code) < _QUICK_TO_OPTIMISE
            self._scalar_kernels[roles] = Kernel(self.tape, roles, VectorType(width=1, bits=64), optimise=is_short)
        return self._scalar_kernels[roles]

    @cached_property
    def tape(self) -> Tape:
        """The function as a straight-line program in plain arrays."""
        return Tape.of(self.function)


def trace(function: Callable[..., Any], *sizes: int) -> Traced:
    """Call a function once with symbols, and keep its formulas.

    Args:
        function: Takes vectors. It returns a number, a vector or a sequence of those, or a mapping of them by name.
        *sizes: The size of each of its arguments.

    Returns:
        The traced function. A result that is not a mapping is its one entry, called `value`.

    Raises:
        InputError: If the function branches on a symbol, turns one into a float, or calls an unsupported ufunc.
    """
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
