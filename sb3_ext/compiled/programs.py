"""Calling a traced function's machine code. It arrives as an address, so one cached kernel serves every plant."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from gym_lyapunov.symbolic import Traced
from sb3_ext.compiled.tiles import Definition, Values


class Program(NamedTuple):
    """Its registers hold the inputs, then the outputs, then working space. Keep the `Traced` while this is in use."""

    address: int
    n_in: int
    n_registers: int


def program_of(function: Traced) -> Program:
    kernel = function.scalar_kernel
    return Program(kernel.once, function.n_in, function.n_in + function.n_out + kernel.space)


def registers_of(function: Traced, name: str) -> np.ndarray:
    """Where the function's result of this name is."""
    return np.atleast_1d(function.n_in + np.arange(function.n_out, dtype=np.int64)[function.layout[name]])


@intrinsic
def run(_: Context, address: types.Integer, registers: types.Array) -> Definition:
    """Run a program on a contiguous float64 array."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        data = context.make_array(signature.args[1])(context, builder, arguments[1]).data
        kind = ir.FunctionType(ir.VoidType(), [data.type])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [data])

    return types.none(types.intp, registers), generate
