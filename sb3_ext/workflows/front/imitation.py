"""Keeping the lucky episodes of a run with discrete actions, and turning each into a policy.

Exploration often passes a point of the front long before PPO would settle on it, or while it aims at another.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_ext.envs.vector_rewards import SHAPED, UNSHAPED

_LEAD = 2.5  # of the episode's action over the others, in logits: it is the likeliest, but a later run still explores
_RIDGE = 1e-6  # on the change of the weights, relative to the features' mean square
_TINY = 1e-30

_Step = tuple[np.ndarray, int, np.ndarray]  # the observation, the action and the rewards


class LuckyEpisode(NamedTuple):
    """One episode of training.

    Attributes:
        returns: Of shape (objectives,).
        observations: Those on which the policy acted, of shape (steps, ...).
        actions: Of shape (steps,).
        is_whole: False if loops were cut out of it. Its returns are then a guess, since rewards may depend on the time.
    """

    returns: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    is_whole: bool


class LuckyEpisodes(VecEnvWrapper):
    """A wrapper that keeps each episode whose returns no known point and no other episode reaches.

    Args:
        venv: A vector env whose observations are arrays, and whose `info` has the vector of rewards.
        known: The returns of the known points, of shape (points, objectives).
        is_deterministic: Whether the env is. An episode is then judged without its loops, which no policy would repeat.

    Attributes:
        episodes: Those that it has kept.
    """

    def __init__(self, venv: VecEnv, known: np.ndarray, is_deterministic: bool) -> None:
        super().__init__(venv)
        self._is_deterministic = is_deterministic
        self._known = known
        self._to_beat = known
        self._steps: list[list[_Step]] = []
        self.episodes: list[LuckyEpisode] = []

    def reset(self) -> VecEnvObs:
        """Reset the envs, and drop the episodes in progress."""
        self._steps = [[] for _ in range(self.num_envs)]
        self._observations = np.asarray(self.venv.reset())
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        """Note the actions, and pass them on."""
        self._actions = actions.tolist()
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        """Step the envs, and judge the episodes that end."""
        observations, _, dones, infos = result = self.venv.step_wait()
        for steps, observation, action, info in zip(self._steps, self._observations, self._actions, infos, strict=True):
            steps.append((observation, action, info.get(UNSHAPED, info[SHAPED])))
        for env in dones.nonzero()[0]:
            self._judge(self._steps[env])
            self._steps[env] = []
        self._observations = np.asarray(observations)
        return result

    def _judge(self, steps: list[_Step]) -> None:
        path = _without_loops(steps) if self._is_deterministic else steps
        observations, actions, rewards = zip(*path, strict=True)
        returns = np.array(rewards, dtype=np.float64).sum(axis=0)
        if (self._to_beat >= returns).all(axis=1).any():
            return
        unbeaten = [episode for episode in self.episodes if (episode.returns > returns).any()]
        newest = LuckyEpisode(returns, np.array(observations), np.array(actions), len(path) == len(steps))
        self.episodes = [*unbeaten, newest]
        self._to_beat = np.vstack([self._known, *(episode.returns for episode in self.episodes)])


def _without_loops(steps: list[_Step]) -> list[_Step]:
    """The steps that are left if each observation goes on as it did on its last visit."""
    keys = [observation.tobytes() for observation, _, _ in steps]
    last_visits = {key: index for index, key in enumerate(keys)}
    path = []
    index = 0
    while index < len(steps):
        index = last_visits[keys[index]]
        path.append(steps[index])
        index += 1
    return path


@contextmanager
@th.no_grad()
def imitating(policy: ActorCriticPolicy, episode: LuckyEpisode) -> Iterator[bool]:
    """Within a block, change a policy's last layer as little as possible, so that it prefers an episode's actions.

    It is a linear least-squares problem, and is exact for as many distinct observations as the layer has inputs. Where
    the episode came to an observation twice, its later action counts, which cuts the loop out.

    Args:
        policy: A policy with discrete actions.
        episode: The episode.

    Yields:
        Whether the policy would take every one of the episode's actions.
    """
    layer = policy.action_net
    assert isinstance(layer, th.nn.Linear)
    _, from_the_end = np.unique(episode.observations[::-1], axis=0, return_index=True)
    rows = len(episode.actions) - 1 - from_the_end
    observations, _ = policy.obs_to_tensor(episode.observations[rows])
    features = policy.extract_features(observations, policy.pi_features_extractor)
    hidden = policy.mlp_extractor.forward_actor(features[0] if isinstance(features, tuple) else features)
    wanted = _LEAD * th.nn.functional.one_hot(th.as_tensor(episode.actions[rows]), layer.out_features)
    error = (wanted - layer(hidden)).double()
    error -= error.mean(dim=1, keepdim=True)  # adding the same to every logit changes nothing
    inputs = hidden.double()
    ridge = _RIDGE * inputs.square().mean() * th.eye(layer.in_features) + _TINY * th.eye(layer.in_features)
    before = layer.weight.clone()
    layer.weight += th.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ error).T.float()
    try:
        yield len(rows) == len(episode.actions) and th.equal(layer(hidden).argmax(dim=1), wanted.argmax(dim=1))
    finally:
        layer.weight.copy_(before)
