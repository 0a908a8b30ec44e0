"""The actor-critic update that APLR and max-min learning share, in torch."""

import math
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from gym_lyapunov.errors import NonFiniteError
from sb3_ext.policies import critic_parameters
from sb3_ext.training import aplr_rule
from sb3_ext.training.learner import ActorCriticPPO, Rates

KL_MARGIN = 1.5  # an update stops at this multiple of `target_kl`, as in SB3's PPO
STD_EPSILON = 1e-8  # added to the advantages' standard deviation, as in SB3's PPO


class Statistics(NamedTuple):
    """The means over an update's minibatches, for the logs.

    Attributes:
        policy_gradient_loss: The negative of the clipped surrogate objective.
        entropy_loss: The negative of the policy's entropy.
        approx_kl: The approximate KL divergence from the policy of the rollout.
        clip_fraction: The fraction of samples whose probability ratio lay outside the clip range.
        mean_advantage: Before normalisation.
        aplr_factor: The factor on the actor's learning rate, which is 1 without APLR.
        value_losses: The mean squared error of each critic, of shape (objectives,).
    """

    policy_gradient_loss: float
    entropy_loss: float
    approx_kl: float
    clip_fraction: float
    mean_advantage: float
    aplr_factor: float
    value_losses: np.ndarray


def bad_gradient(step: int) -> NonFiniteError:
    """Build the error for a gradient that is not finite.

    Args:
        step: The model's timestep.

    Returns:
        The error, for the caller to raise.
    """
    return NonFiniteError(
        f"a gradient was not finite in the update at step {step}. Training stopped before it reached the weights. "
        "Scale the rewards and observations down, or lower the learning rate."
    )


def update(model: ActorCriticPPO, rates: Rates) -> Statistics:
    """Run PPO's epochs over the rollout buffer, with separate learning rates for the actor and the critics.

    Args:
        model: The model, whose policy is updated in place.
        rates: The learning rates and clip ranges.

    Returns:
        The means over the minibatches.

    Raises:
        NonFiniteError: If a gradient is not finite. That step is not taken.
    """
    policy = model.policy
    rows = []
    policy.set_training_mode(True)
    critic = critic_parameters(policy)
    actor = [parameter for parameter in policy.parameters() if not any(parameter is other for other in critic)]
    all_advantages = model.rollout_buffer.advantages.astype(np.float64)
    rollout_mean = float(all_advantages.mean())
    rollout_std = float(all_advantages.std(ddof=1)) if all_advantages.size > 1 else math.nan
    stopped = False
    for _ in range(model.n_epochs):
        model._n_updates += 1
        for batch in model.rollout_buffer.get(model.batch_size):
            discrete = isinstance(model.action_space, spaces.Discrete)
            actions = batch.actions.long().flatten() if discrete else batch.actions
            values, log_prob, entropy = policy.evaluate_actions(batch.observations, actions)

            advantages = batch.advantages
            mean_advantage = advantages.mean().item()  # before normalising, which would make it zero
            if model.normalize_advantage and len(advantages) > 1:
                advantages = (advantages - advantages.mean()) / (advantages.std() + STD_EPSILON)
            log_ratio = log_prob - batch.old_log_prob
            ratio = th.exp(log_ratio)
            surrogate = advantages * ratio
            clipped_surrogate = advantages * ratio.clamp(1 - rates.clip, 1 + rates.clip)
            policy_loss = -th.min(surrogate, clipped_surrogate).mean()
            entropy_loss = log_prob.mean() if entropy is None else -entropy.mean()

            if math.isfinite(rates.value_clip):
                old = batch.old_values.view_as(values)
                values = old + (values - old).clamp(-rates.value_clip, rates.value_clip)
            value_losses = (batch.returns.view_as(values) - values).square().mean(dim=0)

            judged = mean_advantage
            if model.relative_advantage:
                judged = aplr_rule.relative_advantage(mean_advantage, len(advantages), rollout_mean, rollout_std)
            factor = aplr_rule.factor(judged, model.active_etas) if model.active_etas else 1.0
            kl = (ratio - 1 - log_ratio).mean().item()
            clip_fraction = ((ratio - 1).abs() > rates.clip).float().mean().item()
            rows.append(
                [
                    policy_loss.item(),
                    entropy_loss.item(),
                    kl,
                    clip_fraction,
                    mean_advantage,
                    factor,
                    *value_losses.tolist(),
                ]
            )
            if stopped := model.target_kl is not None and kl > KL_MARGIN * model.target_kl:
                break

            policy.optimizer.zero_grad()
            loss = policy_loss + model.ent_coef * entropy_loss + model.vf_coef * value_losses.mean()
            loss.backward()
            for group in [actor, critic] if model.separate_clipping else [list(policy.parameters())]:
                if not th.isfinite(th.nn.utils.clip_grad_norm_(group, model.max_grad_norm)):
                    raise bad_gradient(model.num_timesteps)
            _step(policy.optimizer, [(critic, rates.value), (actor, rates.policy * factor)])
        if stopped:
            break
    return summarise(np.mean(rows, axis=0))


def summarise(means: np.ndarray) -> Statistics:
    """Unpack a flat row of statistics.

    Args:
        means: The fields of `Statistics` in their order, ending with a value loss for each objective.

    Returns:
        The statistics by name.
    """
    n_scalars = Statistics._fields.index("value_losses")
    return Statistics._make([*means[:n_scalars].tolist(), means[n_scalars:]])


def _step(optimizer: th.optim.Optimizer, groups: list[tuple[list[th.nn.Parameter], float]]) -> None:
    """Step one stock optimiser once for each group. With two parameter groups, `PPO.load` could not read the file."""
    gradients = {parameter: parameter.grad for group, _ in groups for parameter in group}
    for group, rate in groups:
        optimizer.zero_grad()
        for parameter in group:
            parameter.grad = gradients[parameter]
        for settings in optimizer.param_groups:
            settings["lr"] = float(rate)
        optimizer.step()
