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

# The suite, from scratch. With N steps in a job's horizon, gamma is 1 - 1 / (0.3 N), and an episode has 0.4 N steps.
MotorPositionMO-v1: &job
  policy: MlpPolicy
  n_timesteps: 10000000
  n_envs: 128
  n_steps: 64
  batch_size: 1024
  n_epochs: 4
  gae_lambda: 0.95
  ent_coef: 0.005
  learning_rate: lin_1e-3
  value_learning_rate: 2.0e-3
  policy_kwargs: {net_arch: [64, 64], log_std_init: -0.7, actor_inputs: sensed}
  gamma: 0.9889
  env_kwargs: &draws {corners: 0.2, wander: true, true_state: true, max_episode_steps: 120}
DeadTimeMO-v1: {<<: *job, gamma: 0.9917, env_kwargs: {<<: *draws, max_episode_steps: 160}}
HeaterMO-v1: {<<: *job, gamma: 0.9963, env_kwargs: {<<: *draws, max_episode_steps: 360}}
TwoMassesMO-v1: {<<: *job, gamma: 0.9972, env_kwargs: {<<: *draws, max_episode_steps: 480}}
BuckConverterMO-v1: {<<: *job, gamma: 0.9933, env_kwargs: {<<: *draws, max_episode_steps: 200}}
StirredReactorMO-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
FourTanksMO-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
CartPendulumMO-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
LaneKeepingMO-v1: {<<: *job, gamma: 0.9933, env_kwargs: {<<: *draws, max_episode_steps: 200}}
PlanarQuadrotorMO-v1: {<<: *job, gamma: 0.9889, env_kwargs: {<<: *draws, max_episode_steps: 120}}
CuringOvenMO-v1: {<<: *job, gamma: 0.9907, env_kwargs: {<<: *draws, max_episode_steps: 144}}
BoostConverterMO-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
InsulinPumpMO-v1: {<<: *job, gamma: 0.9884, env_kwargs: {<<: *draws, max_episode_steps: 115}}
WindTurbineMO-v1: {<<: *job, gamma: 0.9972, env_kwargs: {<<: *draws, max_episode_steps: 480}}
SynchronousMotorMO-v1: {<<: *job, gamma: 0.9978, env_kwargs: {<<: *draws, max_episode_steps: 600}}
NeutralisationMO-v1: {<<: *job, gamma: 0.9861, env_kwargs: {<<: *draws, max_episode_steps: 96}}
FractionatorMO-v1: {<<: *job, gamma: 0.9778, env_kwargs: {<<: *draws, max_episode_steps: 60}}
TwoLinkArmMO-v1: {<<: *job, gamma: 0.9958, env_kwargs: {<<: *draws, max_episode_steps: 320}}
