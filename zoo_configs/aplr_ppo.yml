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

# The suite, from scratch. With N steps in a job's horizon, gamma is 1 - 1 / (0.3 N), and an episode has 0.4 N steps.
MotorPosition-v1: &job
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
DeadTime-v1: {<<: *job, gamma: 0.9917, env_kwargs: {<<: *draws, max_episode_steps: 160}}
Heater-v1: {<<: *job, gamma: 0.9963, env_kwargs: {<<: *draws, max_episode_steps: 360}}
TwoMasses-v1: {<<: *job, gamma: 0.9972, env_kwargs: {<<: *draws, max_episode_steps: 480}}
BuckConverter-v1: {<<: *job, gamma: 0.9933, env_kwargs: {<<: *draws, max_episode_steps: 200}}
StirredReactor-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
FourTanks-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
CartPendulum-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
LaneKeeping-v1: {<<: *job, gamma: 0.9933, env_kwargs: {<<: *draws, max_episode_steps: 200}}
PlanarQuadrotor-v1: {<<: *job, gamma: 0.9889, env_kwargs: {<<: *draws, max_episode_steps: 120}}
CuringOven-v1: {<<: *job, gamma: 0.9907, env_kwargs: {<<: *draws, max_episode_steps: 144}}
BoostConverter-v1: {<<: *job, gamma: 0.9944, env_kwargs: {<<: *draws, max_episode_steps: 240}}
InsulinPump-v1: {<<: *job, gamma: 0.9884, env_kwargs: {<<: *draws, max_episode_steps: 115}}
WindTurbine-v1: {<<: *job, gamma: 0.9972, env_kwargs: {<<: *draws, max_episode_steps: 480}}
SynchronousMotor-v1: {<<: *job, gamma: 0.9978, env_kwargs: {<<: *draws, max_episode_steps: 600}}
Neutralisation-v1: {<<: *job, gamma: 0.9861, env_kwargs: {<<: *draws, max_episode_steps: 96}}
Fractionator-v1: {<<: *job, gamma: 0.9778, env_kwargs: {<<: *draws, max_episode_steps: 60}}
TwoLinkArm-v1: {<<: *job, gamma: 0.9958, env_kwargs: {<<: *draws, max_episode_steps: 320}}
