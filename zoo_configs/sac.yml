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

# The suite, from scratch. With N steps in a job's horizon, gamma is 1 - 1 / (0.3 N), and an episode has 0.4 N steps.
MotorPosition-v1: &job
  policy: MlpPolicy
  n_timesteps: 200000
  n_envs: 32
  learning_rate: 1.0e-3
  learning_starts: 3200
  buffer_size: 200000
  batch_size: 256
  tau: 0.02
  ent_coef: auto_0.1
  policy_kwargs: {net_arch: [64, 64]}
  gamma: 0.9889
  env_kwargs: &draws {corners: 0.2, wander: true, max_episode_steps: 120}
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
