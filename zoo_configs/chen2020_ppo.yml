# The plain PPO arm of Chen, Lam, Shi and Xiao (2020), for --algo aplr_ppo: one rate, and APLR off.
CartPoleThreshold-v0:
  policy: MlpPolicy
  n_timesteps: 1200000
  paper_networks: true
  aplr: false
  learning_rate: 5.0e-4
  value_learning_rate: 5.0e-4
  n_steps: 32
  batch_size: 32
  n_epochs: 10
  gamma: 0.9
  gae_lambda: 0.95
  normalize_advantage: false
  policy_kwargs: {log_std_init: -1}
