"""Kang and Bien's online learner, one plant step at a time: eqs. 6 and 7 with Jouffe's discrete fuzzy actor."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs import draws
from gym_lyapunov.symbolic.jit import inner, kernel
from sb3_ext.compiled import plants
from sb3_ext.compiled.plants import STEPS, Envs, restart_lane, step_lane
from sb3_ext.compiled.programs import Program, run

USES = (*plants.USES, plants.__name__)
GOING, ENDED, NOT_FINITE = range(3)
_draw = inner()(draws.draw)


class FuzzyWeights(NamedTuple):
    """What is learned, and how."""

    strengths: Program  # observation -> each rule's strength
    registers: np.ndarray
    candidates: np.ndarray  # the actions that a rule can propose
    preferences: np.ndarray  # (rules, candidates)
    critics: np.ndarray  # (objectives, rules)
    value_offsets: np.ndarray  # with the slopes, turns values into satisfactions
    value_slopes: np.ndarray
    decision_steps: int
    critic_rate: float
    actor_rate: float
    exploration: float
    gamma: float
    trace_decay: float
    td_sign: float  # 1, or for control experiments -1, or 0 for a random sign
    opening: float  # a constant that the env adds to the first reward of a trial


class Trial(NamedTuple):
    """The trial in progress."""

    traces: np.ndarray  # (rules, candidates)
    chosen: np.ndarray  # each rule's candidate
    before: np.ndarray  # the strengths at the last decision
    fired: np.ndarray  # their sum over the steps since
    uniforms: np.ndarray
    rewards: np.ndarray  # each objective's, since the last decision
    returns: np.ndarray
    steps: np.ndarray  # int64: one count
    stream: np.ndarray


@inner()
def _fire(rules: FuzzyWeights, observation: np.ndarray) -> None:
    for i in range(len(observation)):
        rules.registers[i] = observation[i]
    run(rules.strengths.address, rules.registers)


@inner()
def _act(rules: FuzzyWeights, trial: Trial, observation: np.ndarray) -> float:
    _fire(rules, observation)
    deciding = trial.steps[0] % rules.decision_steps == 0
    action = 0.0
    if deciding:
        _draw(trial.stream, 0, trial.uniforms)
    for rule in range(len(trial.chosen)):
        strength = rules.registers[rules.strengths.n_in + rule]
        if deciding:
            trial.before[rule], trial.fired[rule], best = strength, 0.0, 0
            for candidate in range(len(rules.candidates)):
                best = candidate if rules.preferences[rule, candidate] > rules.preferences[rule, best] else best
            exploring = trial.uniforms[rule] < rules.exploration
            trial.chosen[rule] = (
                int(trial.uniforms[rule] / rules.exploration * len(rules.candidates)) if exploring else best
            )
        trial.fired[rule] += strength
        action += strength * rules.candidates[trial.chosen[rule]]
    return action


@inner()
def _learn(
    rules: FuzzyWeights, trial: Trial, rewards: np.ndarray, observation: np.ndarray, ended: bool, cut: bool
) -> None:
    for k in range(len(rewards)):
        trial.returns[k] += rewards[k]
        trial.rewards[k] += rewards[k] - (rules.opening if trial.steps[0] == 0 else 0.0)
    taken = trial.steps[0] % rules.decision_steps + 1
    trial.steps[0] += 1
    if taken < rules.decision_steps and not ended:
        return
    _fire(rules, observation)
    onward = rules.gamma if cut or not ended else 0.0
    lowest = np.inf
    chosen_error = 0.0
    for k in range(len(rewards)):
        value = following = 0.0
        for rule in range(len(trial.chosen)):
            value += rules.critics[k, rule] * trial.before[rule]
            following += rules.critics[k, rule] * rules.registers[rules.strengths.n_in + rule]
        error, trial.rewards[k] = trial.rewards[k] + onward * following - value, 0.0  # eq. 6
        for rule in range(len(trial.chosen)):
            rules.critics[k, rule] += rules.critic_rate * error * trial.before[rule]
        satisfaction = rules.value_offsets[k] + rules.value_slopes[k] * value
        if satisfaction < lowest:  # eq. 7
            lowest = satisfaction
            chosen_error = rules.value_slopes[k] * error
    sign = rules.td_sign
    if sign == 0:
        sign = 1.0 if trial.uniforms[-1] < 0.5 else -1.0
    for rule in range(len(trial.chosen)):
        trial.traces[rule, trial.chosen[rule]] += trial.fired[rule] / taken
        for candidate in range(len(rules.candidates)):
            rules.preferences[rule, candidate] += rules.actor_rate * sign * chosen_error * trial.traces[rule, candidate]
            trial.traces[rule, candidate] *= rules.gamma * rules.trace_decay


@kernel(uses=USES)
def act(rules: FuzzyWeights, trial: Trial, observation: np.ndarray) -> float:
    """The strength-weighted mean of the rules' candidates, which they choose afresh at each decision."""
    return _act(rules, trial, observation)


@kernel(uses=USES)
def learn(
    rules: FuzzyWeights, trial: Trial, rewards: np.ndarray, observation: np.ndarray, ended: bool, cut: bool
) -> None:
    """Take in one step, and update the critics and the actor when a decision is complete."""
    _learn(rules, trial, rewards, observation, ended, cut)


@kernel(uses=USES)
def run_trial(rules: FuzzyWeights, trial: Trial, envs: Envs, steps: int) -> int:
    """Act and learn for `steps`, or until the trial ends."""
    action = np.zeros(1, dtype=np.float32)
    rewards = np.zeros(len(trial.rewards))
    for _ in range(steps):
        action[0] = _act(rules, trial, envs.obs[0])
        envs.counts[STEPS] += 1
        finite, ended, cut = step_lane(envs, 0, action, rewards)
        if not finite:
            return NOT_FINITE
        _learn(rules, trial, rewards, envs.obs[0], ended, cut)
        if ended:
            restart_lane(envs, 0)
            return ENDED
    return GOING
