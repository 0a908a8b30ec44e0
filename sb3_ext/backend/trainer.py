"""Runs a PPO model's rollouts and updates in the kernels."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.backend import callbacks, normalising
from sb3_ext.backend.lanes import Lanes
from sb3_ext.backend.mirroring import chains, compiled_chains
from sb3_ext.backend.parameters import Parameters, encoder
from sb3_ext.backend.threads import Threads
from sb3_ext.compiled import policy as acting
from sb3_ext.compiled import training
from sb3_ext.compiled.losses import MINIBATCHES, VALUE_LOSS
from sb3_ext.compiled.plants import STEPS, Envs
from sb3_ext.compiled.team import Team, make_team
from sb3_ext.compiled.tiles import WIDTH
from sb3_ext.compiled.update import BAD_GRADIENT, STATE, Settings
from sb3_ext.envs.vec_env import PlantVecEnv
from sb3_ext.training import rollout
from sb3_ext.training.learner import ActorCriticPPO, Rates
from sb3_ext.training.update import Statistics, bad_gradient, summarise

STEPS_PER_CALL = 16_384  # few enough for a prompt Ctrl-C and flat memory, enough to hide Python's overhead

# With less work than this, in parameters times samples, more threads cost more than they save.
_LEAST_SHARED_MINIBATCH = 200_000
_LEAST_SHARED_CALL = 20_000_000


@cache
def _no_envs() -> Envs:
    """Arrays of the right types, for calls that only update. Their programs are never run."""
    env = PlantVecEnv("CartPoleThreshold-v0")
    return Lanes(env, chains(env), None, np.ones(1), 0).arrays


class Trainer:
    """The kernels and arrays of one call of `learn`. It is also the `Actor` of a rollout that is stepped in Python.

    Args:
        model: A PPO model that the kernels can train.

    Attributes:
        lanes: The env as arrays, or None where it must be stepped in Python.
        threads: Those that share the kernel's work. The caller closes them.
    """

    def __init__(self, model: ActorCriticPPO) -> None:
        assert model.env is not None
        self.model = model
        steps = model.n_steps
        envs = model.n_envs
        n_objectives = model.n_objectives
        self._parameters = Parameters(model.policy, min(model.batch_size, steps * envs))
        self._encode: Any = encoder(model.policy)
        self._discrete = self._parameters.policy.discrete
        self._max_rollouts = max(1, STEPS_PER_CALL // (steps * envs))
        self.lanes: Lanes | None = None
        if found := compiled_chains(model.env, model.reward_key):
            capacity = self._max_rollouts * steps * envs
            self.lanes = Lanes(model.env, found, model.reward_key, model.reward_scale, capacity)
        per_step = (steps, envs)
        with_last_step = (steps + 1, envs)
        actions = model.rollout_buffer.action_dim
        self._buffer = acting.Buffer(
            features=np.zeros((*with_last_step, model.policy.features_dim), dtype=np.float32),
            starts=np.zeros(with_last_step, dtype=np.float32),
            actions=np.zeros((*per_step, actions), dtype=np.float32),
            log_probs=np.zeros(per_step, dtype=np.float32),
            rewards=np.zeros((*per_step, n_objectives), dtype=np.float32),
            values=np.zeros((*with_last_step, n_objectives), dtype=np.float32),
            returns=np.zeros((*per_step, n_objectives), dtype=np.float32),
            objective_advantages=np.zeros((*per_step, n_objectives), dtype=np.float32),
            advantages=np.zeros(per_step, dtype=np.float32),
        )
        self._observations = np.zeros((*per_step, *model.rollout_buffer.obs_shape), dtype=model.observation_space.dtype)
        self._stats = np.zeros(VALUE_LOSS + n_objectives)
        self._no_normaliser = normalising.no_normaliser(envs)
        self.threads = self._threads()
        helpers = [self._parameters.for_a_thread() for _ in range(self.threads.size - 1)]
        self._policies = [self._parameters.policy, *helpers]

    @property
    def fuses(self) -> bool:
        """Whether several rollouts and updates can run in one kernel call. Max-min weighs each rollout in Python."""
        return self.lanes is not None and self.model.reward_key is None

    def notice_changes(self) -> None:
        """Step in Python from now on, if a callback has changed what a reward wrapper's function refers to."""
        if self.lanes is not None and not self.lanes.is_current:
            self.lanes = None

    def _threads(self) -> Threads:
        model = self.model
        n_parameters = len(self._parameters.policy.params)
        samples = model.n_steps * model.n_envs
        minibatch_work = n_parameters * min(model.batch_size, samples)
        call_work = n_parameters * samples * model.n_epochs * (self._max_rollouts if self.fuses else 1)
        networks, shards, _ = self._parameters.adam.gradients.shape
        busiest = max(networks * shards, math.ceil(model.n_envs / WIDTH) if self.lanes else 1)
        worth_sharing = minibatch_work >= _LEAST_SHARED_MINIBATCH and call_work >= _LEAST_SHARED_CALL
        most_tasks = max(busiest, math.ceil((samples + model.n_envs) / acting.VALUED_AT_ONCE))
        return Threads(busiest if worth_sharing else 1, most_tasks)

    def draw_noise(self, rollouts: int) -> np.ndarray:
        """Draw the random numbers from which the kernels sample actions.

        Args:
            rollouts: The number of rollouts to draw for.

        Returns:
            An array of shape (rollouts, steps, envs, actions). It is uniform for discrete actions, else standard
            normal.
        """
        generator = self.model._generators[0]
        shape = (rollouts, *self._buffer.actions.shape)
        noise: np.ndarray = (generator.random if self._discrete else generator.standard_normal)(shape, dtype=np.float32)
        return noise

    def draw_orders(self, updates: int) -> np.ndarray:
        """Draw the order in which each epoch visits the samples.

        Args:
            updates: The number of updates to draw for.

        Returns:
            Indices of samples, of shape (updates, epochs, samples).
        """
        size = self._buffer.advantages.size
        orders = np.tile(np.arange(size), (updates, self.model.n_epochs, 1))
        if self.model.batch_size < size:  # the order within a single minibatch changes nothing
            self.model._generators[1].permuted(orders, axis=2, out=orders)
        return orders

    def _settings(self) -> Settings:
        model = self.model
        adam = self.model.policy.optimizer.param_groups[0]
        return Settings(
            batch_size=model.batch_size,
            normalize_advantage=bool(model.normalize_advantage),
            ent_coef=float(model.ent_coef),
            vf_coef=float(model.vf_coef),
            max_grad_norm=float(model.max_grad_norm),
            separate_clipping=bool(model.separate_clipping),
            target_kl=math.inf if model.target_kl is None else float(model.target_kl),
            etas=np.array(model.active_etas, dtype=np.float64),
            relative_advantage=bool(model.relative_advantage),
            beta1=float(adam["betas"][0]),
            beta2=float(adam["betas"][1]),
            eps=float(adam["eps"]),
        )

    def _run(self, rollouts: int, rates: Sequence[Rates]) -> None:
        """Call the kernel for this many rollouts, and for one update with each of the `rates`."""
        model = self.model
        lanes = self.lanes if rollouts else None
        running = model.running_returns
        self._parameters.bind()
        envs = lanes.gather(running) if lanes else _no_envs()
        wrapper = model.env if lanes and isinstance(model.env, VecNormalize) else None
        normaliser = self._no_normaliser if wrapper is None else normalising.gather(wrapper)
        adam = self._parameters.adam
        settings = self._settings()
        discounts = (float(model.gamma), float(model.gae_lambda))
        schedule = np.array(rates, dtype=np.float64).reshape(-1, len(Rates._fields))
        draws = (self.draw_noise(rollouts), schedule, self.draw_orders(len(rates)))
        bad_lane = np.array([training.ALL_FINITE])

        def train(team: Team) -> None:
            policy = self._policies[team.member]
            own_envs = envs._replace(registers=np.zeros_like(envs.registers))
            state = (policy, self._buffer, adam, settings, own_envs, normaliser)
            training.train(team, *state, discounts, *draws, self._stats, bad_lane)

        self.threads.run(train)
        if rates:
            model._n_updates += self._parameters.count_steps()
        step = model.num_timesteps + (int(envs.counts[STEPS]) * model.n_envs if lanes else 0)
        if lanes:
            returns = lanes.write_back(model, running)
            if running is not None:
                model.note_returns(returns)
            if wrapper is not None:
                normalising.write_back(normaliser, wrapper, envs.obs, envs.paid)
                model._last_obs = self._buffer.features[-1].copy()
            self._publish(self._buffer.features[:-1])
        if bad_lane[0] != training.ALL_FINITE:
            model.num_timesteps = step
            raise rollout.not_finite("a reward or observation", int(bad_lane[0]), step)
        if adam.counts[STATE] == BAD_GRADIENT:
            model.num_timesteps = step
            raise bad_gradient(step)

    def _publish(self, observations: np.ndarray) -> None:
        """Show the rollout in the model's own buffer, as the torch backend does."""
        ours = self._buffer
        theirs = self.model.rollout_buffer
        theirs.observations = observations
        theirs.actions = ours.actions
        theirs.log_probs = ours.log_probs
        theirs.advantages = ours.advantages
        theirs.generator_ready = False
        rollout.fill(theirs, ours.rewards, ours.values, ours.objective_advantages, ours.starts)

    def _summary(self) -> Statistics:
        return summarise(np.delete(self._stats, MINIBATCHES) / self._stats[MINIBATCHES])

    def fast_forward(self, callback: BaseCallback, max_iterations: int) -> tuple[int, Statistics]:
        """Run several rollouts and updates in one kernel call.

        Args:
            callback: Its counters are advanced. It must not be due within these rollouts.
            max_iterations: The largest number of rollouts to run.

        Returns:
            The number of rollouts that were run, and the statistics of the last update.
        """
        model = self.model
        taken = min(max_iterations, self._max_rollouts)
        size = model.n_steps * model.n_envs
        self._run(taken, [model.rates_at(model.num_timesteps + size * (i + 1)) for i in range(taken)])
        callbacks.pass_steps(callback, model, taken * model.n_steps)
        return taken, self._summary()

    def collect(self, callback: BaseCallback) -> np.ndarray | None:
        """Collect one rollout. The weights do not change during it, so callbacks can be called after a compiled one.

        Args:
            callback: The callback of this call of `learn`.

        Returns:
            The advantages, of shape (steps, envs, objectives), or None if the callback stopped training.
        """
        if self.lanes is None:
            self._parameters.bind()
            self._noise = self.draw_noise(1)[0]
            return rollout.collect(self.model, callback, self)
        callback.on_rollout_start()
        self._run(1, [])
        return (
            self._buffer.objective_advantages
            if callbacks.pass_steps(callback, self.model, self.model.n_steps)
            else None
        )

    def update(self, rates: Rates) -> Statistics:
        """Run PPO's epochs over the last rollout.

        Args:
            rates: The learning rates and clip ranges.

        Returns:
            The means over the minibatches.
        """
        self._run(0, [rates])
        return self._summary()

    def act(self, step: int, observation: np.ndarray) -> np.ndarray:
        """Implement `Actor.act` with the compiled actor, and noise that was drawn before the rollout."""
        self._observations[step] = observation.reshape(self._observations.shape[1:])
        self._buffer.features[step] = self._encode(observation)
        acting.act(self._parameters.policy, self._buffer, step, self._noise)
        actions = self._buffer.actions[step]
        if self._discrete:
            return actions[:, 0].astype(np.int64)
        return actions.reshape(-1, *self.model.action_space.shape or ())

    def finish(self, rewards: np.ndarray, starts: np.ndarray, truncations: Sequence[rollout.Truncation]) -> np.ndarray:
        """Implement `Actor.finish` with the compiled critics, which value all states at once."""
        model = self.model
        buffer = self._buffer
        buffer.rewards[:] = rewards
        buffer.starts[:] = starts
        buffer.features[-1] = self._encode(model._last_obs)
        places = np.array([(step, env) for step, env, _ in truncations], dtype=np.int64).reshape(-1, 2)
        terminal_observations = [observation for _, _, observation in truncations]
        features = self._encode(np.array(terminal_observations)) if truncations else buffer.features[0, :0]
        discounts = float(model.gamma), float(model.gae_lambda)
        (alone,) = make_team(1, 1)
        terminal_features = np.array(features, dtype=np.float32, order="C")
        acting.estimate(alone, self._parameters.policy, buffer, places, terminal_features, *discounts)
        self._publish(self._observations)
        return buffer.objective_advantages
