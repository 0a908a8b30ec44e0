CartPoleLyapunov-v0: &cartpole
  policy: MlpPolicy
  n_timesteps: 600000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  gamma: 0.9
  gae_lambda: 0.9
  learning_rate: lin_2e-3
  value_learning_rate: 2.0e-3
  policy_kwargs: {net_arch: [32, 32], log_std_init: -1}
  env_kwargs: {max_episode_steps: 60}   # in long episodes the policy rarely meets a start, and forgets the far ones

CartPoleThreshold-v0: *cartpole

# Any task: pass --env-kwargs task:"'spec.yaml'"
LyapunovTask-v0:
  <<: *cartpole
  gamma: 0.97
  learning_rate: lin_1e-3
  env_kwargs: {task: cartpole-fast}
