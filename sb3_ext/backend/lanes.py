"""Our envs under SB3's wrappers, as the plain arrays that a kernel steps, and back again."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor, VecNormalize

from gym_lyapunov import wrappers
from gym_lyapunov.envs import PlantEnv
from gym_lyapunov.envs.model import EnvModel
from sb3_ext.compiled.plants import LANE, LENGTH, TOTALS, Envs
from sb3_ext.provenance import env_model
from sb3_ext.snapshot import Resumable
from sb3_ext.vec_env import EpisodeLog, PlantVecEnv
from sb3_ext.vector_rewards import UNSHAPED, MinReturn, layers

_MIRRORED = (
    EpisodeLog,
    VecMonitor,
    Monitor,
    MinReturn,
    Resumable,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)
_STEPPED = (
    VecNormalize,
    SubprocVecEnv,
    wrappers.LyapunovReward,
    wrappers.FuzzyReward,
    wrappers.LyapunovFuzzyReward,
    wrappers.SatisfactionReward,
)
_BATCH = ("memory", "obs", "elapsed", "streams")


def _chains(env: VecEnv) -> list[list[Any]]:
    """For each single env within reach, or once for a batched one, every layer from the outside in."""
    outer = layers(env)
    return [outer + layers(single) for single in outer[-1].envs] if isinstance(outer[-1], DummyVecEnv) else [outer]


def _is_time_limit(layer: Any) -> bool:
    return isinstance(layer, gym.wrappers.TimeLimit) and type(layer).__name__ in ("TimeLimit", "PatchedTimeLimit")


def _mirrored(layer: Any) -> bool:
    """Whether the kernel and `Lanes` together do all that this layer would."""
    if isinstance(layer, PlantEnv):
        return type(layer).step is PlantEnv.step and type(layer).reset is PlantEnv.reset
    return type(layer) in (*_MIRRORED, DummyVecEnv, PlantVecEnv) or _is_time_limit(layer)


def unknown_wrapper(env: VecEnv) -> str | None:
    """The name of a layer that we do not know, around one of our envs."""
    if env_model(env.unwrapped) is None:
        return None
    unknown = (layer for chain in _chains(env) for layer in chain if not (_mirrored(layer) or type(layer) in _STEPPED))
    return next((type(layer).__name__ for layer in unknown), None)


def _time_limit(chain: list[Any]) -> int:
    return int(min([chain[-1].time_limit, *(layer._max_episode_steps for layer in chain if _is_time_limit(layer))]))


def compilable(env: VecEnv, key: str | None) -> bool:
    """Whether a kernel can take the env's steps, when the rewards to learn from are `info[key]`."""
    chains = _chains(env)
    for layer in (layer for chain in chains for layer in chain):
        if not _mirrored(layer) or getattr(layer, "render_mode", None) == "human":
            return False
        if isinstance(layer, Monitor | VecMonitor) and (layer.info_keywords or vars(layer).get("reset_keywords")):
            return False
    if not all(isinstance(chain[-1], PlantEnv | PlantVecEnv) for chain in chains):
        return False
    models = [chain[-1].batch.model for chain in chains]
    alike = (
        len({(model.digest, _time_limit(chain), len(chain)) for model, chain in zip(models, chains, strict=True)}) == 1
    )
    logged = {layer.key or "reward" for layer in chains[0] if isinstance(layer, EpisodeLog)}
    return (
        alike
        and logged <= models[0].advance.layout.keys()
        and (not models[0].vector_valued if key is None else key in models[0].advance.layout)
    )


class Lanes:
    """The state of a compilable env. `take` copies it into arrays, and `give` returns it with all statistics."""

    def __init__(self, env: VecEnv, key: str | None, reward_scale: np.ndarray, capacity: int) -> None:
        chains = _chains(env)
        self._batches = [chain[-1].batch for chain in chains]
        self._inner = [
            [layer for layer in chain if isinstance(layer, Monitor | MinReturn) or _is_time_limit(layer)]
            for chain in chains
        ]
        self._outer = [layer for layer in layers(env) if isinstance(layer, VecMonitor)]
        self._logs = [layer for layer in layers(env) if isinstance(layer, EpisodeLog)]
        self.model: EnvModel = self._batches[0].model
        advance, begin = self.model.advance, self.model.begin

        def registers(name: str) -> np.ndarray:
            return np.atleast_1d(advance.tape.outputs[advance.layout[name]]).astype(np.int64)

        groups: list[Any] = [
            registers("reward"),
            registers(UNSHAPED) if key else [],
            *(registers(log.key or "reward")[:1] for log in self._logs),
        ]
        tracked, ends = np.concatenate(groups).astype(np.int64), np.cumsum(list(map(len, groups)))
        self._paid, self._plain, self._logged = slice(ends[0]), slice(ends[0], ends[1]), slice(ends[1], None)
        self.arrays = Envs(
            begin=begin.tape,
            advance=advance.tape,
            registers=np.zeros(max(begin.tape.n_registers, advance.tape.n_registers)),
            n_draws=self.model.n_draws,
            time_limit=_time_limit(chains[0]),
            terminated=int(registers("terminated")[0]),
            rewards=registers(key or "reward"),
            reward_scale=np.array(reward_scale, dtype=np.float64),
            tracked=tracked,
            totals=np.zeros((env.num_envs, len(tracked))),
            episodes=np.zeros((capacity, TOTALS + len(tracked))),
            counts=np.zeros(3, dtype=np.int64),
            **{name: np.concatenate([getattr(batch, name) for batch in self._batches]) for name in _BATCH},
        )

    def take(self, running: np.ndarray | None = None) -> Envs:
        """The arrays, brought up to date. `running` holds each lane's unshaped returns so far."""
        arrays = self.arrays
        for name in _BATCH:
            np.concatenate([getattr(batch, name) for batch in self._batches], out=getattr(arrays, name))
        arrays.counts[:] = 0
        if running is not None:
            arrays.totals[:, self._plain] = running
        for monitor in self._outer:
            arrays.totals[:, 0] = monitor.episode_returns
        for log, column in zip(self._logs, arrays.totals[:, self._logged].T, strict=True):
            column[:] = log.running[:, 1]
        for lane, inner in enumerate(self._inner):
            for layer in inner:
                if isinstance(layer, MinReturn) and self.model.vector_valued:
                    arrays.totals[lane, self._paid] = 0.0 if layer.totals is None else layer.totals
                elif isinstance(layer, Monitor) and not self.model.vector_valued:
                    arrays.totals[lane, 0] = sum(layer.rewards)
        return arrays

    def give(self, algorithm: Any, running: np.ndarray | None = None) -> np.ndarray:
        """Hand the state back to the envs and the algorithm. Gives the finished episodes' unshaped returns."""
        arrays = self.arrays
        for name in _BATCH:
            for batch, part in zip(self._batches, getattr(arrays, name).reshape(len(self._batches), -1), strict=True):
                getattr(batch, name).flat = part
        paid = arrays.totals[:, self._paid]
        if running is not None:
            running[:] = arrays.totals[:, self._plain]
        for monitor in self._outer:
            monitor.episode_returns[:], monitor.episode_lengths[:] = paid.min(axis=1), arrays.elapsed
        for lane, inner in enumerate(self._inner):
            elapsed = int(arrays.elapsed[lane])
            for layer in inner:
                if isinstance(layer, Monitor):
                    layer.rewards = [float(paid[lane].min()), *[0.0] * (elapsed - 1)][:elapsed]
                    layer.total_steps += int(arrays.counts[1])
                elif isinstance(layer, MinReturn):
                    layer.totals = paid[lane].copy() if self.model.vector_valued else None
                else:
                    layer._elapsed_steps = elapsed
        algorithm._last_obs, algorithm._last_episode_starts = arrays.obs.copy(), arrays.elapsed == 0
        episodes = arrays.episodes[: arrays.counts[0]]
        totals = episodes[:, TOTALS:]
        returns = totals[:, self._paid].min(axis=1)
        for lane, length, total in np.c_[episodes[:, [LANE, LENGTH]], returns].tolist():
            self._report(algorithm, int(lane), int(length), total)
        for log, now, ended in zip(
            self._logs, arrays.totals[:, self._logged].T, totals[:, self._logged].T, strict=True
        ):
            log.running = np.c_[arrays.elapsed, now if log.key else paid.min(axis=1)]
            log.episodes += np.c_[episodes[:, LENGTH], ended if log.key else returns].tolist()
        return totals[:, self._plain]

    def _report(self, algorithm: Any, lane: int, length: int, total: float) -> None:
        """Do what each monitor does at the end of an episode."""
        record = None
        inner = self._inner[lane] if len(self._inner) > lane else []
        monitors: list[Any] = [*(layer for layer in inner if isinstance(layer, Monitor)), *self._outer]
        for monitor in monitors:
            record = {"r": round(total, 6), "l": length, "t": round(time.time() - monitor.t_start, 6)}
            if isinstance(monitor, Monitor):
                monitor.episode_returns.append(total)
                monitor.episode_lengths.append(length)
                monitor.episode_times.append(record["t"])
            else:
                monitor.episode_count += 1
            if monitor.results_writer:
                monitor.results_writer.write_row(record)
        if record is not None:
            algorithm.ep_info_buffer.append(record)
