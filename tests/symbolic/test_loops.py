"""Loops and stored formulas, against plain Python."""

import pickle

import numpy as np
import pytest

from gym_lyapunov import InputError
from gym_lyapunov.errors import located
from gym_lyapunov.symbolic import Traced, array, trace
from gym_lyapunov.symbolic.loops import while_loop
from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.symbolic.rewriting import in_single_precision
from gym_lyapunov.symbolic.stored import Formulas


def collatz(state, factor):
    _, number, count = state
    following = np.where(number % 2 == 0, number / 2, factor * number + 1)
    return array([following != 1, following, count + 1])


def plain_count(number, most):
    count = 0
    while number != 1 and count < most:
        number = number // 2 if number % 2 == 0 else 3 * number + 1
        count += 1
    return count


def counting(most):
    def step(total, number):
        three = np.minimum(3 * number[0], 3)  # a value from outside the loop
        return total + while_loop(lambda state: collatz(state, three), array([number[0] != 1, number[0], 0.0]), most)[2]

    return trace(step, 1, 1)


@pytest.mark.parametrize("most", [7, 200])
def test_each_run_takes_its_own_number_of_iterations_up_to_the_most(most):
    numbers = np.arange(1.0, 71)
    expected = np.array([plain_count(int(number), most) for number in numbers])
    step = pickle.loads(pickle.dumps(counting(most)))
    points = np.column_stack([np.zeros(len(numbers)), numbers])
    assert step(points)[:, 0].tolist() == expected.tolist()
    for bits in (32, 64):
        assert repeat(step, points, 3, bits)[:, 0].tolist() == (3 * expected).tolist()
    assert step.tape.longest_length > most * len(step.tape.loops[0].body.code)
    step.compiled(Roles(carried=1)).kernel_for(64, 10**7)  # from here on, the optimised kernel runs
    assert repeat(step, points, 1)[:, 0].tolist() == expected.tolist()


def test_a_loop_has_no_derivative_and_counts_in_the_digest():
    assert counting(7).jacobian(np.array([0.0, 6.0])).tolist() == [[1, 0]]
    assert counting(7).tape.digest() == counting(7).tape.digest() != counting(8).tape.digest()


def test_single_precision_reaches_into_a_loop():
    adding = trace(lambda first: while_loop(lambda state: state + np.array([0, 1e-8]), first, 100), 2)
    assert adding(np.ones(2))[1] == pytest.approx(1 + 1e-6, abs=1e-12)
    assert Traced(in_single_precision(adding.function), {})(np.ones(2))[1] == 1


def test_stored_formulas_give_the_values_of_the_function():
    def function(x):
        return (
            np.where(x[0] < x[1], np.arctan2(x[0], x[1]), -(x[0] ** 3.0)),
            np.clip(2 * x[0] + x[1], 0, np.inf),
            x[1],
            4,
        )

    stored = Formulas.model_validate_json(Formulas.of(trace(function, 2)).model_dump_json())
    for point in np.random.default_rng(0).normal(size=(20, 2)):
        assert stored.traced(point) == pytest.approx(np.array(function(point)), rel=1e-14)


@pytest.mark.parametrize(
    ("instruction", "message"),
    [(("add", 0, 1, 0), "before it is computed"), (("system", 0, 0, 0), "unknown operation")],
)
def test_formulas_that_were_tampered_with_are_refused(instruction, message):
    with pytest.raises(InputError, match=message), located(""):
        Formulas(n_arguments=1, instructions=[instruction], results=[1])


def test_forward_derivatives_beside_a_loop_are_those_of_the_rest():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(3, 3)), rng.normal(size=(5, 3))

    def idle(x):
        return while_loop(lambda state: state * x[0], array([x[0] > 9, 0.0, x[1]]), 3)[1]

    def function(x, zero):
        return np.sin(b @ x) * np.tanh(a @ x).sum() + zero(np.sin(a @ x)) * np.cos(b @ x) + zero(x)

    point = np.array([1, 2, 0.5])
    expected = trace(lambda x: function(x, lambda _: 0.0), 3).jacobian(point)
    assert trace(lambda x: function(x, idle), 3).jacobian(point) == pytest.approx(expected)
