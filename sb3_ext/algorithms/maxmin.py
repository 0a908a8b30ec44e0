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
INITIAL_RATE = 3e-4  # of the default schedule, which is this / (1 + steps / HALVING_STEPS)
MIN_RATE = 2e-5  # the floor of that schedule
HALVING_STEPS = 20_000
DISCRETE_ENTROPY = 0.03  # the default `ent_coef` for discrete actions
_WEIGHT_FLOOR = 0.02
_SHAPED_WEIGHT_FLOOR = 0.5

# Defaults for continuous actions. There a long episode comes from a short sampling time, so horizons scale with it.
_DISCOUNT_HORIZON = 1 / 6  # 1 / (1 - gamma), in episodes
_TRACE_HORIZON = 1 / 20  # 1 / (1 - gae_lambda), in episodes
_ROLLOUT_EPISODES = 4
_MAX_ROLLOUT = 32_768  # steps, summed over the envs
_CONTINUOUS_RATE = 1e-3  # the initial learning rate
_HALVING_ROLLOUTS = 20  # after which it has halved
_INITIAL_STD = 0.37  # as a fraction of half the action range: at SB3's 1, a third of the actions would be clipped

_GAP_SCALE_DECAY = 0.99  # per rollout: the scale of the gaps falls slowly, so that small gaps do not blow the step up
_MIN_LOG_WEIGHT = -5.0  # relative to the largest, so that a neglected objective can come back soon
_TINY = 1e-12


class MaxMinPPO(SharedPPO):
    """PPO that maximises the smallest of several objectives' returns, with one critic for each.

    The env gives an array as its reward, or puts one in `info["vector_reward"]`. The optimum is often a stochastic
    policy, so evaluate it with `deterministic=False` too. Below, N is the length of an episode in steps.

    Args:
        policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy" or a subclass of `MultiCriticPolicy`.
        env: The env to learn from, or its id.
        learning_rate: The actor's learning rate, or a schedule for it. The default None decays with the steps taken, to
            2e-5 from 3e-4, or from 1e-3 with continuous actions. At a constant rate the policy keeps wandering about
            the balance between the objectives.
        ent_coef: The weight of the entropy bonus. The default None means 0 for continuous actions, and otherwise 0.03,
            which keeps a stochastic optimum within reach.
        rule: The default "return" weights the objectives' advantages, and updates the weights by optimistic mirror
            descent on the undiscounted returns of whole episodes. "state" is Kang and Bien's eq. 7, in which each state
            follows its lowest critic. That ignores reward already collected, and so can miss the optimum.
        satisfaction: For objectives of unlike scale, `{"bad": ..., "good": ...}` for each: the returns that satisfy not
            at all and fully. The critics then learn in units of `good - bad`. The default None compares the returns as
            they are.
        weights: The initial weight of each objective. Default None, for equal weights.
        weight_rate: The step size of the log weights for each rollout, where the gaps between the returns count in
            units of their root mean square. 0 keeps the weights, which gives a weighted sum. Default 0.02.
        optimism: By how many such steps the weights in use are extrapolated. It damps the cycles of plain mirror
            descent. Default 200.
        weight_floor: The fraction of the weight that is always spread evenly, so that no objective is dropped. The
            default None means 0.02, or 0.5 for a shaped reward, in which one objective's dense term can drown the
            others.
        value_learning_rate: The critics' learning rate, or a schedule for it. None means `learning_rate`, or the
            initial rate if that is None too. Default 1e-3.
        n_steps: The steps of each env in a rollout. Default 1024. With continuous actions it grows until a rollout
            holds four episodes, or about 32,768 steps.
        batch_size: The samples in a minibatch. Default 256.
        n_epochs: The passes over each rollout. Default 4.
        gamma: The discount factor. Default 0.99, and with continuous actions at least `1 - 6 / N`.
        gae_lambda: The lambda of generalised advantage estimation. Default 0.95, and with continuous actions at least
            `1 - 20 / N`.
        clip_range: The clipping of the probability ratio, or a schedule for it. Default 0.2.
        clip_range_vf: The clipping of the change in each value, or a schedule for it. Default None, for no clipping.
        normalize_advantage: Whether to standardise the advantages of each minibatch. Default True.
        vf_coef: The weight of the value loss. Default 0.5.
        max_grad_norm: The norm to which gradients are clipped. Default 0.5.
        separate_clipping: Whether to clip the actor's and the critics' gradients separately, so that large value errors
            cannot shrink the actor's step. Default True.
        target_kl: An update stops once a minibatch's approximate KL divergence exceeds 1.5 times this. Default None,
            for no limit.
        use_sde: Whether to use generalised state-dependent exploration (gSDE), which runs on torch. Default False.
        sde_sample_freq: The steps between new gSDE noise matrices. Default -1, for one in each rollout.
        rollout_buffer_class: Only SB3's own buffers are accepted. Default None, which picks the one that fits.
        rollout_buffer_kwargs: Keywords for the rollout buffer. Default None.
        stats_window_size: The number of episodes over which the logged return and length are averaged. Default 100.
        backend: "compiled" (numba kernels), "torch", or the default "auto", which compiles wherever that is the same
            algorithm.
        device: The torch device. The default "auto" is the CPU for a policy that the kernels can train, and otherwise a
            GPU if there is one.
        policy_kwargs: Keywords for the policy. Default None, for SB3's networks. Without `log_std_init` or gSDE, the
            initial standard deviation of a bounded action is 0.37 of half its range.
        checkpoint_path: Where SIGINT and SIGTERM save the model. The default True means the TensorBoard run's folder,
            or else the working directory. False means nowhere.
        tensorboard_log: The folder for TensorBoard logs. Default None, for no logs.
        verbose: 0 prints nothing, and 1 prints the logs. Default 0.
        seed: The seed of the random generators and the env. Default None, for a different run each time.

    Attributes:
        objectives: The names of the objectives.
        objective_weights: The weights in use, of shape (objectives,). With `rule="state"`, the fraction of the last
            rollout's states in which each critic was the lowest.
        mean_returns: The mean unshaped return of each objective, from the last rollout in which episodes ended.

    Raises:
        InputError: If a keyword is unknown or out of range, or the env gives only a scalar reward.

    Example:
        >>> from sb3_ext import MaxMinPPO, make_vec_env
        >>> env = make_vec_env("OverheadCraneMO-v0", 2)
        >>> model = MaxMinPPO("MlpPolicy", env, n_steps=128, backend="torch", seed=0).learn(256)
        >>> model.objectives, model.objective_weights.shape
        (['position', 'swing'], (2,))
    """

    _resumed = (*SharedPPO._resumed, "_running", "_finished")
    _first_rate = INITIAL_RATE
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
            self._setup_from_env()
        for name, high in (("weight_rate", np.inf), ("optimism", np.inf), ("weight_floor", 1)):
            setattr(self, name, number(name, getattr(self, name), 0, high))
        self.reward_key = UNSHAPED if self.rule == "state" else SHAPED
        self._good, self._bad = satisfaction_ends(self.satisfaction, self.n_objectives)
        super()._setup_model()
        actions = self.action_space
        keeps_log_std = self.use_sde or "log_std_init" in self.policy_kwargs
        if new and not keeps_log_std and isinstance(actions, spaces.Box) and actions.is_bounded():
            half_ranges = (actions.high.astype(float) - actions.low).ravel() / 2
            self.policy.log_std.data[:] = th.as_tensor(np.log(_INITIAL_STD * np.maximum(half_ranges, _TINY)))

    def _setup_from_env(self) -> None:
        """Take the objectives and the remaining defaults from the env. A loaded model has them already."""
        if self.env is None:
            raise InputError("MaxMinPPO needs an env, to count its objectives")
        if self.ent_coef is None:
            self.ent_coef = 0.0 if isinstance(self.action_space, spaces.Box) else DISCRETE_ENTROPY
        self.objectives = objective_names(self.env)
        if self.weight_floor is None:
            self.weight_floor = _SHAPED_WEIGHT_FLOOR if is_shaped(self.env) else _WEIGHT_FLOOR
        if isinstance(self.action_space, spaces.Box):
            self._scale_to_the_episode(_episode_length(self.env))
        n_objectives = len(self.objectives)
        self.n_objectives = n_objectives
        self.policy_kwargs["n_objectives"] = n_objectives
        if OneHotIntegers.suits(self.observation_space) and self._vec_normalize_env is None:
            self.policy_kwargs.setdefault("features_extractor_class", OneHotIntegers)
        initial_weights = (
            np.ones(n_objectives) if self.weights is None else finite_array("weights", self.weights, (n_objectives,))
        )
        if (initial_weights < 0).any() or not initial_weights.any():
            raise InputError("weights must not be negative, and one must be positive")
        self.objective_weights = initial_weights / initial_weights.sum()
        self._log_weights = np.log(np.maximum(self.objective_weights, _TINY))
        self.mean_returns = np.full(n_objectives, np.nan)
        self._spread = 0.0
        self._running = np.zeros((0, n_objectives))
        self._finished = np.zeros((0, n_objectives))

    def _scale_to_the_episode(self, episode_length: int) -> None:
        """Raise the defaults that the caller has not overridden, to suit an episode of this many steps."""
        rollout_size = min(_ROLLOUT_EPISODES * episode_length, _MAX_ROLLOUT)
        minibatches = math.ceil(rollout_size / self.n_envs / self.batch_size)
        scaled = {
            "gamma": 1 - 1 / (_DISCOUNT_HORIZON * episode_length),
            "gae_lambda": 1 - 1 / (_TRACE_HORIZON * episode_length),
            "n_steps": minibatches * self.batch_size,
        }
        for name in scaled.keys() - self._given:
            setattr(self, name, max(getattr(self, name), scaled[name]))
        self._first_rate = _CONTINUOUS_RATE
        self._halving_steps = _HALVING_ROLLOUTS * self.n_steps * self.n_envs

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
        """With `learning_rate=None`, the actor's rate decays with the steps taken, whatever the total."""
        rates = super().rates_at(steps)
        decayed = max(MIN_RATE, self._first_rate / (1 + steps / self._halving_steps))
        return rates._replace(policy=decayed) if self.learning_rate is None else rates

    @property
    def reward_scale(self) -> np.ndarray:
        """The factor `1 / (good - bad)` on each objective's reward, of shape (objectives,)."""
        return 1 / (self._good - self._bad)

    @property
    def running_returns(self) -> np.ndarray:
        """The unshaped returns of the episodes in progress, of shape (envs, objectives)."""
        return self._running

    def satisfaction_of(self, returns: np.ndarray) -> np.ndarray:
        """Put returns on the common scale on which objectives are compared.

        Args:
            returns: Of shape (..., objectives).

        Returns:
            An array of the same shape, which is 0 at `bad` and 1 at `good`. It is not clipped, so it ranks all returns.
        """
        return np.asarray(ramp(returns, self._good, self._bad))

    def learning_rewards(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """Read the reward vectors from `infos` and scale them, and add the unshaped ones to the running returns."""
        unshaped = vectors_of(infos, UNSHAPED, self.n_objectives)
        require_finite("a reward", unshaped, self.num_timesteps)
        self._running += unshaped
        if dones.any():
            self.note_returns(self._running[dones])
            self._running[dones] = 0
        unscaled = unshaped if self.rule == "state" else vectors_of(infos, SHAPED, self.n_objectives)
        scaled_rewards = unscaled * self.reward_scale
        return (
            scaled_rewards
            if self._vec_normalize_env is None
            else self._vec_normalize_env.normalize_reward(scaled_rewards)
        )

    def note_returns(self, returns: np.ndarray) -> None:
        """Keep the returns for the next update of the weights."""
        self._finished = np.concatenate([self._finished, returns])

    def _actor_advantages(self, objective_advantages: np.ndarray) -> np.ndarray:
        if len(self._finished):
            self.mean_returns = self._finished.mean(axis=0)
            if self.rule == "return" and self.weight_rate:
                self._update_weights(self.satisfaction_of(self._finished))
            self._finished = self._finished[:0]
        if self.rule == "return":
            return np.asarray(objective_advantages @ self.objective_weights)
        values = self.rollout_buffer.values.reshape(objective_advantages.shape) / self.reward_scale
        lowest = self.satisfaction_of(values).argmin(axis=-1)
        self.objective_weights = np.bincount(lowest.ravel(), minlength=self.n_objectives) / lowest.size
        return np.take_along_axis(objective_advantages, lowest[..., None], axis=-1)[..., 0]

    def _update_weights(self, returns: np.ndarray) -> None:
        """Take one step of optimistic mirror descent, which moves weight to the objectives with low returns.

        The gaps to the weighted return are divided by their root mean square, so the reward's scale does not matter.
        """
        gaps = returns - (returns @ self.objective_weights)[:, None]
        self._spread = max(float(np.sqrt(np.mean(gaps**2))), _GAP_SCALE_DECAY * self._spread)
        step = self.weight_rate * gaps.mean(axis=0) / max(self._spread, _TINY)
        self._log_weights = self._log_weights - step
        self._log_weights = np.maximum(self._log_weights - self._log_weights.max(), _MIN_LOG_WEIGHT)
        optimistic = softmax(self._log_weights - self.optimism * step)
        floor = self.weight_floor or 0.0
        self.objective_weights = (1 - floor) * optimistic + floor / self.n_objectives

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
    """The largest number of steps in an episode, or 1 if the env does not say."""
    bare = env.unwrapped
    lengths = []
    spec = bare.get_attr("spec", 0)[0] if bare.has_attr("spec") else None
    if spec is not None and spec.max_episode_steps:
        lengths.append(spec.max_episode_steps)
    if (model := env_model(bare)) is not None:
        lengths.append(math.ceil(model.card.steps / model.hold))
    return int(min(lengths, default=1))
