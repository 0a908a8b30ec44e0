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

# The suite, as a correction to each job's tuned controller.
MotorPositionMO-v0: &job
  policy: MlpPolicy
  n_timesteps: 600000
  n_envs: 16
  n_steps: 128
  gamma: 0.98
  learning_rate: lin_3e-4
  policy_kwargs: {net_arch: {pi: [24], vf: [64, 64]}, log_std_init: -4}
  env_kwargs: {base: tuned, gate: true, discount: 0.98, corners: 0.2}
DeadTimeMO-v0: *job
HeaterMO-v0: *job
TwoMassesMO-v0: *job
BuckConverterMO-v0: *job
StirredReactorMO-v0: *job
FourTanksMO-v0: *job
CartPendulumMO-v0: *job
LaneKeepingMO-v0: *job
PlanarQuadrotorMO-v0: *job
