"""Forward and backward passes of an MLP of any depth and width.

A pass takes one tile of samples. Activations are stored by unit, with a tile in each row, so every product runs over
samples whatever the layer's shape. Weights keep torch's layout and are read where they are.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled.products import BLOCK, ROWS, product_of_one_row, product_of_rows, transpose_block
from sb3_ext.compiled.tiles import WIDTH, Tile, add, load, multiply, multiply_add, positive, splat, store, total, totals

_TRANSPOSE_FROM = 12  # with at least this many inputs and outputs, a layer's gradient is worth transposing its inputs
_DOT_FROM = 8  # for one sample, a layer with at least this many inputs takes a dot product for each output
_CACHE_LINE = 64  # bytes
_FLOAT_BYTES = 4

# As float32, so that numba does not widen the arithmetic to float64.
_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_ONE = np.float32(1)

# The rational approximation of tanh that Eigen uses for float32, good to a few units in the last place.
_TANH_LIMIT = np.float32(7.90531110763549805)
# The numerator's coefficients, by the power of x.
_P1 = np.float32(4.89352455891786e-03)
_P3 = np.float32(6.37261928875436e-04)
_P5 = np.float32(1.48572235717979e-05)
_P7 = np.float32(5.12229709037114e-08)
_P9 = np.float32(-8.60467152213735e-11)
_P11 = np.float32(2.00018790482477e-13)
_P13 = np.float32(-2.76076847742355e-16)
# The denominator's.
_Q0 = np.float32(4.89352518554385e-03)
_Q2 = np.float32(2.26843463243900e-03)
_Q4 = np.float32(1.18534705686654e-04)
_Q6 = np.float32(1.19825839466702e-06)


class Net(NamedTuple):
    """An MLP's shape and working space. Its parameters lie in a flat array, each weight matrix before its bias.

    Attributes:
        layers: int64 of shape (layers, 5): inputs, outputs, offset of the weights, row of the first input, and row of
            the first output.
        relu: Whether the hidden units are ReLU, and not tanh.
        units: The activations, as float32 of shape (rows, WIDTH). Each layer's are followed by rows of zeros, up to a
            multiple of WIDTH.
        deltas: The derivative of the loss with respect to each unit, in the layout of `units`.
        single: The activations of one sample, of shape (rows,).
        transposed: Room for WIDTH units with a row for each sample, of shape (WIDTH, WIDTH).
    """

    layers: np.ndarray
    relu: bool
    units: np.ndarray
    deltas: np.ndarray
    single: np.ndarray
    transposed: np.ndarray


def aligned(rows: int, columns: int) -> np.ndarray:
    """Allocate a matrix that starts on a cache line.

    Args:
        rows: Its number of rows.
        columns: Its number of columns.

    Returns:
        Zeros, as float32.
    """
    raw = np.zeros(rows * columns + _CACHE_LINE // _FLOAT_BYTES, dtype=np.float32)
    start = -raw.ctypes.data % _CACHE_LINE // _FLOAT_BYTES
    return raw[start : start + rows * columns].reshape(rows, columns)


def make_net(sizes: list[int], relu: bool, offset: int) -> Net:
    """Lay out an MLP, and allocate its working space.

    Args:
        sizes: The number of units in each layer, from the inputs to the outputs.
        relu: Whether the hidden units are ReLU, and not tanh.
        offset: The index of its first weight in the flat parameters.

    Returns:
        The network, without its parameters.
    """
    table = []
    row = 0
    for n_in, n_out in itertools.pairwise(sizes):
        next_row = row + math.ceil(n_in / WIDTH) * WIDTH
        table.append((n_in, n_out, offset, row, next_row))
        offset = offset + (n_in + 1) * n_out
        row = next_row
    rows = row + sizes[-1]
    return Net(
        layers=np.array(table, dtype=np.int64),
        relu=relu,
        units=aligned(rows, WIDTH),
        deltas=aligned(rows, WIDTH),
        single=np.zeros(rows, dtype=np.float32),
        transposed=aligned(WIDTH, WIDTH),
    )


@inner(fastmath={"contract"})
def _activate(values: np.ndarray, relu: bool) -> None:
    if relu:
        for i in range(len(values)):
            values[i] = _HALF * (values[i] + abs(values[i]))  # a comparison would become a slow masked store
        return
    for i in range(len(values)):
        x = _TANH_LIMIT if values[i] > _TANH_LIMIT else values[i]
        x = -_TANH_LIMIT if x < -_TANH_LIMIT else x
        s = x * x
        numerator = x * (_P1 + s * (_P3 + s * (_P5 + s * (_P7 + s * (_P9 + s * (_P11 + s * _P13))))))
        values[i] = numerator / (_Q0 + s * (_Q2 + s * (_Q4 + s * _Q6)))


@inner(forceinline=True)
def _derivative(net: Net, row: int) -> Tile:
    """That of a hidden unit's activation function, which follows from its output."""
    output = load(net.units, row * WIDTH)
    return positive(output) if net.relu else multiply_add(multiply(output, splat(-_ONE)), output, splat(_ONE))


@inner(inline="always")
def _shape(net: Net, layer: int) -> tuple[int, int, int, int, int]:
    table = net.layers
    return table[layer, 0], table[layer, 1], table[layer, 2], table[layer, 3], table[layer, 4]


@inner(inline="always")
def first_output(net: Net) -> int:
    """Locate the outputs among a network's units.

    Args:
        net: The network.

    Returns:
        The row of the first output unit.
    """
    return net.layers[len(net.layers) - 1, 4]


@inner(forceinline=True)
def set_inputs(net: Net, features: np.ndarray, row: int, lane: int) -> None:
    """Make one sample the inputs of one lane of a batch.

    Args:
        net: The network. It reads as many leading features as it has inputs.
        features: Of shape (samples, features).
        row: The index of the sample.
        lane: The index of the lane, below WIDTH.
    """
    for i in range(net.layers[0, 0]):
        net.units[i, lane] = features[np.uintp(row), i]  # an unsigned index saves a test for wrapping round


@inner(fastmath={"contract", "reassoc"})
def forward_one(net: Net, params: np.ndarray) -> None:
    """Run the forward pass for one sample.

    Args:
        net: The network. The inputs are read from the start of `net.single`, and the outputs are left at its end.
        params: The flat parameters.
    """
    for layer in range(len(net.layers)):
        n_in, n_out, offset, row, next_row = _shape(net, layer)
        x = net.single[row : row + n_in]
        y = net.single[next_row : next_row + n_out]
        weights = params[offset : offset + n_in * n_out].reshape(n_out, n_in)
        bias = params[offset + n_in * n_out :]
        if n_in < _DOT_FROM:
            for j in range(n_out):
                y[j] = bias[j]
            for i in range(n_in):
                for j in range(n_out):
                    y[j] += weights[j, i] * x[i]
        else:
            for j in range(n_out):
                accumulated = bias[j]
                for i in range(n_in):
                    accumulated += weights[j, i] * x[i]
                y[j] = accumulated
        if layer < len(net.layers) - 1:
            _activate(y, net.relu)


@inner()
def forward(net: Net, params: np.ndarray) -> None:
    """Run the forward pass for a batch.

    Args:
        net: The network. The inputs are read from the first rows of `net.units`, and the outputs are left in the last.
        params: The flat parameters.
    """
    for layer in range(len(net.layers)):
        n_in, n_out, offset, row, next_row = _shape(net, layer)
        y = net.units[next_row : next_row + n_out]
        bias = params[offset + n_in * n_out :]
        in_blocks = n_out - n_out % ROWS
        for j in range(0, in_blocks, ROWS):
            sums = product_of_rows(params, offset + j * n_in, n_in, 1, n_in, net.units, row * WIDTH)
            for k in range(ROWS):
                store(y, (j + k) * WIDTH, add(sums[k], splat(bias[np.uintp(j + k)])))
        for j in range(in_blocks, n_out):
            (one_sum,) = product_of_one_row(params, offset + j * n_in, n_in, 1, n_in, net.units, row * WIDTH)
            store(y, j * WIDTH, add(one_sum, splat(bias[j])))
        if layer < len(net.layers) - 1:
            _activate(y.reshape(n_out * WIDTH), net.relu)


@inner()
def _shallow_backward(net: Net, params: np.ndarray, gradient: np.ndarray) -> None:
    """Backpropagate in registers, for APLR's paper: two inputs, one hidden layer and one output."""
    n_in = net.layers[0, 0]
    hidden = net.layers[0, 1]
    hidden_row = net.layers[0, 4]
    first = net.layers[0, 2]
    last = net.layers[1, 2]
    first_grad = gradient[first:]
    bias_grad = gradient[first + n_in * hidden :]
    last_grad = gradient[last:]
    weights = params[last:]
    dy = load(net.deltas, first_output(net) * WIDTH)
    x0 = multiply(dy, load(net.units, 0))
    x1 = multiply(dy, load(net.units, WIDTH))
    last_grad[hidden] += total(dy)
    for j in range(hidden):
        h = load(net.units, (hidden_row + j) * WIDTH)
        derivative = _derivative(net, hidden_row + j)
        a, b, c, d = totals(
            multiply(h, dy), multiply(derivative, dy), multiply(derivative, x0), multiply(derivative, x1)
        )
        last_grad[j] += a
        bias_grad[j] += weights[j] * b
        first_grad[2 * j] += weights[j] * c
        first_grad[2 * j + 1] += weights[j] * d


@inner()
def backward(net: Net, params: np.ndarray, gradient: np.ndarray) -> None:
    """Backpropagate through the batch of the last `forward`.

    Args:
        net: The network, with the loss's derivatives in the output rows of `net.deltas`. Those of unused samples must
            be zero.
        params: The flat parameters.
        gradient: The gradient is added to this array, which has the layout of `params`. Up to WIDTH zeros are added
            beyond the network's last entry, so it must have room for them, which no other thread writes.
    """
    if len(net.layers) == 2 and net.layers[0, 0] == 2 and net.layers[1, 1] == 1:
        _shallow_backward(net, params, gradient)
        return
    for layer in range(len(net.layers) - 1, -1, -1):
        n_in, n_out, offset, row, next_row = _shape(net, layer)
        x = net.units[row : row + n_in]
        dy = net.deltas[next_row : next_row + n_out]
        _add_row_sums(dy, gradient[offset + n_in * n_out :])
        if min(n_in, n_out) >= _TRANSPOSE_FROM:
            _add_weight_gradient(net, layer, gradient)
        elif n_in < n_out:
            for i in range(n_in):
                _add_dot_products(load(x, i * WIDTH), dy, gradient[offset + i :], n_in)
        else:
            for j in range(n_out):
                _add_dot_products(load(dy, j * WIDTH), x, gradient[offset + j * n_in :], 1)
        if layer:
            _propagate(net, layer, params)


@inner(forceinline=True)
def _propagate(net: Net, layer: int, params: np.ndarray) -> None:
    """Compute the deltas of a layer's inputs from those of its outputs."""
    n_in, n_out, offset, row, next_row = _shape(net, layer)
    in_blocks = n_in - n_in % ROWS
    for i in range(0, in_blocks, ROWS):
        sums = product_of_rows(params, offset + i, 1, n_in, n_out, net.deltas, next_row * WIDTH)
        for k in range(ROWS):
            store(net.deltas, (row + i + k) * WIDTH, multiply(sums[k], _derivative(net, row + i + k)))
    for i in range(in_blocks, n_in):
        (one_sum,) = product_of_one_row(params, offset + i, 1, n_in, n_out, net.deltas, next_row * WIDTH)
        store(net.deltas, (row + i) * WIDTH, multiply(one_sum, _derivative(net, row + i)))


@inner(forceinline=True)
def _add_weight_gradient(net: Net, layer: int, gradient: np.ndarray) -> None:
    """Add deltas @ inputs.T, for a tile of the inputs at a time. Past the last input, that tile holds zeros."""
    n_in, n_out, offset, row, next_row = _shape(net, layer)
    in_blocks = n_out - n_out % ROWS
    for i in range(0, n_in, WIDTH):
        for unit in range(0, WIDTH, BLOCK):
            for lane in range(0, WIDTH, BLOCK):
                transpose_block(net.units, (row + i + unit) * WIDTH + lane, net.transposed, lane * WIDTH + unit)
        for j in range(0, in_blocks, ROWS):
            sums = product_of_rows(net.deltas, (next_row + j) * WIDTH, WIDTH, 1, WIDTH, net.transposed, 0)
            for k in range(ROWS):
                at = offset + (j + k) * n_in + i
                store(gradient, at, add(sums[k], load(gradient, at)))
        for j in range(in_blocks, n_out):
            (one_sum,) = product_of_one_row(net.deltas, (next_row + j) * WIDTH, WIDTH, 1, WIDTH, net.transposed, 0)
            at = offset + j * n_in + i
            store(gradient, at, add(one_sum, load(gradient, at)))


@inner(forceinline=True)
def _add_row_sums(tiles: np.ndarray, result: np.ndarray) -> None:
    _add_dot_products(splat(_ONE), tiles, result, 1)


@inner(forceinline=True)
def _add_dot_products(tile: Tile, tiles: np.ndarray, result: np.ndarray, stride: int) -> None:
    """result[::stride] += tiles @ tile, four rows at a time."""
    in_fours = len(tiles) - len(tiles) % 4
    for j in range(0, in_fours, 4):
        products = totals(
            multiply(tile, load(tiles, j * WIDTH)),
            multiply(tile, load(tiles, (j + 1) * WIDTH)),
            multiply(tile, load(tiles, (j + 2) * WIDTH)),
            multiply(tile, load(tiles, (j + 3) * WIDTH)),
        )
        for k in range(4):
            result[np.uintp((j + k) * stride)] += products[k]
    for j in range(in_fours, len(tiles)):
        result[j * stride] += total(multiply(tile, load(tiles, j * WIDTH)))
