"""The online multiobjective adaptive critic of Kang and Bien."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypedDict

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.errors import InputError, count, finite_array, flag, number, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.objectives import ramp
from gym_lyapunov.symbolic import Value, trace
from sb3_ext.backend import BACKENDS, callbacks
from sb3_ext.backend.choice import compiles
from sb3_ext.backend.mirroring import compiled_chains
from sb3_ext.checkpoints.durable import Durable
from sb3_ext.checkpoints.provenance import env_model
from sb3_ext.envs.vector_rewards import (
    UNSHAPED,
    objective_names,
    record_objective,
    satisfaction_ends,
    vectors_of,
    with_float_reward,
)
from sb3_ext.fuzzy_policy import FuzzyPolicy
from sb3_ext.training.rollout import not_finite, require_finite

if TYPE_CHECKING:  # these load numba
    from sb3_ext.backend.lanes import Lanes
    from sb3_ext.compiled.fuzzy import FuzzyWeights, Trial

_SIGNS = {"plain": 1.0, "negated": -1.0, "random": 0.0}  # of the TD error; for 0 the kernel draws a sign
_MAX_RULES = 10_000
_STEPS_PER_CALL = 50_000  # few enough for a prompt Ctrl-C
_ROUNDING = 1e-9


class TrialRecord(TypedDict):
    """The outcome of one trial, which is one episode.

    Attributes:
        step: The model's timestep at its end.
        mode: "warm-up", "learning" or "frozen".
        satisfaction: That of each objective, from 0 to 1.
        passed: Whether every objective reached `desired_level`.
    """

    step: int
    mode: str
    satisfaction: list[float]
    passed: bool


class MaxMinFuzzyAC(Durable):
    """Kang and Bien's fuzzy actor-critic, which tunes a supervisor online until every objective is satisfied.

    It follows the four steps of the paper's section 3. Each objective has a TD critic, and the actor learns from the
    one that predicts the lowest satisfaction. A trial is one episode. After a satisfying trial, learning and
    exploration stop, and a failed trial restarts them.

    Args:
        policy: "FuzzyPolicy", or "MlpPolicy" as another name for it.
        env: One env with a Box observation, one continuous action and a vector reward, or its id.
        learning_rate: The actor's learning rate, beta in eq. 7, or a schedule for it. Default 2.
        initial_weight: Step 1, the expert's controller: the action as a fraction of its range. One number serves all
            rules, or give an array with an axis of length `sets` for each input. Default 0.5.
        warmup_trials: Step 2: the number of trials in which only the critics learn. Default 1.
        satisfaction: Step 3: `{"bad": ..., "good": ...}` returns for each objective. The default None means 0 and 1,
            which suits this package's envs.
        desired_level: The satisfaction, from 0 to 1, that every objective must reach for a trial to pass. Default 0.8.
        inputs: The observations that the rules read, as `{index: (low, high)}`. The default None needs one of this
            package's envs, and takes each objective's state, as far out as it starts.
        sets: The number of fuzzy sets for each input. Default 3.
        candidates: The number of evenly spaced actions from which each rule chooses. Default 11.
        decision_steps: The env steps between decisions, at which it updates and the rules choose anew. Default 5.
        critic_learning_rate: The critics' learning rate. Default 0.02.
        gamma: The discount factor per decision. Default 0.99.
        trace_decay: The lambda of the actor's eligibility traces, per decision. Default 0.8.
        exploration: The probability that a rule chooses a random candidate (epsilon-greedy). Default 0.05.
        td_error: "negated" reverses the actor's TD error, and "random" gives it a random sign, for ablations. Default
            "plain".
        stop_when_satisfied: Whether `learn` ends at the first trial that passes with the actor fixed. Default False.
        backend: "torch" steps the env in Python. "compiled" and the default "auto" step it in a kernel where they can,
            and "compiled" refuses a callback or wrapper that rules that out. The learning rule is always compiled.
        checkpoint_path: Where SIGINT and SIGTERM save the model. The default True means the TensorBoard run's folder,
            or else the working directory. False means nowhere.
        tensorboard_log: The folder for TensorBoard logs. Default None, for no logs.
        verbose: 0 prints nothing, and 1 prints the logs. Default 0.
        seed: The seed of the random generators and the env. Default None, for a different run each time.
        device: Ignored, because it always runs on the CPU. Default "auto".

    Attributes:
        objectives: The names of the objectives.
        trials: A `TrialRecord` for each finished trial.

    Raises:
        InputError: If a setting is out of range, the env does not suit it, or there would be over 10,000 rules.

    Example:
        >>> from sb3_ext import MaxMinFuzzyAC
        >>> model = MaxMinFuzzyAC("FuzzyPolicy", "OverheadCraneSupervisor-v0", stop_when_satisfied=True, seed=0)
        >>> model.learn(10_000).satisfied
        True
        >>> model.weights.shape
        (3, 3)
    """

    policy: FuzzyPolicy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"FuzzyPolicy": FuzzyPolicy, "MlpPolicy": FuzzyPolicy}
    _resumed = (*Durable._resumed, "_trial")
    own_setting = "trials"

    def __init__(
        self,
        policy: str | type[FuzzyPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 2.0,
        *,
        initial_weight: ArrayLike = 0.5,
        warmup_trials: int = 1,
        satisfaction: Sequence[Mapping[str, float]] | None = None,
        desired_level: float = 0.8,
        inputs: Mapping[int, Sequence[float]] | None = None,
        sets: int = 3,
        candidates: int = 11,
        decision_steps: int = 5,
        critic_learning_rate: float = 0.02,
        gamma: float = 0.99,
        trace_decay: float = 0.8,
        exploration: float = 0.05,
        td_error: Literal["plain", "negated", "random"] = "plain",
        stop_when_satisfied: bool = False,
        backend: Literal["auto", "torch", "compiled"] = "auto",
        checkpoint_path: PathLike | bool = True,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            seed=seed,
            device="cpu",  # a few hundred numbers, updated one step at a time
            supported_action_spaces=(spaces.Box,),
        )
        self.initial_weight = initial_weight
        self.warmup_trials = warmup_trials
        self.satisfaction = satisfaction
        self.desired_level = desired_level
        self.inputs = inputs
        self.sets = sets
        self.candidates = candidates
        self.decision_steps = decision_steps
        self.critic_learning_rate = critic_learning_rate
        self.gamma = gamma
        self.trace_decay = trace_decay
        self.exploration = exploration
        self.td_error = td_error
        self.stop_when_satisfied = flag("stop_when_satisfied", stop_when_satisfied)
        self.backend = backend
        self.checkpoint_path = checkpoint_path
        self.objectives: list[str] = []
        self.trials: list[TrialRecord] = []
        if _init_setup_model:
            self._setup_model()

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return Durable._wrap_env(with_float_reward(env), verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        require_known("backend", [self.backend], BACKENDS)
        require_known("td_error", [self.td_error], _SIGNS)
        for name, low in (("warmup_trials", 0), ("sets", 2), ("candidates", 2), ("decision_steps", 1)):
            setattr(self, name, count(name, getattr(self, name), low))
        for name in ("critic_learning_rate", "gamma", "trace_decay", "exploration", "desired_level"):
            setattr(self, name, number(name, getattr(self, name), 0, 1))
        number("learning_rate", self.learning_rate(1.0) if callable(self.learning_rate) else self.learning_rate, 0)
        if self.action_space.shape != (1,) or not isinstance(self.observation_space, spaces.Box):
            raise InputError(
                "MaxMinFuzzyAC needs a Box observation and one continuous action. Use MaxMinPPO otherwise."
            )
        if not self.objectives:
            assert self.env is not None
            self.objectives = objective_names(self.env)
            self._axes = _axes(self.env, self.inputs)
        grid = (self.sets,) * len(self._axes)
        count("the number of rules", np.prod(grid, dtype=float), 1, _MAX_RULES)
        expert = finite_array("initial_weight", self.initial_weight, grid if np.ndim(self.initial_weight) else ())
        if (expert < 0).any() or (expert > 1).any():
            raise InputError("initial_weight must lie between 0 and 1")
        self._good, self._bad = satisfaction_ends(self.satisfaction, len(self.objectives))
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        axes = [axis[1:] for axis in self._axes]
        self.policy = FuzzyPolicy(
            self.observation_space,
            self.action_space,  # type: ignore[arg-type]
            inputs=axes,
            sets=self.sets,
            candidates=self.candidates,
            n_objectives=len(self.objectives),
            initial_weight=expert,
        )
        self._strengths = trace(self.policy.strengths, self.observation_space.shape[0])
        self._trial = self._new_trial(np.random.randint(2**63, size=1).astype(np.uint64))

    def _new_trial(self, stream: np.ndarray) -> dict[str, np.ndarray]:
        """The fields of a kernel's `Trial` at its start. Only the random stream carries over from the last trial."""
        rules, candidates = self.policy.preferences.shape
        k = len(self.objectives)
        sizes = {"traces": (rules, candidates), "before": rules, "fired": rules, "uniforms": rules + 1, "rewards": k}
        floats = {name: np.zeros(size) for name, size in {**sizes, "returns": k}.items()}
        return {**floats, "chosen": np.zeros(rules, np.int64), "steps": np.zeros(1, np.int64), "stream": stream}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_strengths", "_trial"]

    def satisfaction_of(self, returns: Value) -> np.ndarray:
        """Put returns on the common scale on which objectives are compared.

        Args:
            returns: Of shape (..., objectives), or one number for all objectives.

        Returns:
            An array of shape (..., objectives), which is 0 at `bad` and 1 at `good`, and is not clipped.
        """
        return np.asarray(ramp(returns, self._good, self._bad))

    @property
    def mode(self) -> str:
        """The mode of the current trial, which is "frozen" after a passed trial, and else "warm-up" or "learning"."""
        if self.trials and self.trials[-1]["passed"]:
            return "frozen"
        return "warm-up" if len(self.trials) < self.warmup_trials else "learning"

    @property
    def satisfied(self) -> bool:
        """Whether the last trial passed with the actor fixed and no exploration."""
        return bool(self.trials) and self.trials[-1]["passed"] and self.trials[-1]["mode"] != "learning"

    @property
    def failed_trials(self) -> int:
        """How many trials have failed, those of the warm-up included."""
        return sum(not trial["passed"] for trial in self.trials)

    @property
    def weights(self) -> np.ndarray:
        """Each rule's action as a fraction of its range, with an axis for each input.

        On the crane, that is the weight on the position controller.
        """
        return np.asarray(self.policy.levels[self.policy.choices].reshape(self.policy.grid))

    def rule_table(self) -> str:
        """The learned rules as text, one to a line."""
        peaks = [[peak for _, peak, _ in partition.triangles] for partition in self.policy.partitions]
        rows = [[name for name, *_ in self._axes] + ["w1", "w2"]]
        for place, weight in zip(itertools.product(*peaks), self.weights.flat, strict=True):
            rows.append([f"{peak:+.3g}" for peak in place] + [f"{weight:.2f}", f"{1 - weight:.2f}"])
        width = max(len(cell) for row in rows for cell in row) + 2
        return "\n".join("".join(cell.rjust(width) for cell in row) for row in rows)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str = "MaxMinFuzzyAC",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Run trials, and learn during them.

        Args:
            total_timesteps: The env steps to take, unless `stop_when_satisfied` ends it sooner.
            callback: A callback or a list of them.
            log_interval: The trials between logs. None writes none.
            tb_log_name: The name of the TensorBoard run.
            reset_num_timesteps: False continues the step count and the logs and, after `load`, the saved run.
            progress_bar: Whether to show SB3's progress bar.

        Returns:
            The model itself.

        Raises:
            NonFiniteError: If a reward or an observation is not finite.
        """
        from sb3_ext.backend.lanes import Lanes

        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        assert self.env is not None
        assert self._last_episode_starts is not None
        if self._last_episode_starts[0]:
            self._trial = self._new_trial(self._trial["stream"])
        chains = compiled_chains(self.env, UNSHAPED) if compiles(self, callback, lambda: None) else None
        lanes = None
        if chains and chains[0].wrapper is None and self._vec_normalize_env is None:  # its kernel steps a bare env
            lanes = Lanes(self.env, chains, UNSHAPED, np.ones(len(self.objectives)), 1)
        trials_at_start = len(self.trials)
        continue_training = True
        with self._checkpoint_on_signals():
            callback.on_training_start(locals(), globals())
            while continue_training and self.num_timesteps < total_timesteps and self._signal is None:
                trials_before_step = len(self.trials)
                continue_training = (
                    self._step(callback) if lanes is None else self._run(lanes, callback, total_timesteps)
                )
                if len(self.trials) > trials_before_step and log_interval and len(self.trials) % log_interval == 0:
                    self.dump_logs()
                continue_training &= not (
                    self.stop_when_satisfied and self.satisfied and len(self.trials) > trials_at_start
                )
            callback.on_training_end()
        return self

    def _arrays(self, has_offset: bool) -> tuple["FuzzyWeights", "Trial"]:
        """The kernels' arguments. `has_offset` says that the env adds 1 to the first reward of a trial."""
        from gym_lyapunov.symbolic.programs import program_of
        from sb3_ext.compiled.fuzzy import FuzzyWeights, Trial

        mode = self.mode
        strengths = program_of(self._strengths)
        started = self.num_timesteps - int(self._trial["steps"][0])  # the rate holds for a whole trial
        rate = self.lr_schedule(max(0.0, 1 - started / self._total_timesteps))
        rules = FuzzyWeights(
            strengths=strengths,
            registers=np.zeros(strengths.n_registers),
            candidates=self.policy.actions,
            preferences=self.policy.preferences.numpy(),
            critics=self.policy.critics.numpy(),
            value_offsets=self.satisfaction_of(float(has_offset)),
            value_scales=1 / (self._good - self._bad),
            decision_steps=self.decision_steps,
            critic_rate=0.0 if mode == "frozen" else self.critic_learning_rate,
            actor_rate=float(rate) if mode == "learning" else 0.0,
            exploration=self.exploration if mode == "learning" else 0.0,
            gamma=self.gamma,
            trace_decay=self.trace_decay,
            td_sign=_SIGNS[self.td_error],
            reward_offset=float(has_offset),
        )
        return rules, Trial(**self._trial)

    def _step(self, callback: BaseCallback) -> bool:
        """Take one step of any env in Python, and learn from it. Returns False if a callback stops training."""
        from sb3_ext.compiled import fuzzy

        assert self.env is not None
        require_finite("an observation", self._last_obs, self.num_timesteps)
        observation = np.asarray(self._last_obs, dtype=np.float32)[0]
        actions = np.array([[fuzzy.act(*self._arrays(False), observation)]], dtype=np.float32)
        new_obs, rewards, dones, infos = self.env.step(actions)
        reward_vectors = vectors_of(infos, UNSHAPED, len(self.objectives))
        final = infos[0].get("terminal_observation", np.asarray(new_obs)[0])
        require_finite("a reward", reward_vectors, self.num_timesteps + 1)
        require_finite("an observation", final[None], self.num_timesteps + 1)
        done = bool(dones[0])
        truncated = bool(infos[0].get("TimeLimit.truncated"))
        fuzzy.learn(
            *self._arrays(UNSHAPED in infos[0]), reward_vectors[0], np.asarray(final, dtype=np.float32), done, truncated
        )
        self.num_timesteps += 1
        self._last_obs = new_obs  # type: ignore[assignment]
        self._last_episode_starts = dones
        self._update_info_buffer(infos, dones)
        if done:
            self._end_trial(self.num_timesteps)
        callback.update_locals(locals())
        return callback.on_step()

    def _run(self, lanes: "Lanes", callback: BaseCallback, until: int) -> bool:
        """Take steps in the kernel until the trial ends or a callback is due. Returns False if one stops training."""
        from sb3_ext.compiled import fuzzy

        envs = lanes.gather()
        steps = min(until - self.num_timesteps, callbacks.quiet_steps(callback, self) + 1, _STEPS_PER_CALL)
        status = fuzzy.run_trial(*self._arrays(True), envs, steps)
        lanes.write_back(self)
        reached = self.num_timesteps + int(envs.counts[fuzzy.STEPS])
        if status == fuzzy.NOT_FINITE:
            raise not_finite("a reward or observation", 0, reached)
        if status == fuzzy.ENDED:
            self._end_trial(reached)
        return callbacks.pass_steps(callback, self, reached - self.num_timesteps)

    def _end_trial(self, step: int) -> None:
        satisfactions = np.clip(self.satisfaction_of(self._trial["returns"]), 0, 1)
        passed = bool(satisfactions.min() >= self.desired_level - _ROUNDING)
        self.trials.append({"step": step, "mode": self.mode, "satisfaction": satisfactions.tolist(), "passed": passed})
        self._trial = self._new_trial(self._trial["stream"])

    def dump_logs(self) -> None:
        """Write the last trial's satisfactions, the number of failed trials, and whether the actor is learning."""
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in self.ep_info_buffer]))
        for name, satisfaction_degree in zip(
            self.objectives, self.trials[-1]["satisfaction"] if self.trials else (), strict=False
        ):
            record_objective(self.logger, f"objective_return/{name}", satisfaction_degree)
        self.logger.record("train/failed_trials", self.failed_trials)
        self.logger.record("train/learning", int(self.mode == "learning"))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)


def _axes(env: VecEnv, inputs: Mapping[int, Sequence[float]] | None) -> list[list[Any]]:
    """(name, index of the observation, low, high) for each input of the rules."""
    model = env_model(env.unwrapped)
    size = int(np.prod(env.observation_space.shape or ()))
    names = dict(enumerate(model.plant.states)) if model else {}
    if inputs is None:
        if model is None:
            raise InputError("say which observations the rules read, as inputs={index: (low, high)}")
        farthest_start = np.abs(model.boxes[..., : len(names)] - model.features.center).max(axis=(0, 1))
        extent = farthest_start / model.features.scale
        signals = {objective.signal for objective in model.card.objectives.values()}
        inputs = {i: (-(extent[i] or 1.0), extent[i] or 1.0) for i, name in names.items() if name in signals}
    if not inputs:
        raise InputError("the rules need at least one input")
    checked = {count("an input's index", int(i), 0, size - 1): finite_array("inputs", inputs[i], (2,)) for i in inputs}
    return [[names.get(index, f"obs[{index}]"), index, *span.tolist()] for index, span in checked.items()]
