OverheadCraneMO-v0: &crane
  policy: MlpPolicy
  n_timesteps: 1000000
  n_envs: 16
  n_steps: 128
  gamma: 0.97
  learning_rate: lin_1e-3
  weight_floor: 0.5
  policy_kwargs: {log_std_init: -1}
  env_kwargs: {hold: 10}

OverheadCrane-v0: *crane

OverheadCraneSupervisor-v0:
  <<: *crane
  n_timesteps: 300000

# Any task: pass --env-kwargs task:"'spec.yaml'"
LyapunovTask-v0:
  <<: *crane
  n_timesteps: 600000
  env_kwargs: {task: cartpole-fast}
