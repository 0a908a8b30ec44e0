# Stock PPO. These also run with: python -m rl_zoo3.train --gym-packages gym_lyapunov --conf-file THIS_FILE
CartPoleLyapunov-v0: &cartpole
  policy: MlpPolicy
  n_timesteps: 200000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  gamma: 0.9
  gae_lambda: 0.9
  learning_rate: lin_2e-3
  policy_kwargs: {net_arch: [32, 32], log_std_init: -1}

CartPoleThreshold-v0: *cartpole

# With the plain zoo, add --env-kwargs hold:10. It leaves a config's env_kwargs out of its evaluation.
OverheadCrane-v0: &crane
  <<: *cartpole
  n_timesteps: 400000
  gamma: 0.97
  gae_lambda: 0.95
  learning_rate: lin_1e-3
  policy_kwargs: {log_std_init: -1}
  env_kwargs: {hold: 10}

OverheadCraneSupervisor-v0:
  <<: *crane
  n_timesteps: 50000

# The suite. One sample of the sensors rarely tells the state, so the policy sees the last few.
MotorPosition-v0: &job
  <<: *cartpole
  n_timesteps: 400000
  gamma: 0.98
  gae_lambda: 0.95
  learning_rate: lin_1e-3
  policy_kwargs: {log_std_init: -1.5}
  frame_stack: 4
  env_kwargs: {discount: 0.98}
DeadTime-v0: *job
Heater-v0: *job
TwoMasses-v0: *job
BuckConverter-v0: *job
StirredReactor-v0: *job
FourTanks-v0: *job
CartPendulum-v0: *job
LaneKeeping-v0: *job
PlanarQuadrotor-v0: *job
