"""A tile of 32 float32 values as one LLVM vector, which each CPU splits into its own registers.

A policy's layers are too small for BLAS to reach its speed, and their loops too short for the auto-vectoriser.
"""

from collections.abc import Iterable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, register_model

from gym_lyapunov.symbolic.jit import Definition, Values

WIDTH = 32  # the values in a tile
VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class Tile(types.Type):
    """The numba type of a vector of `WIDTH` float32 values."""

    def __init__(self) -> None:
        super().__init__(name="Tile")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, tile_type: Tile) -> None:
        super().__init__(manager, tile_type, VECTOR)


TILE = Tile()


def address_of(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values, at: int = 0
) -> ir.Value:
    """Write the code that locates an entry of an array.

    Args:
        context: numba's, for the intrinsic that is being written.
        builder: Takes the instructions.
        signature: The intrinsic's.
        arguments: The intrinsic's.
        at: The place of the array among those. The next one is the entry's flat index.

    Returns:
        The entry's address.
    """
    data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
    return builder.gep(data, [arguments[at + 1]])


def _pointer(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
    return builder.bitcast(address_of(context, builder, signature, arguments), VECTOR.as_pointer())


def lane_indices(indices: Iterable[int]) -> ir.Constant:
    """Make the mask of a shuffle.

    Args:
        indices: For each lane of the result, the lane that it takes from the two operands laid end to end.

    Returns:
        The constant vector.
    """
    indices = list(indices)
    return ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)


def broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Write the code of `splat`.

    Args:
        builder: Takes the instructions.
        value: A float32.

    Returns:
        The vector.
    """
    one = builder.insert_element(ir.Constant(VECTOR, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, lane_indices([0] * WIDTH))


def fused(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """Write the code of `multiply_add`.

    Args:
        builder: Takes the instructions.
        a: The first factor.
        b: The second factor.
        c: The vector to add.

    Returns:
        The vector `a * b + c`.
    """
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32"), [a, b, c])


@intrinsic
def load(_: Context, array: types.Array, offset: types.Integer) -> Definition:
    """Read a tile from an array.

    Args:
        array: A contiguous float32 array.
        offset: The flat index of the tile's first value. It is not checked.

    Returns:
        In a kernel, the tile.
    """
    return TILE(array, types.intp), lambda *call: call[1].load(_pointer(*call), align=4, typ=VECTOR)


@intrinsic
def store(_: Context, array: types.Array, offset: types.Integer, tile: Tile) -> Definition:
    """Write a tile into an array.

    Args:
        array: A contiguous float32 array.
        offset: The flat index of the tile's first value. It is not checked.
        tile: The values to write.

    Returns:
        The intrinsic's definition. The call in a kernel returns nothing.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, TILE), generate


@intrinsic
def splat(_: Context, value: types.Float) -> Definition:
    """Broadcast one value to a tile.

    Args:
        value: A float32.

    Returns:
        In a kernel, a tile with that value in every lane.
    """

    return TILE(types.float32), lambda context, builder, signature, arguments: broadcast(builder, arguments[0])


@intrinsic
def add(_: Context, a: Tile, b: Tile) -> Definition:
    """Add two tiles, lane by lane.

    Args:
        a: The first term.
        b: The second term.

    Returns:
        In a kernel, the tile `a + b`.
    """
    return TILE(TILE, TILE), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@intrinsic
def multiply(_: Context, a: Tile, b: Tile) -> Definition:
    """Multiply two tiles, lane by lane.

    Args:
        a: The first factor.
        b: The second factor.

    Returns:
        In a kernel, the tile `a * b`.
    """
    return TILE(TILE, TILE), lambda context, builder, signature, arguments: builder.fmul(*arguments)


@intrinsic
def multiply_add(_: Context, a: Tile, b: Tile, c: Tile) -> Definition:
    """Multiply two tiles and add a third, fused where the CPU can.

    Args:
        a: The first factor.
        b: The second factor.
        c: The tile to add.

    Returns:
        In a kernel, the tile `a * b + c`.
    """

    return TILE(TILE, TILE, TILE), lambda context, builder, signature, arguments: fused(builder, *arguments)


@intrinsic
def positive(_: Context, tile: Tile) -> Definition:
    """Compute the derivative of ReLU for a tile.

    Args:
        tile: The units' values.

    Returns:
        In a kernel, a tile with 1 in the lanes that are above zero, and 0 in the others.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        zeros, ones = (ir.Constant(VECTOR, [value] * WIDTH) for value in (0.0, 1.0))
        return builder.select(builder.fcmp_ordered(">", arguments[0], zeros), ones, zeros)

    return TILE(TILE), generate


def _halved(builder: ir.IRBuilder, vector: ir.Value, width: int) -> ir.Value:
    """The vector folded onto itself until it has `width` lanes."""
    while (half := vector.type.count // 2) >= width:
        vector = builder.fadd(
            *(builder.shuffle_vector(vector, vector, lane_indices(range(at, at + half))) for at in (0, half))
        )
    return vector


@intrinsic
def total(_: Context, tile: Tile) -> Definition:
    """Sum the lanes of a tile.

    Args:
        tile: The values to sum.

    Returns:
        In a kernel, the sum as a float32.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        return builder.extract_element(_halved(builder, arguments[0], 1), ir.IntType(32)(0))

    return types.float32(TILE), generate


@intrinsic
def totals(_: Context, a: Tile, b: Tile, c: Tile, d: Tile) -> Definition:
    """Sum the lanes of each of four tiles, with fewer shuffles than four calls of `total`.

    Args:
        a: The first tile.
        b: The second.
        c: The third.
        d: The fourth.

    Returns:
        In a kernel, a tuple of the four sums as float32.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        def merge(first: ir.Value, second: ir.Value, *masks: list[int]) -> ir.Value:
            return builder.fadd(*(builder.shuffle_vector(first, second, lane_indices(mask)) for mask in masks))

        pairs = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
        quads = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]
        eights = [_halved(builder, tile, 8) for tile in arguments]
        sums = _halved(builder, merge(merge(*eights[:2], *pairs), merge(*eights[2:], *pairs), *quads), 4)
        parts = [builder.extract_element(sums, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.float32, 4)(TILE, TILE, TILE, TILE), generate
