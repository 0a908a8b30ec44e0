title: "Chen, Lam, Shi and Xiao (2020): APLR and the Lyapunov-fuzzy reward"
note: >-
  The paper's protocol: 500 episodes of up to 2,400 steps, with its networks, rates and minibatches. A run has
  converged once ten episodes in a row spend, on average, 90% of 2,400 steps within 6 degrees. The two arms with
  two rates and no APLR are ours; they isolate its effect. The score is that of the last policy on the cartpole spec.
seeds: 20
margins: none       # the paper compares on settling alone
defaults:
  algo: aplr_ppo
  n_timesteps: 1200000
  max_episodes: 500
  measure: upright
  success: {at_least: 2160, window: 10}
  score: cartpole
  paper_networks: true
  learning_rate: 1e-4
  value_learning_rate: 1e-3
  n_steps: 32
  batch_size: 32
  n_epochs: 10
  gamma: 0.9
  gae_lambda: 0.95
  normalize_advantage: false
  policy_kwargs: {log_std_init: -1}
arms:
  PPO, threshold: {env: CartPoleThreshold-v0, aplr: false, learning_rate: 5e-4, value_learning_rate: 5e-4}
  PPO with two rates, threshold: {env: CartPoleThreshold-v0, aplr: false}
  APLR, threshold: {env: CartPoleThreshold-v0}
  PPO with two rates, Lyapunov-fuzzy: {env: CartPoleLyapunov-v0, aplr: false}
  APLR, Lyapunov-fuzzy: {env: CartPoleLyapunov-v0}
