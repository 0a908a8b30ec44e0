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
    """PPO with an adjustable policy learning rate (APLR), from Chen, Lam, Shi and Xiao (2020).

    For each minibatch, the actor's learning rate is multiplied by `aplr_factor` of its mean advantage.

    Args:
        policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy" or a policy class.
        env: The env to learn from, or its id.
        learning_rate: The actor's learning rate before APLR's factor, or a schedule for it. Default 1e-4.
        aplr: False leaves the actor's learning rate unscaled. Default True.
        etas: Eta 1 to 7 of the paper's Algorithm 1; see `aplr_factor`. Default (2, 2, 1.5, 1, 1, 1.5, 1e-4).
        relative_advantage: Whether the factor is fed the mean advantage in standard deviations, free of the critic's
            offset and of sampling noise. False feeds it the plain mean, as the paper does, so that the thresholds among
            the etas are in the reward's units. The default None follows `normalize_advantage`.
        paper_networks: Whether to use the paper's networks, with one hidden layer of 100 units each: tanh for the actor
            and ReLU for the critic. Default False.
        value_learning_rate: The critic's learning rate, or a schedule for it. None means `learning_rate`. Default 1e-3.
        n_steps: The steps of each env in a rollout. Default 2048.
        batch_size: The samples in a minibatch. Default 64.
        n_epochs: The passes over each rollout. Default 10.
        gamma: The discount factor. Default 0.99.
        gae_lambda: The lambda of generalised advantage estimation. Default 0.95.
        ent_coef: The weight of the entropy bonus. Default 0.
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
        policy_kwargs: Keywords for the policy. They override `paper_networks`. Default None, for SB3's networks.
        checkpoint_path: Where SIGINT and SIGTERM save the model. The default True means the TensorBoard run's folder,
            or else the working directory. False means nowhere.
        tensorboard_log: The folder for TensorBoard logs. Default None, for no logs.
        verbose: 0 prints nothing, and 1 prints the logs. Default 0.
        seed: The seed of the random generators and the env. Default None, for a different run each time.

    Raises:
        InputError: If a keyword is unknown or out of range, or the etas could give a negative learning rate.

    Example:
        >>> from sb3_ext import APLRPPO
        >>> model = APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", n_steps=64, backend="torch", seed=0)
        >>> model.learn(128).num_timesteps
        128
        >>> action, _ = model.predict(model.get_env().reset(), deterministic=True)
        >>> action.shape
        (1, 1)
    """

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-4,
        *,
        aplr: bool = True,
        etas: Sequence[float] = PAPER_ETAS,
        relative_advantage: bool | None = None,
        paper_networks: bool = False,
        **kwargs: Any,
    ) -> None:
        self.aplr = flag("aplr", aplr)
        self.etas = checked_etas(etas)
        if relative_advantage is None:  # a stored model without this setting was fed the plain mean
            is_loaded = not kwargs.get("_init_setup_model", True)
            relative_advantage = (
                False if is_loaded else flag("normalize_advantage", kwargs.get("normalize_advantage", True))
            )
        self.relative_advantage = flag("relative_advantage", relative_advantage)
        if flag("paper_networks", paper_networks):
            paper = {"net_arch": [100], "activation_fn": nn.Tanh, "critic_activation_fn": nn.ReLU}
            kwargs["policy_kwargs"] = {**paper, **(kwargs.get("policy_kwargs") or {})}
        super().__init__(policy, env, learning_rate, **kwargs)

    def _setup_model(self) -> None:
        self.etas = checked_etas(self.etas)
        super()._setup_model()

    @property
    def active_etas(self) -> tuple[float, ...]:  # type: ignore[override]
        """The etas that the update uses, or an empty tuple with `aplr=False`."""
        return self.etas if self.aplr else ()

    def _record_update(self) -> None:
        super()._record_update()
        factor = self._statistics.aplr_factor
        self.logger.record("train/aplr_factor", factor)
        self.logger.record("train/policy_learning_rate", factor * self.rates_at(self.num_timesteps).policy)
