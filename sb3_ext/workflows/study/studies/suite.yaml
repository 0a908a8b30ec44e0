title: "The suite: ten control jobs"
note: >-
  A score is the worst objective's satisfaction in the worst case. The columns pid, lqr and learned are those of a
  design, whose learner is MaxMinAPG, and the bound is its estimate by trajectory optimisation. PPO is SB3's own,
  and sees one sample of the sensors. An arm "on tuned" corrects the job's tuned controller, and sees its estimate.
  Those three show their last policy.
seeds: 5
defaults:
  n_envs: 32
  n_steps: 64
  batch_size: 256
  n_epochs: 4
  gamma: 0.98
  gae_lambda: 0.95
  eval_episodes: 1
arms:
  "motor: design": {group: motor, design: motor}
  "motor: PPO": &alone
    group: motor
    score: motor
    env: MotorPosition-v0
    algo: ppo
    n_timesteps: 150000
    learning_rate: lin_1e-3
    policy_kwargs: {net_arch: [32, 32], log_std_init: -1.5}
    env_kwargs: {discount: 0.98, corners: 0.2}
  "motor: PPO on tuned": &residual
    <<: *alone
    learning_rate: lin_3e-4
    policy_kwargs: {net_arch: {pi: [24], vf: [64, 64]}, log_std_init: -4}
    env_kwargs: {base: tuned, gate: true, discount: 0.98, corners: 0.2}
  "motor: MaxMinPPO on tuned": &maxmin
    <<: *residual
    env: MotorPositionMO-v0
    algo: maxmin_ppo

  "dead-time: design": {group: dead-time, design: dead-time}
  "dead-time: PPO": {<<: *alone, group: dead-time, score: dead-time, env: DeadTime-v0}
  "dead-time: PPO on tuned": {<<: *residual, group: dead-time, score: dead-time, env: DeadTime-v0}
  "dead-time: MaxMinPPO on tuned": {<<: *maxmin, group: dead-time, score: dead-time, env: DeadTimeMO-v0}

  "heater: design": {group: heater, design: heater}
  "heater: PPO": {<<: *alone, group: heater, score: heater, env: Heater-v0}
  "heater: PPO on tuned": {<<: *residual, group: heater, score: heater, env: Heater-v0}
  "heater: MaxMinPPO on tuned": {<<: *maxmin, group: heater, score: heater, env: HeaterMO-v0}

  "two-masses: design": {group: two-masses, design: two-masses}
  "two-masses: PPO": {<<: *alone, group: two-masses, score: two-masses, env: TwoMasses-v0}
  "two-masses: PPO on tuned": {<<: *residual, group: two-masses, score: two-masses, env: TwoMasses-v0}
  "two-masses: MaxMinPPO on tuned": {<<: *maxmin, group: two-masses, score: two-masses, env: TwoMassesMO-v0}

  "buck: design": {group: buck, design: buck}
  "buck: PPO": {<<: *alone, group: buck, score: buck, env: BuckConverter-v0}
  "buck: PPO on tuned": {<<: *residual, group: buck, score: buck, env: BuckConverter-v0}
  "buck: MaxMinPPO on tuned": {<<: *maxmin, group: buck, score: buck, env: BuckConverterMO-v0}

  "reactor: design": {group: reactor, design: reactor}
  "reactor: PPO": {<<: *alone, group: reactor, score: reactor, env: StirredReactor-v0}
  "reactor: PPO on tuned": {<<: *residual, group: reactor, score: reactor, env: StirredReactor-v0}
  "reactor: MaxMinPPO on tuned": {<<: *maxmin, group: reactor, score: reactor, env: StirredReactorMO-v0}

  "four-tanks: design": {group: four-tanks, design: four-tanks}
  "four-tanks: PPO": {<<: *alone, group: four-tanks, score: four-tanks, env: FourTanks-v0}
  "four-tanks: PPO on tuned": {<<: *residual, group: four-tanks, score: four-tanks, env: FourTanks-v0}
  "four-tanks: MaxMinPPO on tuned": {<<: *maxmin, group: four-tanks, score: four-tanks, env: FourTanksMO-v0}

  "cart-pendulum: design": {group: cart-pendulum, design: cart-pendulum}
  "cart-pendulum: PPO": {<<: *alone, group: cart-pendulum, score: cart-pendulum, env: CartPendulum-v0}
  "cart-pendulum: PPO on tuned": {<<: *residual, group: cart-pendulum, score: cart-pendulum, env: CartPendulum-v0}
  "cart-pendulum: MaxMinPPO on tuned": {<<: *maxmin, group: cart-pendulum, score: cart-pendulum, env: CartPendulumMO-v0}

  "lane: design": {group: lane, design: lane}
  "lane: PPO": {<<: *alone, group: lane, score: lane, env: LaneKeeping-v0}
  "lane: PPO on tuned": {<<: *residual, group: lane, score: lane, env: LaneKeeping-v0}
  "lane: MaxMinPPO on tuned": {<<: *maxmin, group: lane, score: lane, env: LaneKeepingMO-v0}

  "quadrotor: design": {group: quadrotor, design: quadrotor}
  "quadrotor: PPO": {<<: *alone, group: quadrotor, score: quadrotor, env: PlanarQuadrotor-v0}
  "quadrotor: PPO on tuned": {<<: *residual, group: quadrotor, score: quadrotor, env: PlanarQuadrotor-v0}
  "quadrotor: MaxMinPPO on tuned": {<<: *maxmin, group: quadrotor, score: quadrotor, env: PlanarQuadrotorMO-v0}
