# The two APLR arms of Chen, Lam, Shi and Xiao (2020), for --algo aplr_ppo.
CartPoleLyapunov-v0: &paper
  policy: MlpPolicy
  n_timesteps: 1200000
  paper_networks: true
  aplr: true
  learning_rate: 1.0e-4
  value_learning_rate: 1.0e-3
  n_steps: 32
  batch_size: 32
  n_epochs: 10
  gamma: 0.9
  gae_lambda: 0.95
  normalize_advantage: false
  policy_kwargs: {log_std_init: -1}

CartPoleThreshold-v0: *paper
