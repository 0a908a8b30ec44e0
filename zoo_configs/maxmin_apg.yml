# The timesteps are those of all runs, and pass at some millions a second.
CartPoleLyapunov-v0: &plain
  policy: MlpPolicy
  n_timesteps: 1500000

OverheadCraneMO-v0: &crane
  <<: *plain
  n_timesteps: 30000000

OverheadCrane-v0: *crane

# Any task: pass --env-kwargs task:"'spec.yaml'"
LyapunovTask-v0:
  <<: *plain
  env_kwargs: {task: cartpole-fast}

# The suite, as a correction that keeps the margins of each job's tuned controller.
MotorPositionMO-v0: &job
  policy: MlpPolicy
  n_timesteps: 10000000
  env_kwargs: {base: tuned, gate: true, input_error: 0.1, delay_error: 0.2}
DeadTimeMO-v0: *job
HeaterMO-v0: *job
TwoMassesMO-v0: *job
BuckConverterMO-v0: *job
StirredReactorMO-v0: *job
FourTanksMO-v0: *job
CartPendulumMO-v0: *job
LaneKeepingMO-v0: *job
PlanarQuadrotorMO-v0: *job
MotorPosition-v0: *job
DeadTime-v0: *job
Heater-v0: *job
TwoMasses-v0: *job
BuckConverter-v0: *job
StirredReactor-v0: *job
FourTanks-v0: *job
CartPendulum-v0: *job
LaneKeeping-v0: *job
PlanarQuadrotor-v0: *job
