# Stock SAC. These also run with: python -m rl_zoo3.train --gym-packages gym_lyapunov --conf-file THIS_FILE
CartPoleLyapunov-v0: &cartpole
  policy: MlpPolicy
  n_timesteps: 32000
  n_envs: 8
  gamma: 0.9
  learning_rate: 2.0e-3
  learning_starts: 1000
  buffer_size: 100000
  batch_size: 128
  policy_kwargs: {net_arch: [64, 64]}

CartPoleThreshold-v0: *cartpole

# With the plain zoo, add --env-kwargs hold:10. It leaves a config's env_kwargs out of its evaluation.
OverheadCrane-v0: &crane
  <<: *cartpole
  n_timesteps: 48000
  gamma: 0.97
  tau: 0.02
  ent_coef: auto_0.1
  env_kwargs: {hold: 10}

OverheadCraneSupervisor-v0:
  <<: *crane
  n_timesteps: 8000
