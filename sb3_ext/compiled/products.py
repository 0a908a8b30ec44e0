"""Products of a matrix with tiles, and the transpose of a block of tiles, as LLVM code that stays in registers."""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from gym_lyapunov.symbolic.jit import Definition, Values
from gym_lyapunov.symbolic.native.engine import host
from sb3_ext.compiled.tiles import TILE, VECTOR, WIDTH, Tile, address_of, broadcast, fused, lane_indices

ROWS = 8 if host().has_avx512 else 2
"""How many tiles of sums fit the vector registers. Each sum runs in the same order, whatever this is."""

BLOCK = 8  # `transpose_block` takes this many rows and columns
_BLOCK_ROW = ir.VectorType(ir.FloatType(), BLOCK)


def _product_of(rows: int) -> Callable[..., tuple[Tile, ...]]:
    """Make the intrinsic `(matrix, at, row_stride, column_stride, columns, tiles, first) -> a tuple of tiles`.

    It multiplies so many rows of a matrix with a column of tiles. The matrix begins at the flat index `at`, and has the
    given strides, so it may be a transpose. The tiles lie end to end from the flat index `first`.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        row_stride, column_stride, columns = arguments[2:5]
        index = columns.type
        corner = address_of(context, builder, signature, arguments)
        row_starts = [builder.gep(corner, [builder.mul(row_stride, index(row))]) for row in range(rows)]
        first_tile = address_of(context, builder, signature, arguments, at=5)
        sums = [cgutils.alloca_once_value(builder, ir.Constant(VECTOR, None)) for _ in range(rows)]
        with cgutils.for_range(builder, columns) as loop:
            place = builder.gep(first_tile, [builder.mul(loop.index, index(WIDTH))])
            tile = builder.load(builder.bitcast(place, VECTOR.as_pointer()), align=4, typ=VECTOR)
            column = builder.mul(loop.index, column_stride)
            for start, running in zip(row_starts, sums, strict=True):
                entry = broadcast(builder, builder.load(builder.gep(start, [column])))
                builder.store(fused(builder, entry, tile, builder.load(running)), running)
        return context.make_tuple(builder, signature.return_type, [builder.load(running) for running in sums])

    @intrinsic
    def product(
        _: Context,
        matrix: types.Array,
        at: types.Integer,
        row_stride: types.Integer,
        column_stride: types.Integer,
        columns: types.Integer,
        tiles: types.Array,
        first: types.Integer,
    ) -> Definition:
        return types.UniTuple(TILE, rows)(matrix, *[types.intp] * 4, tiles, types.intp), generate

    return product


product_of_rows = _product_of(ROWS)
product_of_one_row = _product_of(1)


@intrinsic
def transpose_block(
    _: Context, source: types.Array, source_at: types.Integer, target: types.Array, target_at: types.Integer
) -> Definition:
    """Copy a square of `BLOCK` rows, transposed. The rows of both arrays are tiles.

    Args:
        source: A contiguous float32 array.
        source_at: The flat index of the square's first value. It is not checked.
        target: A contiguous float32 array.
        target_at: The flat index that takes that value. It is not checked.

    Returns:
        The intrinsic's definition. The call in a kernel returns nothing.
    """

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        def rows_of(argument: int) -> list[ir.Value]:
            corner = address_of(context, builder, signature, arguments, at=argument)
            starts = [builder.gep(corner, [arguments[1].type(row * WIDTH)]) for row in range(BLOCK)]
            return [builder.bitcast(start, _BLOCK_ROW.as_pointer()) for start in starts]

        half = BLOCK // 2
        interleaved = [lane for pair in zip(range(BLOCK), range(BLOCK, 2 * BLOCK), strict=True) for lane in pair]
        masks = [lane_indices(interleaved[:BLOCK]), lane_indices(interleaved[BLOCK:])]
        rows = [builder.load(start, align=4, typ=_BLOCK_ROW) for start in rows_of(0)]
        for _ in range(half.bit_length()):  # log2(BLOCK) perfect shuffles transpose a square
            rows = [builder.shuffle_vector(rows[row], rows[row + half], mask) for row in range(half) for mask in masks]
        for row, start in zip(rows, rows_of(2), strict=True):
            builder.store(row, start, align=4)

    return types.none(source, types.intp, target, types.intp), generate
