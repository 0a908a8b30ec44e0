"""The compiler against CasADi and mpmath."""

import os
import signal
import threading

import casadi as ca
import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest
from support.commands import python

from gym_lyapunov.symbolic import Op, Traced, trace
from gym_lyapunov.symbolic.lookup import LookupTable
from gym_lyapunov.symbolic.native import batch
from gym_lyapunov.symbolic.native.engine import Kernel, Processor, host
from gym_lyapunov.symbolic.native.plan import Roles, plan
from gym_lyapunov.symbolic.native.source import module_texts
from gym_lyapunov.symbolic.repetition import record, repeat
from gym_lyapunov.symbolic.scalars import Scalar
from gym_lyapunov.symbolic.tape import LOOP_OPS

SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2, np.inf, -np.inf, np.nan, 1e308, -1e308, 5e-324, 1e-310, 709.7, -745, 1e22, np.pi]
SERIES = ["sin", "cos", "tanh", "exp", "log", "atan"]
UNARY = "sqrt fabs sign floor ceil logic_not log1p expm1 tan asin acos sinh cosh asinh acosh atanh"
WITH_CONSTANTS = [lambda a: a * a, lambda a: 1 / a, lambda a: a + 0.3, lambda a: a * -0.7, lambda a: ca.fmin(a, 2)]
ONE_OPERAND = [getattr(ca, name) for name in UNARY.split()] + WITH_CONSTANTS
BINARY = "plus minus times rdivide lt le eq ne logic_and logic_or fmin fmax power atan2 fmod hypot copysign"
BOTH_ZEROS = (ca.fmin, ca.fmax)  # C leaves open which of 0 and -0 these give


def once(function, points, lanes, optimise=False, processor=None):
    kernel = Kernel(function.tape, Roles(0), lanes, optimise, processor)
    with np.errstate(over="ignore"):
        blocks = batch.to_blocks(kernel, points)
    results = kernel.zeros(len(blocks), 1, function.n_out)
    kernel.run(blocks, kernel.zeros(len(blocks), 1, 0), results)
    return batch.to_rows(results, len(points))[:, 0]


TWO_OPERANDS = [getattr(ca, name) for name in BINARY.split()] + [
    lambda a, b: 0.25 * a + b,
    lambda a, b: ca.if_else(a, b, 0),
]


def every_operation():
    a, b = ca.vertsplit(point := ca.SX.sym("point", 2))
    results = [getattr(ca, name)(a) for name in SERIES] + [f(a) for f in ONE_OPERAND] + [f(a, b) for f in TWO_OPERANDS]
    return Traced.of(point, ca.vertcat(*results, LookupTable([3, 1, 4, 1, 5])(Scalar(a)).sx))


def plainest_processor():
    """This one, without its wider vectors and its fused multiply-add."""
    return Processor(host().triple, "generic", "")


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize("processor", [host, plainest_processor])
@pytest.mark.parametrize(("bits", "tolerance"), [(64, 1e-15), (32, 5e-7)])
def test_every_operation_on_every_pair_of_special_values(bits, tolerance, processor, optimise):
    function = every_operation()
    kind = f"float{bits}"
    assert set(function.tape.code[:, 0]) == set(Op) - set(LOOP_OPS)
    with np.errstate(over="ignore"):
        pairs = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)).T.astype(kind).astype(float)
        expected = function(pairs).astype(kind)
    found = once(function, pairs, processor().lanes(bits, 2), optimise, processor())
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=np.finfo(kind).smallest_subnormal)


@pytest.mark.parametrize("processor", [host, plainest_processor])
@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("name", SERIES)
def test_the_series_are_good_to_four_units_in_the_last_place(name, bits, processor):
    rng = np.random.default_rng(0)
    kind = f"float{bits}"
    sizes = np.r_[10 ** rng.uniform(-30, 8, 300), rng.uniform(0, 4, 500), np.pi / 2 * rng.integers(1, 600, 200)]
    x = np.r_[sizes, 1 + sizes[:300]] if name == "log" else np.r_[sizes, -sizes]
    x = x[np.abs(x) < (80 if name == "exp" else np.inf)].astype(kind).astype(float)
    found = once(trace(getattr(np, name), 1), x[:, None], processor().lanes(bits, 1), processor=processor())[:, 0]
    with mpmath.workdps(40):
        exact = np.array([float(getattr(mpmath, name)(value)) for value in x.tolist()])
    assert (np.abs(found - exact) <= 4 * np.spacing(np.abs(exact).astype(kind))).all()


def random_expressions(rng, size, with_series):
    point = ca.SX.sym("point", 4)
    values = ca.vertsplit(point)
    unary = ONE_OPERAND + [getattr(ca, name) for name in SERIES if with_series]
    for _ in range(size):
        a, b = (values[rng.integers(len(values))] for _ in range(2))
        function = rng.choice(unary + TWO_OPERANDS)
        result = function(a, b) if function in TWO_OPERANDS else function(a)
        values.append(result + 0.25 if function in BOTH_ZEROS else result)
    return point, values[4:]


def random_points(rng):
    ordinary = rng.normal(size=(101, 4)) * 10.0 ** rng.choice([0, 0, 0, 3, -3, 150, -150], (101, 4))
    return np.where(rng.random((101, 4)) < 0.2, rng.choice(SPECIAL, (101, 4)), ordinary)


@pytest.mark.parametrize(("seed", "size"), [*((seed, 120) for seed in range(8)), (8, 1500)])
def test_random_expressions_match_casadi(seed, size):
    """Bit for bit, but for the series. Those come last, to 1e-15, since a later operation can magnify any error."""
    rng = np.random.default_rng(seed)
    (point, values) = random_expressions(rng, size, with_series=False)
    points = random_points(rng)
    function = Traced.of(point, ca.vertcat(*values, *(getattr(ca, rng.choice(SERIES))(each) for each in values[-40:])))
    found = record(function, points, 1, function.n_out)[:, 0]
    expected = function(points)
    np.testing.assert_array_equal(found[:, :size], expected[:, :size])
    np.testing.assert_allclose(found[:, size:], expected[:, size:], rtol=1e-15, atol=5e-324)


@pytest.mark.parametrize("seed", range(3))
def test_one_lane_is_casadi_bit_for_bit_and_no_lane_depends_on_the_others(seed):
    rng = np.random.default_rng(seed)
    (point, values) = random_expressions(rng, 150, with_series=True)
    points = random_points(rng)
    function = Traced.of(point, ca.vertcat(*values))
    np.testing.assert_array_equal(
        once(function, points, function.scalar_kernel(Roles(carried=0)).lanes, True), function(points)
    )
    quick = once(function, points, host().lanes(64, 1))
    optimised = once(function, points[::-1], host().lanes(64, 2), True)
    np.testing.assert_array_equal(quick, optimised[::-1])


@pytest.mark.parametrize(
    "processor",
    [
        Processor("aarch64-unknown-linux-gnu", "neoverse-n1", ""),
        Processor("arm64-apple-darwin", "apple-m1", ""),
        Processor("x86_64-pc-windows-msvc", "haswell", "+avx"),
        Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"),
    ],
    ids=lambda processor: processor.name,
)
def test_it_compiles_for_other_processors(processor):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = processor.target_machine(optimise=True)
    except RuntimeError:
        pytest.skip("this build of LLVM lacks the target")
    tape = every_operation().tape
    module = llvm.parse_assembly(*module_texts(tape, Roles(0), plan(tape, Roles(0)), processor.lanes(64, 2)))
    module.verify()
    assert "atan2" in machine.emit_assembly(module)


@pytest.mark.parametrize("work_per_call", [100, 10**8])
def test_the_time_loop_swaps_keeps_and_records_however_it_is_cut_up(work_per_call, monkeypatch):
    monkeypatch.setattr(batch, "_WORK_PER_CALL", work_per_call)
    monkeypatch.setattr(batch, "_WORK_PER_THREAD", 1)
    points = np.random.default_rng(0).normal(size=(37, 3))
    step = trace(lambda x, k: (x[1], x[0] + np.sqrt(k * k + 1) * x[1], x[0] - k), 2, 1)
    (a, b, k) = points.T
    expected = []
    for _ in range(50):
        expected.append(a - k)
        a, b = b, a + np.sqrt(k * k + 1) * b
    np.testing.assert_array_equal(record(step, points, 50, 1)[..., 0].T, expected)
    final = repeat(trace(lambda x: step(x)[:2], 3), points, 50)
    np.testing.assert_array_equal(final.T, [a, b, k])
    np.testing.assert_allclose(repeat(trace(lambda x: step(x)[:2], 3), points, 0, bits=32), points, rtol=1e-7)


def test_ctrl_c_ends_a_run_that_would_take_days():
    step = trace(lambda x: np.sin(x) + 1, 1)
    repeat(step, np.zeros((64, 1)), 10**5)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        repeat(step, np.zeros((6400, 1)), 10**10)


def test_kernels_that_the_cycle_collector_frees_do_not_crash():
    python(
        "-c",
        """
import gc
import numpy as np
from gym_lyapunov.symbolic import trace
from gym_lyapunov.symbolic.repetition import repeat

for count in range(1, 6):
    step = trace(lambda x: np.sin(x) + count, 1)
    step.cycle = step
    assert repeat(step, np.zeros((1, 1)), 1) == count
    del step
    gc.collect()
""",
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: repeat(trace(lambda x: x[0] + np.arange(3.0), 1), np.ones((4, 1)), 1),
        lambda: record(trace(np.sin, 1), np.ones((4, 1)), 2, 2),
        lambda: repeat(trace(np.sin, 1), np.ones((4, 2)), 1),
        lambda: repeat(trace(np.sin, 1), np.ones((4, 1)), 1, bits=16),
    ],
)
def test_shapes_that_do_not_fit_never_reach_the_machine_code(call):
    with pytest.raises(ValueError, match=r"does not fit|expected 1 values"):
        call()


def test_a_tape_of_several_modules_and_an_interrupt_while_it_compiles(monkeypatch):
    weights = np.random.default_rng(0).normal(size=(60, 60)) / 8
    step = trace(lambda x: np.tanh(x @ weights), 60)
    points = np.ones((3, 60))
    with monkeypatch.context() as patch:
        patch.setattr(llvm.ExecutionEngine, "finalize_object", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            repeat(step, points, 2)
    np.testing.assert_allclose(repeat(step, points, 2), np.tanh(np.tanh(points @ weights) @ weights), atol=1e-14)


def test_a_function_gives_the_same_bits_once_it_has_run_often_enough_to_be_compiled():
    function = trace(lambda x: [np.sin(x[0]) * np.exp(x[1]) / 3, np.where(x[0] > 0, x[0], 2.0) ** 1.7], 2)
    points = np.random.default_rng(0).normal(size=(4, 1500, 2))
    interpreted = function(points)
    assert not function._scalar_kernels
    assert np.array_equal(function(points), interpreted)
    assert function._scalar_kernels
