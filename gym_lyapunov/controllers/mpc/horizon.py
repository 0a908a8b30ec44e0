"""The prediction over the horizon, and the quadratic cost of the moves of the inputs.

The cost is in velocity form: it weighs the errors, the states' rates of change, and the inputs' moves. All three vanish
at the equilibrium that is wanted, wherever that lies, so none has to be computed.
"""

import math
from collections import defaultdict
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from gym_lyapunov.controllers.mpc.model import LocalModel, PredictionModel
from gym_lyapunov.errors import InputError, finite_array
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector, array
from gym_lyapunov.symbolic.cholesky import inverse_factor

_MOST_MOVES = 8
_LONGEST_BLOCK = 4096  # samples


class Predicted(NamedTuple):
    """The plant at one time of the horizon. Each matrix maps 1, followed by all the moves, to its values.

    Attributes:
        time: In samples from the estimate.
        rate: The state's rate of change.
        x: The change of the state since the estimate.
        u: The change of the input since the last sample.
    """

    time: int
    rate: Vector
    x: Vector
    u: Vector


class Horizon(Strict):
    """The blocks over which the input is held, and the weights of the cost. Time is in samples.

    Attributes:
        blocks: The length of each. The input moves at its start, and the cost is taken at its end.
        error_weights: On the square of each error, in each sample.
        rate_weights: On the square of each state's rate of change, in each sample.
        move_weights: On the square of each input's move, which is divided by the length of its block.
        effect_weights: On the square of the change that a move makes in each state's rate, likewise. Where the plant's
            gain is higher, moves then cost more, so the loop keeps its speed.
        terminal: The weight on the rates followed by the errors at the end, which stands for the cost beyond the
            horizon. It is that of the nominal equilibrium, from which `riccati_step` starts.
        largest_errors: Each error is cut off at this size, which limits the speed at which it is closed.
    """

    blocks: Annotated[
        tuple[Annotated[int, Field(ge=1, le=_LONGEST_BLOCK)], ...], Field(min_length=1, max_length=_MOST_MOVES)
    ]
    error_weights: Numbers
    rate_weights: Numbers
    move_weights: Numbers
    effect_weights: Numbers
    terminal: Numbers
    largest_errors: Numbers

    def check(self, n_states: int, n_inputs: int, n_errors: int) -> None:
        """Refuse shapes and weights that do not fit a controller.

        Args:
            n_states: The number of the plant's states.
            n_inputs: The number of inputs.
            n_errors: The number of errors.
        """
        sizes = {"error_weights": n_errors, "rate_weights": n_states, "move_weights": n_inputs}
        for name, size in {**sizes, "effect_weights": n_states, "largest_errors": n_errors}.items():
            if finite_array(f"horizon.{name}", getattr(self, name), (size,)).min() <= 0:
                raise InputError(f"horizon.{name} must be positive")
        finite_array("horizon.terminal", self.terminal, (n_states + n_errors,) * 2)

    def predicted(self, model: PredictionModel, local: LocalModel, by_age: Vector) -> list[Predicted]:
        """Predict the plant at the end of each block, once that block's move has reached every state.

        Args:
            model: Gives the delays.
            local: The plant's model at the estimate.
            by_age: The inputs for which that was made: the last one in place of this sample's, and then the past ones.

        Returns:
            A prediction for each block.
        """
        n, m = local.by_input.shape
        n_columns = 1 + m * len(self.blocks)
        starts = np.cumsum([0, *self.blocks[:-1]]).tolist()
        moves = np.eye(n_columns)[1:].reshape(len(starts), m, n_columns)
        past_moves = {
            -age: np.outer(by_age[age] - by_age[age + 1], np.eye(n_columns)[0]) for age in range(1, model.n_past)
        }
        jumps: dict[int, Vector] = defaultdict(lambda: np.zeros((n, n_columns)))  # of the rate, by their times
        for delay, fractions in enumerate(model.fractions_by_age()):
            for start, move in [*past_moves.items(), *zip(starts, moves, strict=True)]:
                is_in_the_rate_already = start < 0 and start + delay <= 0
                if fractions.any() and not is_in_the_rate_already:
                    jumps[start + delay] = jumps[start + delay] + (fractions * local.by_input) @ move
        ends = (np.cumsum(self.blocks) + math.ceil(model.delays.max())).tolist()
        rate = np.outer(local.rate, np.eye(n_columns)[0])
        x = np.zeros((n, n_columns))
        now = 0
        found = []
        for time in sorted({*jumps, *ends}):
            if time > now:
                transition = local.over(time - now)
                x = x + transition.integral @ rate
                rate = transition.matrix @ rate
                now = time
            if time in ends:
                block = ends.index(time)
                found.append(Predicted(time, rate, x, moves[: block + 1].sum(axis=0)))
            rate = rate + jumps[time]
        return found

    def move_cost(self, local: LocalModel) -> Vector:
        """Compute the weight on a move that is held for one sample.

        Args:
            local: The plant's model.

        Returns:
            A matrix of shape (n_inputs, n_inputs).
        """
        effect = local.by_input
        return self.move_weights[:, None] * np.eye(effect.shape[1]) + (self.effect_weights * effect.T) @ effect

    def cost(self, local: LocalModel, deviations: list[Vector], usual_move: Vector, terminal: Vector) -> Vector:
        """Add up the cost of the moves.

        Args:
            local: The plant's model.
            deviations: For each block, the matrix from (1, the moves) to the rates and then the errors at its end.
            usual_move: The move in each sample with which the inputs follow the set-points' path.
            terminal: The weight on the deviations at the end of the last block.

        Returns:
            The matrix of the quadratic form in (1, the moves).
        """
        weights = np.concatenate([self.rate_weights, self.error_weights])
        *earlier, last = deviations
        total = last.T @ (terminal @ last)
        for length, deviation in zip(self.blocks, earlier, strict=False):
            total = total + (length * weights * deviation.T) @ deviation
        per_sample = self.move_cost(local)
        size = len(total)
        for length, selection in zip(self.blocks, np.eye(size)[1:].reshape(len(self.blocks), -1, size), strict=True):
            move = selection - np.outer(length * usual_move, np.eye(size)[0])
            total = total + move.T @ (per_sample / length) @ move
        return array(total)

    def riccati_step(self, terminal: Vector, local: LocalModel, error_rows: Vector) -> Vector:
        """Take a step of the Riccati recursion, so that the terminal weight follows the operating point.

        Args:
            terminal: The weight so far.
            local: The plant's model.
            error_rows: The derivatives of the errors by the state and the input.

        Returns:
            The cost of one more block of the last one's length, and then of `terminal`.
        """
        length = self.blocks[-1]
        a, b = velocity_form(local, error_rows, length)
        move_cost = self.move_cost(local) / length
        weighted = terminal @ b
        factor = inverse_factor(move_cost + b.T @ weighted)
        gain = factor @ (factor.T @ (weighted.T @ a))
        closed = a - b @ gain
        running = length * np.concatenate([self.rate_weights, self.error_weights])[:, None] * np.eye(len(a))
        return running + closed.T @ (terminal @ closed) + gain.T @ (move_cost @ gain)


def velocity_form(local: LocalModel, error_rows: Vector, length: int) -> tuple[Vector, Vector]:
    """Model the rates and the errors over a block.

    Args:
        local: The plant's model.
        error_rows: The derivatives of the errors by the state and the input.
        length: That of the block, in samples.

    Returns:
        The matrices to the rates and errors at its end: from those at its start, and from the move there.
    """
    transition = local.over(length)
    n, m = local.by_input.shape
    by_state, direct = np.split(error_rows, [n], axis=1)
    by_rate = np.vstack([transition.matrix, by_state @ transition.integral])
    a = np.hstack([by_rate, np.eye(len(by_rate))[:, n:]])
    return a, by_rate @ local.by_input + np.vstack([np.zeros((n, m)), direct])
