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
from sb3_ext.backend.mirroring import compilable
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

_SIGNS = {"plain": 1.0, "negated": -1.0, "random": 0.0}
_MOST_RULES = 10_000
_STEPS_PER_CALL = 50_000  # few enough for a prompt Ctrl-C
_ROUNDING = 1e-9


class TrialRecord(TypedDict):
    step: int
    mode: str
    satisfaction: list[float]
    passed: bool


class MaxMinFuzzyAC(Durable):
    """Tunes a fuzzy supervisor, trial by trial, until every objective is satisfied to `desired_level`.

    It takes one env with one continuous action, and follows the four steps of the paper's section 3. After a
    satisfying trial, learning and exploration stop; a failed trial revives them. `trials` lists each trial.

    Args:
        learning_rate: The actor's rate, beta in eq. 7.
        initial_weight: Step 1, the expert's controller: the action as a share of its range, for all rules or each.
        warmup_trials: Step 2: trials in which only the critics learn.
        satisfaction: Step 3: `{"bad": ..., "good": ...}` returns for each objective. Ours need none.
        inputs: The observations that the rules read, as `{index: (low, high)}`. On our envs the default is each
            objective's state, as far out as it starts.
        sets, candidates: Fuzzy sets for each input, and evenly spaced actions for each rule to choose from.
        decision_steps: Env steps between updates. `gamma` and `trace_decay` are per decision.
        td_error: "negated" and "random" spoil the actor's signal, for control experiments.
        stop_when_satisfied: End `learn` at the first satisfying trial with learning off.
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
            self.objectives, self._axes = objective_names(self.env), _axes(self.env, self.inputs)
        grid = (self.sets,) * len(self._axes)
        count("the number of rules", np.prod(grid, dtype=float), 1, _MOST_RULES)
        expert = finite_array("initial_weight", self.initial_weight, grid if np.ndim(self.initial_weight) else ())
        if (expert < 0).any() or (expert > 1).any():
            raise InputError("initial_weight must lie between 0 and 1")
        self._good, self._bad = satisfaction_ends(self.satisfaction, len(self.objectives))
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        axes = [axis[1:] for axis in self._axes]
        shape = axes, self.sets, self.candidates, len(self.objectives), expert
        self.policy = FuzzyPolicy(self.observation_space, self.action_space, *shape)  # type: ignore[arg-type]
        self._strengths = trace(self.policy.strengths, self.observation_space.shape[0])
        self._trial = self._new_trial(np.random.randint(2**63, size=1).astype(np.uint64))

    def _new_trial(self, stream: np.ndarray) -> dict[str, np.ndarray]:
        (rules, candidates) = self.policy.preferences.shape
        k = len(self.objectives)
        sizes = {"traces": (rules, candidates), "before": rules, "fired": rules, "uniforms": rules + 1, "rewards": k}
        floats = {name: np.zeros(size) for name, size in {**sizes, "returns": k}.items()}
        return {**floats, "chosen": np.zeros(rules, np.int64), "steps": np.zeros(1, np.int64), "stream": stream}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_strengths", "_trial"]

    def satisfaction_of(self, returns: Value) -> np.ndarray:
        """Returns on the common scale on which they are compared, not clipped."""
        return np.asarray(ramp(returns, self._good, self._bad))

    @property
    def mode(self) -> str:
        """Of the trial in progress: "frozen" after a satisfying trial, and otherwise "warm-up" or "learning"."""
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
        """Each rule's action as a share of its range: on the crane, the weight on the position controller."""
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
        """Run trials for `total_timesteps` env steps. Logs are written every `log_interval` trials."""
        from sb3_ext.backend.lanes import Lanes

        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        assert self.env is not None
        assert self._last_episode_starts is not None
        if self._last_episode_starts[0]:
            self._trial = self._new_trial(self._trial["stream"])
        fast = compiles(self, callback, lambda: None) and compilable(self.env, UNSHAPED)
        lanes = Lanes(self.env, UNSHAPED, np.ones(len(self.objectives)), 1) if fast else None
        earlier = len(self.trials)
        going = True
        with self._checkpoint_on_signals():
            callback.on_training_start(locals(), globals())
            while going and self.num_timesteps < total_timesteps and self._signal is None:
                before = len(self.trials)
                going = self._step(callback) if lanes is None else self._run(lanes, callback, total_timesteps)
                if len(self.trials) > before and log_interval and len(self.trials) % log_interval == 0:
                    self.dump_logs()
                going &= not (self.stop_when_satisfied and self.satisfied and len(self.trials) > earlier)
            callback.on_training_end()
        return self

    def _arrays(self, opening: bool) -> tuple["FuzzyWeights", "Trial"]:
        from sb3_ext.compiled.fuzzy import FuzzyWeights, Trial
        from sb3_ext.compiled.programs import program_of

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
            value_offsets=self.satisfaction_of(float(opening)),
            value_slopes=1 / (self._good - self._bad),
            decision_steps=self.decision_steps,
            critic_rate=0.0 if mode == "frozen" else self.critic_learning_rate,
            actor_rate=float(rate) if mode == "learning" else 0.0,
            exploration=self.exploration if mode == "learning" else 0.0,
            gamma=self.gamma,
            trace_decay=self.trace_decay,
            td_sign=_SIGNS[self.td_error],
            opening=float(opening),
        )
        return rules, Trial(**self._trial)

    def _step(self, callback: BaseCallback) -> bool:
        """One step of any env."""
        from sb3_ext.compiled import fuzzy

        assert self.env is not None
        require_finite("an observation", self._last_obs, self.num_timesteps)
        observation = np.asarray(self._last_obs, dtype=np.float32)[0]
        actions = np.array([[fuzzy.act(*self._arrays(False), observation)]], dtype=np.float32)
        new_obs, rewards, dones, infos = self.env.step(actions)
        earned = vectors_of(infos, UNSHAPED, len(self.objectives))
        final = infos[0].get("terminal_observation", np.asarray(new_obs)[0])
        require_finite("a reward", earned, self.num_timesteps + 1)
        require_finite("an observation", final[None], self.num_timesteps + 1)
        ended = bool(dones[0])
        cut = bool(infos[0].get("TimeLimit.truncated"))
        fuzzy.learn(*self._arrays(UNSHAPED in infos[0]), earned[0], np.asarray(final, dtype=np.float32), ended, cut)
        self.num_timesteps += 1
        self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        self._update_info_buffer(infos, dones)
        if ended:
            self._end_trial(self.num_timesteps)
        callback.update_locals(locals())
        return callback.on_step()

    def _run(self, lanes: "Lanes", callback: BaseCallback, until: int) -> bool:
        """Steps in the kernel, as far as the end of the trial or a callback's turn."""
        from sb3_ext.compiled import fuzzy

        envs = lanes.take()
        steps = min(until - self.num_timesteps, callbacks.quiet_steps(callback, self) + 1, _STEPS_PER_CALL)
        status = fuzzy.run_trial(*self._arrays(True), envs, steps)
        lanes.give(self)
        reached = self.num_timesteps + int(envs.counts[fuzzy.STEPS])
        if status == fuzzy.NOT_FINITE:
            raise not_finite("a reward or observation", 0, reached)
        if status == fuzzy.ENDED:
            self._end_trial(reached)
        return callbacks.pass_steps(callback, self, reached - self.num_timesteps)

    def _end_trial(self, step: int) -> None:
        degrees = np.clip(self.satisfaction_of(self._trial["returns"]), 0, 1)
        passed = bool(degrees.min() >= self.desired_level - _ROUNDING)
        self.trials.append({"step": step, "mode": self.mode, "satisfaction": degrees.tolist(), "passed": passed})
        self._trial = self._new_trial(self._trial["stream"])

    def dump_logs(self) -> None:
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in self.ep_info_buffer]))
        for name, degree in zip(self.objectives, self.trials[-1]["satisfaction"] if self.trials else (), strict=False):
            record_objective(self.logger, f"objective_return/{name}", degree)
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
        away = np.abs(model.boxes[..., : len(names)] - model.features.center).max(axis=(0, 1)) / model.features.scale
        signals = {objective.signal for objective in model.card.objectives.values()}
        inputs = {i: (-(away[i] or 1.0), away[i] or 1.0) for i, name in names.items() if name in signals}
    if not inputs:
        raise InputError("the rules need at least one input")
    checked = {count("an input's index", int(i), 0, size - 1): finite_array("inputs", inputs[i], (2,)) for i in inputs}
    return [[names.get(index, f"obs[{index}]"), index, *span.tolist()] for index, span in checked.items()]
