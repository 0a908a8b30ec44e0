"""Our envs under SB3's wrappers, as the plain arrays that a kernel steps, and back again.

A lane is one env of the batch. The kernel sums some of each step's outputs over each episode, and from those sums
the wrappers are brought to where their own `step` would have left them.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from gym_lyapunov.symbolic import Layout
from gym_lyapunov.symbolic.programs import program_of, registers_of
from sb3_ext.backend.mirroring import Chain
from sb3_ext.backend.wrapped import ENV_REWARD, WrappedModel, constants_of
from sb3_ext.compiled.plants import FINISHED, LANE, LENGTH, STEPS, TOTALS, Envs
from sb3_ext.envs.vec_env import EpisodeLog
from sb3_ext.envs.vector_rewards import UNSHAPED, MinReturn, layers

_BATCH_ARRAYS = ("memory", "obs", "elapsed", "streams")
_DIGITS = 6  # as SB3's monitors round


class _Sums(NamedTuple):
    """The outputs of a step that are summed over each episode."""

    reward: np.ndarray  # the env's reward, which may be a vector
    unshaped: np.ndarray  # each objective's reward, if the learner tracks them
    logged: np.ndarray  # one for each `EpisodeLog`
    env_reward: np.ndarray  # the reward beneath a reward wrapper, if there is one


class Lanes:
    """The state of a vector env as arrays for a kernel. `gather` reads it, and `write_back` returns it.

    Args:
        env: The vector env, with its wrappers.
        chains: Its `compiled_chains`.
        key: The entry of `info` with the rewards to learn from. None means the env's reward.
        reward_scale: The factor on each of those rewards, of shape (objectives,).
        capacity: The largest number of episodes that can end in one call of a kernel.

    Attributes:
        arrays: What the kernels step.
    """

    def __init__(
        self, env: VecEnv, chains: list[Chain], key: str | None, reward_scale: np.ndarray, capacity: int
    ) -> None:
        self._chains = chains
        self._batches = [chain.core.batch for chain in self._chains]
        self._monitors = [[layer for layer in chain.layers if isinstance(layer, Monitor)] for chain in self._chains]
        self._min_returns = [
            [layer for layer in chain.layers if isinstance(layer, MinReturn) and layer not in chain.beneath]
            for chain in chains
        ]
        self._vec_monitors = [layer for layer in layers(env) if isinstance(layer, VecMonitor)]
        self._logs = [layer for layer in layers(env) if isinstance(layer, EpisodeLog)]
        self._wrappers = [chain.wrapper for chain in chains if chain.wrapper is not None]
        self._constants = self._present_constants()
        model = self._batches[0].model
        wrapper = chains[0].traced_wrapper
        # The traced functions own the machine code, so they are kept.
        self._traced = model if wrapper is None else WrappedModel(model, wrapper, chains[0].inner_time_limit)
        self._vector_valued = isinstance(self._traced.advance.layout["reward"], slice)
        advance = program_of(self._traced.advance)
        begin = program_of(self._traced.begin)
        registers = partial(registers_of, self._traced.advance)
        obs = np.zeros((env.num_envs, len(registers("obs"))), dtype=np.float32)
        tracked = _Sums(
            reward=registers("reward"),
            unshaped=registers(UNSHAPED) if key else np.zeros(0, dtype=np.int64),
            logged=np.array([registers(log.key or "reward")[0] for log in self._logs], dtype=np.int64),
            env_reward=registers(ENV_REWARD) if self._wrappers else np.zeros(0, dtype=np.int64),
        )
        self._sums = Layout(_Sums, **{name: len(places) for name, places in tracked._asdict().items()})
        self.arrays = Envs(
            begin=begin,
            advance=advance,
            registers=np.zeros(max(begin.n_registers, advance.n_registers)),
            n_draws=model.n_draws,
            time_limit=self._chains[0].time_limit,
            terminated=int(registers("terminated")[0]),
            rewards=registers(key or "reward"),
            reward_scale=np.array(reward_scale, dtype=np.float64),
            tracked=self._sums.join(tracked),
            n_paid=len(tracked.reward),
            paid=np.zeros(env.num_envs),
            outcomes=np.zeros(env.num_envs, dtype=np.int64),
            last_obs=np.zeros_like(obs),
            totals=np.zeros((env.num_envs, self._sums.size)),
            episodes=np.zeros((capacity, TOTALS + self._sums.size)),
            counts=np.zeros(2, dtype=np.int64),
            memory=np.zeros((env.num_envs, len(registers("memory")))),
            obs=obs,
            elapsed=np.zeros(env.num_envs, dtype=np.int64),
            streams=np.zeros(env.num_envs, dtype=np.uint64),
        )

    def _present_constants(self) -> object:
        return constants_of(tuple(dict.fromkeys(wrapper.functions for wrapper in self._wrappers)))

    @property
    def is_current(self) -> bool:
        """Whether all that the reward wrappers' functions refer to is still as it was traced."""
        try:
            return bool(self._present_constants() == self._constants)
        except TypeError:
            return False

    def _batch_parts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each array of each batch, with the view of the kernel's array that stands for it."""
        for name in _BATCH_ARRAYS:
            whole = getattr(self.arrays, name)
            for batch, rows in zip(self._batches, whole.reshape(len(self._batches), -1, *whole.shape[1:]), strict=True):
                own = getattr(batch, name)
                yield own, rows[..., : own.shape[-1]]

    def gather(self, running: np.ndarray | None = None) -> Envs:
        """Copy the current state of the envs and their wrappers into the arrays.

        Args:
            running: The unshaped returns of the episodes in progress, of shape (envs, objectives), if they are tracked.

        Returns:
            The arrays, with their counters at zero.
        """
        arrays = self.arrays
        sums = self._sums.split(self.arrays.totals)
        for own, rows in self._batch_parts():
            rows[:] = own
        model = self._batches[0].model
        if (traced := self._chains[0].traced_wrapper) is not None:
            memories = np.array([wrapper.memory for wrapper in self._wrappers])
            arrays.memory[:, model.layout.size :] = np.column_stack([memories, arrays.elapsed])
            arrays.obs[:, model.n_observations :] = traced.progress(memories)
        arrays.counts[:] = 0
        if running is not None:
            sums.unshaped[:] = running
        for vec_monitor in self._vec_monitors:
            sums.reward[:, 0] = vec_monitor.episode_returns
        for column, log in enumerate(self._logs):
            sums.logged[:, column] = log.running[:, 1]
        for lane, chain in enumerate(self._chains):
            for wrapper in self._min_returns[lane] if self._vector_valued else []:
                sums.reward[lane] = 0.0 if wrapper.totals is None else wrapper.totals
            for monitor in self._monitors[lane]:
                if monitor in chain.beneath:
                    sums.env_reward[lane] = sum(monitor.rewards)
                elif not self._vector_valued:
                    sums.reward[lane] = sum(monitor.rewards)
        return arrays

    def write_back(self, algorithm: BaseAlgorithm, running: np.ndarray | None = None) -> np.ndarray:
        """Copy the state from the arrays to the envs, their wrappers and the algorithm.

        Args:
            algorithm: It gets the last observations, and the records of finished episodes.
            running: If given, it is overwritten with the unshaped returns of the episodes in progress.

        Returns:
            The unshaped returns of the finished episodes, of shape (episodes, objectives). Without a `key` it has no
            columns.
        """
        arrays = self.arrays
        sums = self._sums.split(self.arrays.totals)
        for own, rows in self._batch_parts():
            own[:] = rows
        for wrapper, memory in zip(self._wrappers, arrays.memory, strict=False):
            wrapper.remember(memory[self._batches[0].model.layout.size : -1].copy())
        algorithm._last_obs = arrays.obs.copy()
        algorithm._last_episode_starts = arrays.elapsed == 0
        if running is not None:
            running[:] = sums.unshaped
        self._write_running_episodes(sums)
        return self._write_finished_episodes(algorithm)

    def _write_running_episodes(self, sums: _Sums) -> None:
        elapsed = self.arrays.elapsed
        returns = sums.reward.min(axis=1)
        for vec_monitor in self._vec_monitors:
            vec_monitor.episode_returns[:] = returns
            vec_monitor.episode_lengths[:] = elapsed
        for column, log in enumerate(self._logs):
            log.running = np.column_stack([elapsed, sums.logged[:, column] if log.key else returns])
        for lane, chain in enumerate(self._chains):
            steps = int(elapsed[lane])
            for monitor in self._monitors[lane]:  # it reads only the sum and the length of its list
                so_far = sums.env_reward[lane, 0] if monitor in chain.beneath else returns[lane]
                monitor.rewards = [float(so_far), *[0.0] * (steps - 1)] if steps else []
                monitor.total_steps += int(self.arrays.counts[STEPS])
            for wrapper in self._min_returns[lane]:
                wrapper.totals = sums.reward[lane].copy() if self._vector_valued else None
            for limit in chain.time_limits:
                limit._elapsed_steps = steps  # type: ignore[assignment]

    def _write_finished_episodes(self, algorithm: BaseAlgorithm) -> np.ndarray:
        episodes = self.arrays.episodes[: self.arrays.counts[FINISHED]]
        sums = self._sums.split(episodes[:, TOTALS:])
        lengths = episodes[:, LENGTH]
        returns = sums.reward.min(axis=1)
        env_returns = sums.env_reward.sum(axis=1)
        for lane, length, *totals in np.column_stack([episodes[:, LANE], lengths, returns, env_returns]).tolist():
            self._report(algorithm, int(lane), int(length), *totals)
        for column, log in enumerate(self._logs):
            log.episodes += np.column_stack([lengths, sums.logged[:, column] if log.key else returns]).tolist()
        return sums.unshaped

    def _report(self, algorithm: BaseAlgorithm, lane: int, length: int, outer: float, inner: float) -> None:
        """Do what each monitor does at the end of an episode. The outermost one's record reaches the algorithm.

        A monitor beneath a reward wrapper records the `inner` return, and any other the `outer` one.
        """
        chain = min(lane, len(self._chains) - 1)  # a batched env has one chain for all lanes
        monitors: list[Monitor | VecMonitor] = [*reversed(self._monitors[chain]), *reversed(self._vec_monitors)]
        for monitor in monitors:
            total = inner if monitor in self._chains[chain].beneath else outer
            record = {"r": round(total, _DIGITS), "l": length, "t": round(time.time() - monitor.t_start, _DIGITS)}
            if isinstance(monitor, Monitor):
                monitor.episode_returns.append(total)
                monitor.episode_lengths.append(length)
                monitor.episode_times.append(record["t"])
            else:
                monitor.episode_count += 1
            if monitor.results_writer:
                monitor.results_writer.write_row(record)
        if monitors and algorithm.ep_info_buffer is not None:
            algorithm.ep_info_buffer.append(record)
