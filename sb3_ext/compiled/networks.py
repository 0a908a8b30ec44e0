"""Forward and backward passes of an MLP of any depth and width.

Activations are stored by unit, with the samples along each row, so every loop runs over samples whatever the
layer's shape. Weights keep torch's layout and are read where they are.
"""

import itertools
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from sb3_ext.compiled.tiles import WIDTH, load, multiply, multiply_add, positive, splat, store, total, totals

_BLAS_FROM = 16  # a layer with at least this many inputs and outputs goes to BLAS
_DOT_FROM = 8  # for one sample, a layer with at least this many inputs takes a dot product for each output
_MAX_SAMPLES = 256  # in one pass; a larger minibatch takes several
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
        layers: int64 of shape (layers, 4): inputs, outputs, offset of the weights, and row of the first input.
        relu: Whether the hidden units are ReLU, and not tanh.
        units: The activations, as float32 of shape (all units, samples), with the inputs first and the outputs last.
        deltas: The derivative of the loss with respect to each unit, in the layout of `units`.
        single: The activations of one sample, of shape (all units,).
        scratch: Room for the largest weight matrix.
    """

    layers: np.ndarray
    relu: bool
    units: np.ndarray
    deltas: np.ndarray
    single: np.ndarray
    scratch: np.ndarray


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


def make_net(sizes: list[int], relu: bool, offset: int, samples: int) -> Net:
    """Lay out an MLP, and allocate its working space.

    Args:
        sizes: The number of units in each layer, from the inputs to the outputs.
        relu: Whether the hidden units are ReLU, and not tanh.
        offset: The index of its first weight in the flat parameters.
        samples: The samples in one pass. It is rounded up to whole tiles, and capped at 256.

    Returns:
        The network, without its parameters.
    """
    table = []
    row = 0
    for n_in, n_out in itertools.pairwise(sizes):
        table.append((n_in, n_out, offset, row))
        offset = offset + (n_in + 1) * n_out
        row = row + n_in
    width = min(-(-samples // WIDTH) * WIDTH, _MAX_SAMPLES)  # rounded up to whole tiles
    scratch = np.zeros(max(n_in * n_out for n_in, n_out, _, _ in table), dtype=np.float32)
    return Net(
        layers=np.array(table, dtype=np.int64),
        relu=relu,
        units=aligned(sum(sizes), width),
        deltas=aligned(sum(sizes), width),
        single=np.zeros(sum(sizes), dtype=np.float32),
        scratch=scratch,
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


@inner(fastmath={"contract"})
def _through_activation(deltas: np.ndarray, values: np.ndarray, relu: bool) -> None:
    """Multiply the deltas in place by the activation's derivative, which follows from its output `values`."""
    if relu:
        for i in range(len(deltas)):
            deltas[i] *= np.float32(values[i] > _ZERO)
    else:
        for i in range(len(deltas)):
            deltas[i] *= _ONE - values[i] * values[i]


@inner(_nrt=True)  # numba's np.dot needs its reference counting
def _blas(a: np.ndarray, b: np.ndarray, product: np.ndarray) -> None:
    np.dot(a, b, product)


@inner(inline="always")
def _shape(net: Net, layer: int) -> tuple[int, int, int, int]:
    return net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2], net.layers[layer, 3]


@inner(inline="always")
def first_output(net: Net) -> int:
    """Locate the outputs among a network's units.

    Args:
        net: The network.

    Returns:
        The row of the first output unit.
    """
    return net.layers[len(net.layers) - 1, 3] + net.layers[len(net.layers) - 1, 0]


@inner(fastmath={"contract", "reassoc"})
def forward_one(net: Net, params: np.ndarray) -> None:
    """Run the forward pass for one sample.

    Args:
        net: The network. The inputs are read from the start of `net.single`, and the outputs are left at its end.
        params: The flat parameters.
    """
    for layer in range(len(net.layers)):
        n_in, n_out, offset, row = _shape(net, layer)
        x = net.single[row : row + n_in]
        y = net.single[row + n_in : row + n_in + n_out]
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
    width = net.units.shape[1]
    for layer in range(len(net.layers)):
        n_in, n_out, offset, row = _shape(net, layer)
        x = net.units[row : row + n_in]
        y = net.units[row + n_in : row + n_in + n_out]
        weights = params[offset : offset + n_in * n_out].reshape(n_out, n_in)
        bias = params[offset + n_in * n_out :]
        if min(n_in, n_out) >= _BLAS_FROM:
            _blas(weights, x, y)
            for j in range(n_out):
                for at in range(j * width, (j + 1) * width, WIDTH):
                    store(y, at, multiply_add(splat(bias[j]), splat(_ONE), load(y, at)))
        else:
            _thin_product(weights, x, bias, y)
        if layer < len(net.layers) - 1:
            _activate(y.reshape(n_out * width), net.relu)


@inner()
def _shallow_backward(net: Net, params: np.ndarray, gradient: np.ndarray) -> None:
    """Backpropagate in registers, for APLR's paper: two inputs, one hidden layer, one output and one tile."""
    n_in = net.layers[0, 0]
    hidden = net.layers[0, 1]
    first = net.layers[0, 2]
    last = net.layers[1, 2]
    first_grad = gradient[first:]
    bias_grad = gradient[first + n_in * hidden :]
    last_grad = gradient[last:]
    weights = params[last:]
    dy = load(net.deltas, (n_in + hidden) * WIDTH)
    x0 = multiply(dy, load(net.units, 0))
    x1 = multiply(dy, load(net.units, WIDTH))
    last_grad[hidden] += total(dy)
    for j in range(hidden):
        h = load(net.units, (n_in + j) * WIDTH)
        derivative = positive(h) if net.relu else multiply_add(multiply(h, splat(-_ONE)), h, splat(_ONE))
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
        gradient: The gradient is added to this array, which has the layout of `params`.
    """
    width = net.units.shape[1]
    if len(net.layers) == 2 and net.layers[0, 0] == 2 and net.layers[1, 1] == 1 and width == WIDTH:
        _shallow_backward(net, params, gradient)
        return
    for layer in range(len(net.layers) - 1, -1, -1):
        n_in, n_out, offset, row = _shape(net, layer)
        x = net.units[row : row + n_in]
        dx = net.deltas[row : row + n_in]
        dy = net.deltas[row + n_in : row + n_in + n_out]
        size = n_in * n_out
        weights = params[offset : offset + size].reshape(n_out, n_in)
        weight_grad = gradient[offset:]
        bias_grad = gradient[offset + size :]
        _sum_rows(dy, bias_grad)
        if min(n_in, n_out) >= _BLAS_FROM:
            _blas(dy, x.T, net.scratch[:size].reshape(n_out, n_in))
            for i in range(size):
                weight_grad[i] += net.scratch[i]
            if layer:
                _blas(weights.T, dy, dx)
        else:
            matrix_grad = weight_grad[:size].reshape(n_out, n_in)
            if n_in < n_out:
                _thin_weight_gradient(x, dy, matrix_grad.T)
            else:
                _thin_weight_gradient(dy, x, matrix_grad)
            if layer:
                _thin_product(weights.T, dy, params[:0], dx)
        if layer:
            _through_activation(dx.reshape(n_in * width), x.reshape(n_in * width), net.relu)


@inner(inline="always")
def _sum_rows(dy: np.ndarray, result: np.ndarray) -> None:
    width = dy.shape[1]
    for j in range(len(dy)):
        tile = load(dy, j * width)
        for at in range(WIDTH, width, WIDTH):
            tile = multiply_add(load(dy, j * width + at), splat(_ONE), tile)
        result[j] += total(tile)


@inner(forceinline=True)
def _thin_weight_gradient(few: np.ndarray, many: np.ndarray, result: np.ndarray) -> None:
    """result += few @ many.T"""
    width = few.shape[1]
    for j in range(len(few)):
        first = load(few, j * width)
        for i in range(len(many)):
            tile = multiply(first, load(many, i * width))
            for at in range(WIDTH, width, WIDTH):
                tile = multiply_add(load(few, j * width + at), load(many, i * width + at), tile)
            result[j, i] += total(tile)


@inner(forceinline=True)
def _thin_product(weights: np.ndarray, source: np.ndarray, bias: np.ndarray, result: np.ndarray) -> None:
    """result = weights @ source + bias, where the bias may be empty. One or two source rows stay in registers."""
    width = source.shape[1]
    for at in range(0, width, WIDTH):
        if len(source) <= 2:
            first = load(source, at)
            last = load(source, (len(source) - 1) * width + at)
            for j in range(len(result)):
                tile = multiply_add(splat(weights[j, 0]), first, splat(bias[j] if len(bias) else _ZERO))
                if len(source) == 2:
                    tile = multiply_add(splat(weights[j, 1]), last, tile)
                store(result, j * width + at, tile)
            continue
        for j in range(len(result)):
            tile = splat(bias[j] if len(bias) else _ZERO)
            for i in range(len(source)):
                tile = multiply_add(splat(weights[j, i]), load(source, i * width + at), tile)
            store(result, j * width + at, tile)
