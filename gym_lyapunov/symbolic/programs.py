"""Calling a traced function's machine code. It arrives as an address, so one cached kernel serves every plant."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from gym_lyapunov.symbolic.jit import Definition, Values
from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.tracing import Traced


class Program(NamedTuple):
    """A traced function's machine code, as a kernel calls it. Keep the `Traced` alive while this is in use.

    Attributes:
        address: That of a C function which takes a pointer to the registers.
        n_in: The number of inputs.
        n_registers: The number of float64 registers. They hold the inputs, then the outputs, then working space.
    """

    address: int
    n_in: int
    n_registers: int


def program_of(function: Traced) -> Program:
    """Compile a traced function for use in a kernel.

    Args:
        function: The traced function, which owns the machine code.

    Returns:
        Its address and sizes.
    """
    kernel = function.scalar_kernel(Roles(carried=0))
    return Program(kernel.once, function.n_in, function.n_in + function.n_out + kernel.space)


def registers_of(function: Traced, name: str) -> np.ndarray:
    """Locate one named result of a traced function.

    Args:
        function: The traced function.
        name: The name of the result.

    Returns:
        The indices of its registers, as a one-dimensional array.
    """
    return np.atleast_1d(function.n_in + np.arange(function.n_out, dtype=np.int64)[function.layout[name]])


@intrinsic
def run(_: Context, address: types.Integer, registers: types.Array) -> Definition:
    """Run a program from within a kernel.

    Args:
        address: The program's address.
        registers: A contiguous float64 array that starts with the inputs. The outputs are written after them.

    Returns:
        The intrinsic's definition. The call in a kernel returns nothing.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        data = context.make_array(signature.args[1])(context, builder, arguments[1]).data
        kind = ir.FunctionType(ir.VoidType(), [data.type])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [data])

    return types.none(types.intp, registers), generate
