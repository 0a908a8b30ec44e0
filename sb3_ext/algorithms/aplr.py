"""PPO with an adjustable policy learning rate (Chen, Lam, Shi and Xiao, 2020)."""

from collections.abc import Sequence
from typing import Any

from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn

from gym_lyapunov.errors import flag
from sb3_ext.algorithms.ppo import SharedPPO
from sb3_ext.training.aplr_rule import PAPER_ETAS, checked_etas


class APLRPPO(SharedPPO):
    """PPO whose policy rate is scaled, for each minibatch, by Algorithm 1 on its raw mean advantage.

    The thresholds among the etas are in the reward's units, so scaling or normalising rewards changes their meaning.
    Other keywords are those of `SharedPPO` and of SB3's PPO, with their defaults.

    Args:
        aplr: False leaves the policy rate alone.
        etas: Eta 1 to 7.
        paper_networks: One hidden layer of 100 units each: tanh for the actor and ReLU for the critic.
    """

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-4,
        *,
        aplr: bool = True,
        etas: Sequence[float] = PAPER_ETAS,
        paper_networks: bool = False,
        **kwargs: Any,
    ) -> None:
        self.aplr = flag("aplr", aplr)
        self.etas = checked_etas(etas)
        if flag("paper_networks", paper_networks):
            paper = {"net_arch": [100], "activation_fn": nn.Tanh, "critic_activation_fn": nn.ReLU}
            kwargs["policy_kwargs"] = {**paper, **(kwargs.get("policy_kwargs") or {})}
        super().__init__(policy, env, learning_rate, **kwargs)

    def _setup_model(self) -> None:
        self.etas = checked_etas(self.etas)
        super()._setup_model()

    @property
    def active_etas(self) -> tuple[float, ...]:  # type: ignore[override]
        return self.etas if self.aplr else ()

    def _record_update(self) -> None:
        super()._record_update()
        factor = self._statistics.aplr_factor
        self.logger.record("train/aplr_factor", factor)
        self.logger.record("train/policy_learning_rate", factor * self.rates_at(self.num_timesteps).policy)
