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
_ZERO, _HALF, _ONE = map(np.float32, [0, 0.5, 1])

# The rational approximation of tanh that Eigen uses for float32, good to a few units in the last place.
_TANH_LIMIT = np.float32(7.90531110763549805)
_P1, _P3, _P5, _P7 = map(
    np.float32, [4.89352455891786e-03, 6.37261928875436e-04, 1.48572235717979e-05, 5.12229709037114e-08]
)
_P9, _P11, _P13 = map(np.float32, [-8.60467152213735e-11, 2.00018790482477e-13, -2.76076847742355e-16])
_Q0, _Q2, _Q4, _Q6 = map(
    np.float32, [4.89352518554385e-03, 2.26843463243900e-03, 1.18534705686654e-04, 1.19825839466702e-06]
)


class Net(NamedTuple):
    """An MLP's shape and working space. Its parameters lie in a flat array: each weight matrix, then its bias."""

    layers: np.ndarray  # (layers, 4) int64: inputs, outputs, offset of the weights, row of the first input
    relu: bool
    units: np.ndarray  # (all units, samples) float32: the inputs first and the outputs last
    slopes: np.ndarray  # the loss's derivative by each unit, in the same layout
    single: np.ndarray  # (all units,) for one sample
    scratch: np.ndarray  # room for the largest weight matrix


def aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    raw = np.zeros(rows * columns + 16, dtype=np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def make_net(sizes: list[int], relu: bool, offset: int, samples: int) -> Net:
    """A net with these layer sizes, whose parameters start at `offset`, that takes up to `samples` at a time."""
    table = []
    row = 0
    for n_in, n_out in itertools.pairwise(sizes):
        table.append((n_in, n_out, offset, row))
        offset = offset + (n_in + 1) * n_out
        row = row + n_in
    width = min(-(-samples // WIDTH) * WIDTH, 256)
    scratch = np.zeros(max(n_in * n_out for n_in, n_out, _, _ in table), dtype=np.float32)
    space = aligned(sum(sizes), width), aligned(sum(sizes), width), np.zeros(sum(sizes), dtype=np.float32)
    return Net(np.array(table, dtype=np.int64), relu, *space, scratch)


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
        above = x * (_P1 + s * (_P3 + s * (_P5 + s * (_P7 + s * (_P9 + s * (_P11 + s * _P13))))))
        values[i] = above / (_Q0 + s * (_Q2 + s * (_Q4 + s * _Q6)))


@inner(fastmath={"contract"})
def _through_activation(slopes: np.ndarray, values: np.ndarray, relu: bool) -> None:
    if relu:
        for i in range(len(slopes)):
            slopes[i] *= np.float32(values[i] > _ZERO)
    else:
        for i in range(len(slopes)):
            slopes[i] *= _ONE - values[i] * values[i]


@inner(_nrt=True)  # numba's np.dot needs its reference counting
def _blas(a: np.ndarray, b: np.ndarray, product: np.ndarray) -> None:
    np.dot(a, b, product)


@inner(inline="always")
def _shape(net: Net, layer: int) -> tuple[int, int, int, int]:
    return net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2], net.layers[layer, 3]


@inner(inline="always")
def first_output(net: Net) -> int:
    """The row of the first output unit."""
    return net.layers[len(net.layers) - 1, 3] + net.layers[len(net.layers) - 1, 0]


@inner(fastmath={"contract", "reassoc"})
def forward_one(net: Net, params: np.ndarray) -> None:
    """From the inputs at the start of `net.single` to the outputs at its end."""
    for layer in range(len(net.layers)):
        n_in, n_out, offset, row = _shape(net, layer)
        x = net.single[row : row + n_in]
        y = net.single[row + n_in : row + n_in + n_out]
        weights = params[offset : offset + n_in * n_out].reshape(n_out, n_in)
        bias = params[offset + n_in * n_out :]
        if n_in < 8:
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
    """From the first rows of `net.units` to the last."""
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
    """Two inputs, one hidden layer, one output and one tile of samples, as in the paper, all in registers."""
    n_in = net.layers[0, 0]
    hidden = net.layers[0, 1]
    first = net.layers[0, 2]
    last = net.layers[1, 2]
    by_first = gradient[first:]
    by_bias = gradient[first + n_in * hidden :]
    by_last = gradient[last:]
    weights = params[last:]
    dy = load(net.slopes, (n_in + hidden) * WIDTH)
    x0 = multiply(dy, load(net.units, 0))
    x1 = multiply(dy, load(net.units, WIDTH))
    by_last[hidden] += total(dy)
    for j in range(hidden):
        h = load(net.units, (n_in + j) * WIDTH)
        slope = positive(h) if net.relu else multiply_add(multiply(h, splat(-_ONE)), h, splat(_ONE))
        a, b, c, d = totals(multiply(h, dy), multiply(slope, dy), multiply(slope, x0), multiply(slope, x1))
        by_last[j] += a
        by_bias[j] += weights[j] * b
        by_first[2 * j] += weights[j] * c
        by_first[2 * j + 1] += weights[j] * d


@inner()
def backward(net: Net, params: np.ndarray, gradient: np.ndarray) -> None:
    """Add to `gradient`, from the slopes of the output rows. Unused samples must have slopes of zero."""
    width = net.units.shape[1]
    if len(net.layers) == 2 and net.layers[0, 0] == 2 and net.layers[1, 1] == 1 and width == WIDTH:
        _shallow_backward(net, params, gradient)
        return
    for layer in range(len(net.layers) - 1, -1, -1):
        n_in, n_out, offset, row = _shape(net, layer)
        x = net.units[row : row + n_in]
        dx = net.slopes[row : row + n_in]
        dy = net.slopes[row + n_in : row + n_in + n_out]
        size = n_in * n_out
        weights = params[offset : offset + size].reshape(n_out, n_in)
        by_weight = gradient[offset:]
        by_bias = gradient[offset + size :]
        _sum_rows(dy, by_bias)
        if min(n_in, n_out) >= _BLAS_FROM:
            _blas(dy, x.T, net.scratch[:size].reshape(n_out, n_in))
            for i in range(size):
                by_weight[i] += net.scratch[i]
            if layer:
                _blas(weights.T, dy, dx)
        else:
            slopes = by_weight[:size].reshape(n_out, n_in)
            if n_in < n_out:
                _thin_weight_slopes(x, dy, slopes.T)
            else:
                _thin_weight_slopes(dy, x, slopes)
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
def _thin_weight_slopes(few: np.ndarray, many: np.ndarray, result: np.ndarray) -> None:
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
                store(
                    result, j * width + at, multiply_add(splat(weights[j, 1]), last, tile) if len(source) == 2 else tile
                )
            continue
        for j in range(len(result)):
            tile = splat(bias[j] if len(bias) else _ZERO)
            for i in range(len(source)):
                tile = multiply_add(splat(weights[j, i]), load(source, i * width + at), tile)
            store(result, j * width + at, tile)
