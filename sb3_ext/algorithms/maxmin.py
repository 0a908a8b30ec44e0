"""PPO that maximises its worst objective, with one critic for each."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch as th
from gymnasium import spaces
from scipy.special import softmax
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.errors import InputError, finite_array, number, require_known
from gym_lyapunov.objectives import ramp
from sb3_ext.algorithms.ppo import SharedPPO
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.envs.vector_rewards import (
    SHAPED,
    UNSHAPED,
    is_shaped,
    objective_names,
    record_objective,
    satisfaction_ends,
    vectors_of,
    with_float_reward,
)
from sb3_ext.policies import MultiCriticPolicy, OneHotIntegers
from sb3_ext.training.learner import Rates
from sb3_ext.training.rollout import require_finite

DEFAULTS = {"n_steps": 1024, "batch_size": 256, "n_epochs": 4}
FIRST_RATE = 3e-4
LAST_RATE = 2e-5
HALVING_STEPS = 20_000
DISCRETE_ENTROPY = 0.03
_WEIGHT_FLOOR = 0.02
_SHAPED_WEIGHT_FLOOR = 0.5

# With continuous actions, long episodes come from a short sampling time, so these count in episodes.
_DISCOUNT_HORIZON = 1 / 6
_TRACE_HORIZON = 1 / 20
_ROLLOUT_EPISODES = 4
_LONGEST_ROLLOUT = 32_768
_CONTINUOUS_RATE = 1e-3
_HALVING_ROLLOUTS = 20
_FIRST_SPREAD = 0.37  # of half the actions' range: at SB3's 1, a third of them would be clipped

_SPREAD_MEMORY = 0.99  # for each rollout: the spread falls slowly, so that a quiet one does not blow the step up
_LEAST_LOG_WEIGHT = -5.0  # below the largest, so that a neglected objective can come back soon
_TINY = 1e-12


class MaxMinPPO(SharedPPO):
    """Max-min learning on an env with an array reward or with `info["vector_reward"]`.

    The optimum is often a stochastic policy, so evaluate it with `deterministic=False` too. Other keywords are those
    of `SharedPPO` and of SB3's PPO, some with the `DEFAULTS` of this module. With continuous actions, the defaults of
    `gamma`, `gae_lambda` and `n_steps` grow with a long episode, and that of the first spread follows their range.

    Args:
        learning_rate: The policy's. None lets it fall to 2e-5 with the steps taken, because at a constant rate the
            policy keeps wandering about the balance between the objectives. It begins at 3e-4, or with continuous
            actions at 1e-3.
        ent_coef: None means 0.03 for discrete actions, which keeps a mixed optimum within reach, and otherwise 0.
        rule: "return" weighs the objectives' advantages, and moves the weights by optimistic mirror descent on the
            undiscounted returns of whole episodes. "state" is Kang and Bien's eq. 7: each state follows its lowest
            critic. That forgets reward already collected, and so can miss the optimum.
        satisfaction: For objectives of unlike scale, `{"bad": ..., "good": ...}` for each: the returns that
            satisfy not at all and fully. The critics then learn in units of `good - bad`.
        weights: The first weights; equal by default. With `weight_rate=0` they stay, which is a weighted sum.
        weight_rate: The step of the log weights for each rollout, per unit of the returns' spread.
        optimism: How many such steps ahead the weights act. It damps the cycles of plain mirror descent.
        weight_floor: The share of the weight that is always spread evenly, so that no objective is dropped. None
            means 0.02, or 0.5 for a shaped reward, in which one objective's dense term can drown the others.
    """

    _resumed = (*SharedPPO._resumed, "_running", "_finished")
    _first_rate = FIRST_RATE
    _halving_steps = HALVING_STEPS
    own_setting = "rule"

    def __init__(
        self,
        policy: str | type[MultiCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        *,
        ent_coef: float | None = None,
        rule: Literal["return", "state"] = "return",
        satisfaction: Sequence[Mapping[str, float]] | None = None,
        weights: Sequence[float] | None = None,
        weight_rate: float = 0.02,
        optimism: float = 200.0,
        weight_floor: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.rule = rule
        self.satisfaction = satisfaction
        self.weights = weights
        self.weight_rate = weight_rate
        self.optimism = optimism
        self.weight_floor = weight_floor
        self.objectives: list[str] = []
        self._given = list(kwargs)
        super().__init__(policy, env, learning_rate, ent_coef=ent_coef, **{**DEFAULTS, **kwargs})  # type: ignore[arg-type]

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return SharedPPO._wrap_env(with_float_reward(env), verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        require_known("rule", [self.rule], ["return", "state"])
        if not issubclass(self.policy_class, MultiCriticPolicy):
            raise InputError("MaxMinPPO needs one critic for each objective. Derive the policy from MultiCriticPolicy.")
        if new := not self.objectives:
            self._begin()
        for name, high in (("weight_rate", np.inf), ("optimism", np.inf), ("weight_floor", 1)):
            setattr(self, name, number(name, getattr(self, name), 0, high))
        self.reward_key = UNSHAPED if self.rule == "state" else SHAPED
        self._good, self._bad = satisfaction_ends(self.satisfaction, self.n_objectives)
        super()._setup_model()
        actions = self.action_space
        as_given = self.use_sde or "log_std_init" in self.policy_kwargs
        if new and not as_given and isinstance(actions, spaces.Box) and actions.is_bounded():
            half_ranges = (actions.high.astype(float) - actions.low).ravel() / 2
            self.policy.log_std.data[:] = th.as_tensor(np.log(_FIRST_SPREAD * np.maximum(half_ranges, _TINY)))

    def _begin(self) -> None:
        """What a new model, as against a loaded one, learns from its env."""
        if self.env is None:
            raise InputError("MaxMinPPO needs an env, to count its objectives")
        if self.ent_coef is None:
            self.ent_coef = 0.0 if isinstance(self.action_space, spaces.Box) else DISCRETE_ENTROPY
        self.objectives = objective_names(self.env)
        if self.weight_floor is None:
            self.weight_floor = _SHAPED_WEIGHT_FLOOR if is_shaped(self.env) else _WEIGHT_FLOOR
        if isinstance(self.action_space, spaces.Box):
            self._scale_to_the_episode(_episode_length(self.env))
        self.policy_kwargs["n_objectives"] = self.n_objectives = k = len(self.objectives)
        if OneHotIntegers.suits(self.observation_space) and self._vec_normalize_env is None:
            self.policy_kwargs.setdefault("features_extractor_class", OneHotIntegers)
        first = np.ones(k) if self.weights is None else finite_array("weights", self.weights, (k,))
        if (first < 0).any() or not first.any():
            raise InputError("weights must not be negative, and one must be positive")
        self.objective_weights = first / first.sum()
        self._log_weights = np.log(np.maximum(self.objective_weights, _TINY))
        self.mean_returns = np.full(k, np.nan)
        self._spread = 0.0
        self._running = np.zeros((0, k))
        self._finished = np.zeros((0, k))

    def _scale_to_the_episode(self, episode: int) -> None:
        minibatches = math.ceil(min(_ROLLOUT_EPISODES * episode, _LONGEST_ROLLOUT) / self.n_envs / self.batch_size)
        scaled = {
            "gamma": 1 - 1 / (_DISCOUNT_HORIZON * episode),
            "gae_lambda": 1 - 1 / (_TRACE_HORIZON * episode),
            "n_steps": minibatches * self.batch_size,
        }
        for name in scaled.keys() - self._given:
            setattr(self, name, max(getattr(self, name), scaled[name]))
        self._first_rate, self._halving_steps = _CONTINUOUS_RATE, _HALVING_ROLLOUTS * self.n_steps * self.n_envs

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if (
            self.rule == "state"
            and self.satisfaction
            and self._vec_normalize_env
            and self._vec_normalize_env.norm_reward
        ):
            raise InputError("normalised rewards would hide the values from `satisfaction`. Pass norm_reward=False.")
        result = super()._setup_learn(*args, **kwargs)
        if len(self._running) != self.n_envs:
            self._running = np.zeros((self.n_envs, self.n_objectives))
        self._running[self._last_episode_starts] = 0
        return result

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = FloatSchedule(self._first_rate if self.learning_rate is None else self.learning_rate)

    def rates_at(self, steps: int) -> Rates:
        rates = super().rates_at(steps)
        falling = max(LAST_RATE, self._first_rate / (1 + steps / self._halving_steps))
        return rates._replace(policy=falling) if self.learning_rate is None else rates

    @property
    def reward_scale(self) -> np.ndarray:
        return 1 / (self._good - self._bad)

    @property
    def running_returns(self) -> np.ndarray:
        return self._running

    def satisfaction_of(self, returns: np.ndarray) -> np.ndarray:
        """Returns on the common scale on which they are compared. It is not clipped, so it ranks all of them."""
        return np.asarray(ramp(returns, self._good, self._bad))

    def learning_rewards(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        plain = vectors_of(infos, UNSHAPED, self.n_objectives)
        require_finite("a reward", plain, self.num_timesteps)
        self._running += plain
        if dones.any():
            self.note_returns(self._running[dones])
            self._running[dones] = 0
        learned = (plain if self.rule == "state" else vectors_of(infos, SHAPED, self.n_objectives)) * self.reward_scale
        return learned if self._vec_normalize_env is None else self._vec_normalize_env.normalize_reward(learned)

    def note_returns(self, returns: np.ndarray) -> None:
        self._finished = np.concatenate([self._finished, returns])

    def _actor_advantages(self, gains: np.ndarray) -> np.ndarray:
        if len(self._finished):
            self.mean_returns = self._finished.mean(axis=0)
            if self.rule == "return" and self.weight_rate:
                self._move_weights(self.satisfaction_of(self._finished))
            self._finished = self._finished[:0]
        if self.rule == "return":
            return np.asarray(gains @ self.objective_weights)
        values = self.rollout_buffer.values.reshape(gains.shape) / self.reward_scale
        lowest = self.satisfaction_of(values).argmin(axis=-1)
        self.objective_weights = np.bincount(lowest.ravel(), minlength=self.n_objectives) / lowest.size
        return np.take_along_axis(gains, lowest[..., None], axis=-1)[..., 0]

    def _move_weights(self, returns: np.ndarray) -> None:
        """One step of the minimising player. Gaps count in units of the returns' spread, so reward scale is moot."""
        gaps = returns - (returns @ self.objective_weights)[:, None]
        self._spread = max(float(np.sqrt(np.mean(gaps**2))), _SPREAD_MEMORY * self._spread)
        step = self.weight_rate * gaps.mean(axis=0) / max(self._spread, _TINY)
        self._log_weights = self._log_weights - step
        self._log_weights = np.maximum(self._log_weights - self._log_weights.max(), _LEAST_LOG_WEIGHT)
        ahead = softmax(self._log_weights - self.optimism * step)
        floor = self.weight_floor or 0.0
        self.objective_weights = (1 - floor) * ahead + floor / self.n_objectives

    def _record_update(self) -> None:
        super()._record_update()
        rows = zip(
            self.objectives, self.mean_returns, self._statistics.value_losses, self.objective_weights, strict=True
        )
        for name, *values in rows:
            for group, value in zip(("return", "value_loss", "weight"), values, strict=True):
                if np.isfinite(value):
                    record_objective(self.logger, f"objective_{group}/{name}", value)


def _episode_length(env: VecEnv) -> int:
    """The most decisions in an episode, or 1 if the env does not say."""
    bare = env.unwrapped
    lengths = []
    spec = bare.get_attr("spec", 0)[0] if bare.has_attr("spec") else None
    if spec is not None and spec.max_episode_steps:
        lengths.append(spec.max_episode_steps)
    if (model := env_model(bare)) is not None:
        lengths.append(math.ceil(model.card.steps / model.hold))
    return int(min(lengths, default=1))
