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
MotorPositionMO-v1: &job
  policy: MlpPolicy
  n_timesteps: 60000000
  n_runs: 64
  learning_rate: lin_2e-2
  env_kwargs: {base: tuned, gate: true, input_error: 0.1, delay_error: 0.2}
DeadTimeMO-v1: *job
HeaterMO-v1: *job
TwoMassesMO-v1: *job
BuckConverterMO-v1: *job
StirredReactorMO-v1: *job
FourTanksMO-v1: *job
CartPendulumMO-v1: *job
LaneKeepingMO-v1: *job
PlanarQuadrotorMO-v1: *job
CuringOvenMO-v1: *job
BoostConverterMO-v1: *job
InsulinPumpMO-v1: *job
WindTurbineMO-v1: *job
SynchronousMotorMO-v1: *job
NeutralisationMO-v1: *job
FractionatorMO-v1: *job
TwoLinkArmMO-v1: *job
MotorPosition-v1: *job
DeadTime-v1: *job
Heater-v1: *job
TwoMasses-v1: *job
BuckConverter-v1: *job
StirredReactor-v1: *job
FourTanks-v1: *job
CartPendulum-v1: *job
LaneKeeping-v1: *job
PlanarQuadrotor-v1: *job
CuringOven-v1: *job
BoostConverter-v1: *job
InsulinPump-v1: *job
WindTurbine-v1: *job
SynchronousMotor-v1: *job
Neutralisation-v1: *job
Fractionator-v1: *job
TwoLinkArm-v1: *job
