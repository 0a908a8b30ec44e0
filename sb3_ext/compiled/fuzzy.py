"""Kang and Bien's online learner, one plant step at a time: eqs. 6 and 7 with Jouffe's discrete fuzzy actor."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.envs import draws
from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.symbolic.programs import Program, run
from sb3_ext.compiled import plants
from sb3_ext.compiled.plants import STEPS, Envs, restart_lane, step_lane

USES = (*plants.USES, plants.__name__)

# What `run_trial` returns.
GOING = 0  # the steps are used up, and the trial goes on
ENDED = 1  # the trial has ended
NOT_FINITE = 2  # an action, a reward or an observation was not finite

_draw = inner()(draws.draw)


class FuzzyWeights(NamedTuple):
    """The weights of the fuzzy actor and critics, and the settings by which they learn.

    Attributes:
        strengths: The program from an observation to each rule's firing strength.
        registers: That program's registers.
        candidates: The actions that a rule can propose, of shape (candidates,).
        preferences: The actor's weights, of shape (rules, candidates).
        critics: The critics' weights, of shape (objectives, rules).
        value_offsets: The satisfaction of each objective at a value of 0.
        value_scales: The satisfaction of each objective per unit of value.
        decision_steps: The env steps between decisions.
        critic_rate: The critics' learning rate.
        actor_rate: The actor's learning rate.
        exploration: The probability that a rule chooses a random candidate.
        gamma: The discount factor per decision.
        trace_decay: The lambda of the eligibility traces.
        td_sign: The sign of the actor's TD error: 1, or for ablations -1, or 0 for a random sign.
        reward_offset: A constant that the env adds to the first reward of a trial, and that the critics leave out.
    """

    strengths: Program
    registers: np.ndarray
    candidates: np.ndarray
    preferences: np.ndarray
    critics: np.ndarray
    value_offsets: np.ndarray
    value_scales: np.ndarray
    decision_steps: int
    critic_rate: float
    actor_rate: float
    exploration: float
    gamma: float
    trace_decay: float
    td_sign: float
    reward_offset: float


class Trial(NamedTuple):
    """The state of the trial in progress. Checkpoints store it under these names.

    Attributes:
        traces: The actor's eligibility traces, of shape (rules, candidates).
        chosen: The index of each rule's candidate since the last decision.
        before: Each rule's firing strength at the last decision.
        fired: The sum of each rule's strengths over the steps since then.
        uniforms: The last decision's random numbers: one for each rule, and one for a random sign.
        rewards: The sum of each objective's rewards since the last decision.
        returns: Each objective's return so far.
        steps: The number of steps so far, as int64 of shape (1,).
        stream: The state of the random generator, as uint64 of shape (1,).
    """

    traces: np.ndarray
    chosen: np.ndarray
    before: np.ndarray
    fired: np.ndarray
    uniforms: np.ndarray
    rewards: np.ndarray
    returns: np.ndarray
    steps: np.ndarray
    stream: np.ndarray


@inner()
def _fire(rules: FuzzyWeights, observation: np.ndarray) -> None:
    """Compute the rules' firing strengths, which are left in the registers after the inputs."""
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
            trial.before[rule] = strength
            trial.fired[rule] = 0.0
            best = 0
            for candidate in range(len(rules.candidates)):
                best = candidate if rules.preferences[rule, candidate] > rules.preferences[rule, best] else best
            exploring = trial.uniforms[rule] < rules.exploration
            # Below `exploration` the number is still uniform, so it also picks the random candidate.
            trial.chosen[rule] = (
                int(trial.uniforms[rule] / rules.exploration * len(rules.candidates)) if exploring else best
            )
        trial.fired[rule] += strength
        action += strength * rules.candidates[trial.chosen[rule]]
    return action


@inner()
def _learn(
    rules: FuzzyWeights, trial: Trial, rewards: np.ndarray, observation: np.ndarray, done: bool, truncated: bool
) -> None:
    for k in range(len(rewards)):
        trial.returns[k] += rewards[k]
        trial.rewards[k] += rewards[k] - (rules.reward_offset if trial.steps[0] == 0 else 0.0)
    taken = trial.steps[0] % rules.decision_steps + 1
    trial.steps[0] += 1
    if taken < rules.decision_steps and not done:
        return
    _fire(rules, observation)
    discount = rules.gamma if truncated or not done else 0.0
    lowest = np.inf
    actor_td_error = 0.0
    for k in range(len(rewards)):
        value = next_value = 0.0
        for rule in range(len(trial.chosen)):
            value += rules.critics[k, rule] * trial.before[rule]
            next_value += rules.critics[k, rule] * rules.registers[rules.strengths.n_in + rule]
        td_error = trial.rewards[k] + discount * next_value - value  # eq. 6
        trial.rewards[k] = 0.0
        for rule in range(len(trial.chosen)):
            rules.critics[k, rule] += rules.critic_rate * td_error * trial.before[rule]
        satisfaction = rules.value_offsets[k] + rules.value_scales[k] * value
        if satisfaction < lowest:  # eq. 7
            lowest = satisfaction
            actor_td_error = rules.value_scales[k] * td_error
    sign = rules.td_sign
    if sign == 0:
        sign = 1.0 if trial.uniforms[-1] < 0.5 else -1.0
    for rule in range(len(trial.chosen)):
        trial.traces[rule, trial.chosen[rule]] += trial.fired[rule] / taken
        for candidate in range(len(rules.candidates)):
            rules.preferences[rule, candidate] += (
                rules.actor_rate * sign * actor_td_error * trial.traces[rule, candidate]
            )
            trial.traces[rule, candidate] *= rules.gamma * rules.trace_decay


@kernel(uses=USES)
def act(rules: FuzzyWeights, trial: Trial, observation: np.ndarray) -> float:
    """Choose the action for one step. At each decision, the rules choose their candidates afresh.

    Args:
        rules: The weights and settings.
        trial: The trial, which is updated in place.
        observation: Of shape (n_observations,).

    Returns:
        The mean of the rules' candidates, weighted by their firing strengths.
    """
    return _act(rules, trial, observation)


@kernel(uses=USES)
def learn(
    rules: FuzzyWeights, trial: Trial, rewards: np.ndarray, observation: np.ndarray, done: bool, truncated: bool
) -> None:
    """Take in one step, and update the critics and the actor when a decision is complete.

    Args:
        rules: The weights, which are updated in place, and the settings.
        trial: The trial, which is updated in place.
        rewards: The step's rewards, of shape (objectives,).
        observation: The observation after the step, before any reset.
        done: Whether the episode has ended.
        truncated: Whether a time limit ended it, so that the last value is bootstrapped.
    """
    _learn(rules, trial, rewards, observation, done, truncated)


@kernel(uses=USES)
def run_trial(rules: FuzzyWeights, trial: Trial, envs: Envs, steps: int) -> int:
    """Act and learn in a compiled env, for a number of steps or until the trial ends.

    Args:
        rules: The weights, which are updated in place, and the settings.
        trial: The trial, which is updated in place.
        envs: One env, which is reset if the trial ends.
        steps: The largest number of steps to take.

    Returns:
        `GOING`, `ENDED` or `NOT_FINITE`.
    """
    action = np.zeros(1, dtype=np.float32)
    rewards = np.zeros(len(trial.rewards))
    for _ in range(steps):
        action[0] = _act(rules, trial, envs.obs[0])
        envs.counts[STEPS] += 1
        outcome = step_lane(envs, 0, action, rewards)
        if outcome == plants.NOT_FINITE:
            return NOT_FINITE
        done = outcome != plants.RUNNING
        _learn(rules, trial, rewards, envs.obs[0], done, outcome == plants.TRUNCATED)
        if done:
            restart_lane(envs, 0)
            return ENDED
    return GOING
