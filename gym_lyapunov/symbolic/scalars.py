"""CasADi symbols that behave as NumPy numbers and arrays.

A bare `SX` turns into NaN under `math.sin` or `float`, and how it meets NumPy depends on a process-wide mode.
These stand-ins raise an error that names the remedy instead, and touch no global state.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NoReturn, TypeAlias

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.errors import InputError

Vector: TypeAlias = np.ndarray
"""Numbers, or while tracing the symbols that stand for them."""
Value: TypeAlias = np.ndarray | float
"""One such number, or one for each of a batch."""

# CasADi's `a + b` and `sin(a)` first try each of its matrix types, which takes eight times as long as these.
LEAST_DIVISOR = 1e-30  # it keeps a traced quotient defined, in float32 too
_UNARY = "sin cos tan sinh cosh tanh exp expm1 log log1p sqrt fabs sign floor ceil"
_BINARY = {"add": ca.OP_ADD, "subtract": ca.OP_SUB, "multiply": ca.OP_MUL, "divide": ca.OP_DIV}
_BINARY |= {"minimum": ca.OP_FMIN, "maximum": ca.OP_FMAX, "less": ca.OP_LT, "less_equal": ca.OP_LE}
_UFUNCS: dict[str, Callable[..., ca.SX]] = {
    **{name: partial(ca.SX.unary, getattr(ca, f"OP_{name.upper()}")) for name in _UNARY.split()},
    **{name: partial(ca.SX.binary, code) for name, code in _BINARY.items()},
    **{name: getattr(ca, name) for name in ("fmod", "fmin", "fmax", "hypot", "copysign")},
    **{f"arc{name}": getattr(ca, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(["logical_and", "bitwise_and"], ca.logic_and),
    **dict.fromkeys(["logical_or", "bitwise_or"], ca.logic_or),
    **dict.fromkeys(["logical_not", "invert"], ca.logic_not),
    **dict.fromkeys(["power", "float_power"], operator.pow),
    **dict.fromkeys(["positive", "conjugate"], lambda a: a),
    **dict.fromkeys(["deg2rad", "radians"], lambda a: a * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda a: a * (180 / math.pi)),
    "negative": operator.neg,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "absolute": ca.fabs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "log10": lambda a: ca.log(a) / math.log(10),
    "log2": lambda a: ca.log(a) / math.log(2),
    "floor_divide": lambda a, b: ca.floor(a / b),
    "remainder": lambda a, b: a - b * ca.floor(a / b),
    "heaviside": lambda a, b: (a > 0) + (a == 0) * b,
}
# NumPy keeps truth values apart from numbers: True + True is True. These functions always give a truth value.
_TESTS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_TESTS |= {"logical_and", "logical_or", "logical_not"}
# These give one if all their operands are truth values.
_KEEP_TRUTHS = {"add", "multiply", "minimum", "maximum", "absolute", "bitwise_and", "bitwise_or", "invert"}


class BranchError(InputError):
    """A symbol was asked whether it is true."""


class ConversionError(InputError):
    """A symbol was asked for its value as a Python number."""


def _sx(value: "Scalar | float") -> ca.SX:
    return value.sx if isinstance(value, Scalar) else ca.SX(float(value))


def _plain(value: object) -> np.ndarray:
    """`value` as an object array that NumPy will not hand back to us."""
    return np.asarray(value, dtype=object)


def _wrap(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(Array) if value.ndim else value.item()
    return value


def _is_truth(value: object) -> bool:
    return value.truth if isinstance(value, Scalar) else isinstance(value, bool | np.bool_)


def _are_single(values: tuple[object, ...]) -> bool:
    return all(isinstance(value, Scalar | float | int) for value in values)


@cache
def _scalar_function(name: str, counting: bool) -> Callable[..., "Scalar"]:
    """NumPy's function of this name on symbols. `counting` takes truth values for 0 and 1, as a sum over them does."""

    def apply(*values: Scalar | float) -> Scalar:
        truths = not counting and all(map(_is_truth, values))
        function = ca.logic_or if truths and name == "add" else _UFUNCS[name]
        gives_truth = name in _TESTS or (truths and name in _KEEP_TRUTHS)
        return Scalar(function(*map(_sx, values)), truth=gives_truth)

    return apply


def _where(condition: ArrayLike, yes: ArrayLike, no: ArrayLike) -> np.ndarray:
    def choose(test: Scalar | float, *sides: Scalar | float) -> Scalar:
        return Scalar(ca.if_else(_sx(test), *map(_sx, sides)), truth=all(map(_is_truth, sides)))

    return np.frompyfunc(choose, 3, 1)(_plain(condition), _plain(yes), _plain(no))


def _ufunc(_: object, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
    """NumPy's `__array_ufunc__` protocol, for symbols."""
    if method == "__call__" and out is None and not kwargs and _are_single(inputs) and ufunc.__name__ in _UFUNCS:
        return _scalar_function(ufunc.__name__, False)(*inputs)  # the commonest case, without NumPy's overhead
    if method == "reduce" and not np.size(inputs[0]):
        return ufunc.reduce(np.zeros(np.shape(inputs[0])), **kwargs)
    mask = kwargs.pop("where", True) if method == "__call__" else True
    if ufunc is np.matmul:
        result = _matmul(*map(_plain, inputs))
    elif ufunc.__name__ in _UFUNCS:
        counting = kwargs.pop("dtype", None) is not None or method in ("reduce", "accumulate")
        elementwise = np.frompyfunc(_scalar_function(ufunc.__name__, counting), ufunc.nin, 1)
        result = getattr(elementwise, method)(*map(_plain, inputs), **kwargs)
    elif ufunc.__name__ == "clip":
        result = _clip(*inputs)
    else:
        raise InputError(f"np.{ufunc.__name__} cannot be traced. Write it with arithmetic and elementary functions.")
    if mask is not True:
        if out is None:
            raise InputError("`where=` without `out=` leaves values undefined. Use np.where.")
        result = _where(mask, result, out[0])
    return _deliver(result, out[0] if out else None)


def _deliver(result: np.ndarray, out: object) -> np.ndarray:
    """The result, written into the array that the caller gave as `out=`, if any."""
    if isinstance(out, np.ndarray):
        out[...] = result
        return out
    return _wrap(result)


def _matmul(a: np.ndarray, b: np.ndarray) -> Vector:
    if b.ndim == 2 and a.ndim == 1 and a.size == len(b) and not is_symbolic(b):  # a layer: one call, not a loop
        return from_sx(ca.mtimes(ca.DM(b.T.astype(float)), to_sx(a)))
    return np.matmul(a, b)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low = min if a_min is None else a_min
    high = max if a_max is None else a_max
    a = a if low is None else np.maximum(array(a), low)
    return _deliver(a if high is None else np.minimum(array(a), high), out)


def _solve(matrix: ArrayLike, right: ArrayLike) -> Vector:
    matrix = _plain(matrix)
    right = _plain(right)
    solution = ca.solve(_sx_matrix(matrix), _sx_matrix(right))
    return from_sx(ca.vec(solution.T)).reshape(right.shape)


def _sx_matrix(values: np.ndarray) -> ca.SX:
    """A matrix of symbols as a CasADi matrix. A vector becomes one column."""
    columns = values.reshape(len(values), -1).T
    return ca.horzcat(*map(to_sx, columns))


def _interp(x: Value, xp: Vector, fp: Vector) -> Value:
    pieces = zip(xp[:-1], xp[1:], np.diff(fp) / np.diff(xp), strict=True)
    return sum((slope * (_clip(x, left, right) - left) for left, right, slope in pieces), start=fp[0])


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.interp: _interp,
    np.polyval: lambda coefficients, x: reduce(lambda total, term: total * x + term, coefficients, 0.0),
    np.linalg.solve: _solve,
    np.linalg.inv: lambda matrix: _solve(matrix, np.eye(len(matrix))),
    np.linalg.norm: lambda vector: np.sqrt(np.sum(array(vector) ** 2)),
}


def _function(_: object, function: Any, types: object, args: Any, kwargs: Any) -> Any:
    """NumPy's `__array_function__` protocol. A function that is not in `_FUNCTIONS` runs NumPy's own code."""
    if function in _FUNCTIONS:
        return _wrap(_FUNCTIONS[function](*args, **kwargs))
    args = [_plain(arg).view(Array) if isinstance(arg, Scalar) else arg for arg in args]
    return _wrap(function._implementation(*args, **kwargs))


class Scalar(np.lib.mixins.NDArrayOperatorsMixin):
    """One symbolic number.

    Args:
        sx: Its CasADi expression.
        truth: Whether it stands for a NumPy bool.
    """

    __array_ufunc__ = _ufunc
    __array_function__ = _function
    shape = ()
    ndim = 0

    def __init__(self, sx: ca.SX, truth: bool = False) -> None:
        self.sx = sx
        self.truth = truth

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name not in _UFUNCS:  # a ufunc on a plain object array calls the method of its own name
            raise AttributeError(name)
        return lambda *others: getattr(np, name)(self, *others)

    def __getitem__(self, index: Any) -> Any:
        return _wrap(_plain(self)[index])

    def __iter__(self) -> NoReturn:
        raise TypeError("a single state or input cannot be unpacked")

    def __float__(self) -> float:
        raise ConversionError("a state or input was turned into a float, which cannot be traced")

    def __int__(self) -> int:
        raise ConversionError("a state or input was turned into a whole number, which cannot be traced")

    def __bool__(self) -> bool:
        raise BranchError("a branch on a state or input cannot be traced")


class Array(np.ndarray):
    """An array of symbolic numbers."""

    __array_ufunc__ = _ufunc
    __array_function__: Any = _function


def array(values: object) -> Vector:
    """Build an array of numbers or symbols, for use inside a function that is traced.

    Use it in place of `np.array`, whose result would not stay traceable through `np.linalg.solve`, `np.clip` and the
    like.

    Args:
        values: Numbers or symbols, in sequences of any depth.

    Returns:
        A float64 array or, if there is a symbol among the values, a symbolic array of the same shape.

    Example:
        >>> import numpy as np
        >>> from gym_lyapunov import Plant, array, linearize
        >>> def dynamics(x, u):
        ...     mass = array([[2 + x[0] ** 2, 0], [0, 1]])
        ...     return np.linalg.solve(mass, array([x[1], u[0]]))
        >>> plant = Plant(dynamics, dt=0.1, states={"a": (-1, 1), "b": (-1, 1)}, inputs={"u": (-1, 1)})
        >>> linearize(plant).A.round(3).tolist()
        [[1.0, 0.05], [0.0, 1.0]]
    """
    return _wrap(_plain(values)) if is_symbolic(values) else np.asarray(values, dtype=np.float64)


def is_symbolic(value: object) -> bool:
    """Tell symbols from numbers.

    Args:
        value: A number or a symbol, or an array or sequence of them.

    Returns:
        Whether any entry is a symbol.
    """
    value = np.asarray(value)
    return value.dtype == object and any(isinstance(item, Scalar) for item in value.flat)


def from_sx(column: ca.SX) -> Array:
    """Wrap CasADi expressions for use with NumPy.

    Args:
        column: Of shape (n, 1).

    Returns:
        A symbolic vector of shape (n,).
    """
    return _plain([Scalar(item) for item in ca.vertsplit(ca.densify(column))]).view(Array)


def symbols(size: int) -> Array:
    """Make new unknowns.

    Args:
        size: How many.

    Returns:
        A symbolic vector of shape (size,).
    """
    return from_sx(ca.SX.sym("unknown", size))


def to_sx(values: object) -> ca.SX:
    """Unwrap numbers and symbols for use with CasADi.

    Args:
        values: One value, or an array of any shape.

    Returns:
        One column, with the entries in row-major order.
    """
    return ca.vertcat(ca.SX(0, 1), *map(_sx, _plain(values).flat))
