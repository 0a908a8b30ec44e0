title: "The suite: ten control jobs"
note: >-
  An episode's score is its worst satisfaction. The tables give the worst and the mean of that over each job's fixed
  cases, for each run's best policy. An arm "on tuned" corrects the job's tuned controller, and the others learn from
  scratch. RecurrentPPO sees the raw sensors. It, PPO and SAC are slow, and so run on one seed.
seeds: 5
defaults: {shipped: true, keep_best: true, eval_episodes: 1}
arms:
  "motor: APLRPPO": &aplr {group: motor, env: MotorPosition-v1, algo: aplr_ppo}
  "motor: MaxMinPPO": &maxmin {group: motor, env: MotorPositionMO-v1, algo: maxmin_ppo}
  "motor: MaxMinPPO on tuned": &corrected {<<: *maxmin, shipped: maxmin_ppo_tuned}
  "motor: MaxMinAPG on tuned": &apg {group: motor, env: MotorPositionMO-v1, algo: maxmin_apg}
  "motor: PPO": &ppo {group: motor, env: MotorPosition-v1, algo: ppo, max_seeds: 1}
  "motor: SAC": &sac {group: motor, env: MotorPosition-v1, algo: sac, max_seeds: 1}
  "motor: RecurrentPPO": &recurrent
    group: motor
    env: MotorPosition-v1
    algo: ppo_lstm
    shipped: false
    max_seeds: 1
    policy: MlpLstmPolicy
    n_timesteps: 100000
    n_envs: 32
    n_steps: 32
    batch_size: 512
    n_epochs: 4
    learning_rate: lin_1e-3
    policy_kwargs: {lstm_hidden_size: 32, net_arch: [32], log_std_init: -0.7}
    env_kwargs: {memory: false, corners: 0.2, wander: true, max_episode_steps: 200}

  "dead-time: APLRPPO": {<<: *aplr, group: dead-time, env: DeadTime-v1}
  "dead-time: MaxMinPPO": {<<: *maxmin, group: dead-time, env: DeadTimeMO-v1}
  "dead-time: MaxMinPPO on tuned": {<<: *corrected, group: dead-time, env: DeadTimeMO-v1}
  "dead-time: MaxMinAPG on tuned": {<<: *apg, group: dead-time, env: DeadTimeMO-v1}
  "dead-time: PPO": {<<: *ppo, group: dead-time, env: DeadTime-v1}
  "dead-time: SAC": {<<: *sac, group: dead-time, env: DeadTime-v1}
  "dead-time: RecurrentPPO": {<<: *recurrent, group: dead-time, env: DeadTime-v1}

  "heater: APLRPPO": {<<: *aplr, group: heater, env: Heater-v1}
  "heater: MaxMinPPO": {<<: *maxmin, group: heater, env: HeaterMO-v1}
  "heater: MaxMinPPO on tuned": {<<: *corrected, group: heater, env: HeaterMO-v1}
  "heater: MaxMinAPG on tuned": {<<: *apg, group: heater, env: HeaterMO-v1}
  "heater: PPO": {<<: *ppo, group: heater, env: Heater-v1}

  "two-masses: APLRPPO": {<<: *aplr, group: two-masses, env: TwoMasses-v1}
  "two-masses: MaxMinPPO": {<<: *maxmin, group: two-masses, env: TwoMassesMO-v1}
  "two-masses: MaxMinPPO on tuned": {<<: *corrected, group: two-masses, env: TwoMassesMO-v1}
  "two-masses: MaxMinAPG on tuned": {<<: *apg, group: two-masses, env: TwoMassesMO-v1}
  "two-masses: PPO": {<<: *ppo, group: two-masses, env: TwoMasses-v1}

  "buck: APLRPPO": {<<: *aplr, group: buck, env: BuckConverter-v1}
  "buck: MaxMinPPO": {<<: *maxmin, group: buck, env: BuckConverterMO-v1}
  "buck: MaxMinPPO on tuned": {<<: *corrected, group: buck, env: BuckConverterMO-v1}
  "buck: MaxMinAPG on tuned": {<<: *apg, group: buck, env: BuckConverterMO-v1}
  "buck: PPO": {<<: *ppo, group: buck, env: BuckConverter-v1}

  "reactor: APLRPPO": {<<: *aplr, group: reactor, env: StirredReactor-v1}
  "reactor: MaxMinPPO": {<<: *maxmin, group: reactor, env: StirredReactorMO-v1}
  "reactor: MaxMinPPO on tuned": {<<: *corrected, group: reactor, env: StirredReactorMO-v1}
  "reactor: MaxMinAPG on tuned": {<<: *apg, group: reactor, env: StirredReactorMO-v1}
  "reactor: PPO": {<<: *ppo, group: reactor, env: StirredReactor-v1}
  "reactor: SAC": {<<: *sac, group: reactor, env: StirredReactor-v1}
  "reactor: RecurrentPPO": {<<: *recurrent, group: reactor, env: StirredReactor-v1}

  "four-tanks: APLRPPO": {<<: *aplr, group: four-tanks, env: FourTanks-v1}
  "four-tanks: MaxMinPPO": {<<: *maxmin, group: four-tanks, env: FourTanksMO-v1}
  "four-tanks: MaxMinPPO on tuned": {<<: *corrected, group: four-tanks, env: FourTanksMO-v1}
  "four-tanks: MaxMinAPG on tuned": {<<: *apg, group: four-tanks, env: FourTanksMO-v1}
  "four-tanks: PPO": {<<: *ppo, group: four-tanks, env: FourTanks-v1}

  "cart-pendulum: APLRPPO": {<<: *aplr, group: cart-pendulum, env: CartPendulum-v1}
  "cart-pendulum: MaxMinPPO": {<<: *maxmin, group: cart-pendulum, env: CartPendulumMO-v1}
  "cart-pendulum: MaxMinPPO on tuned": {<<: *corrected, group: cart-pendulum, env: CartPendulumMO-v1}
  "cart-pendulum: MaxMinAPG on tuned": {<<: *apg, group: cart-pendulum, env: CartPendulumMO-v1}
  "cart-pendulum: PPO": {<<: *ppo, group: cart-pendulum, env: CartPendulum-v1}

  "lane: APLRPPO": {<<: *aplr, group: lane, env: LaneKeeping-v1}
  "lane: MaxMinPPO": {<<: *maxmin, group: lane, env: LaneKeepingMO-v1}
  "lane: MaxMinPPO on tuned": {<<: *corrected, group: lane, env: LaneKeepingMO-v1}
  "lane: MaxMinAPG on tuned": {<<: *apg, group: lane, env: LaneKeepingMO-v1}
  "lane: PPO": {<<: *ppo, group: lane, env: LaneKeeping-v1}

  "quadrotor: APLRPPO": {<<: *aplr, group: quadrotor, env: PlanarQuadrotor-v1}
  "quadrotor: MaxMinPPO": {<<: *maxmin, group: quadrotor, env: PlanarQuadrotorMO-v1}
  "quadrotor: MaxMinPPO on tuned": {<<: *corrected, group: quadrotor, env: PlanarQuadrotorMO-v1}
  "quadrotor: MaxMinAPG on tuned": {<<: *apg, group: quadrotor, env: PlanarQuadrotorMO-v1}
  "quadrotor: PPO": {<<: *ppo, group: quadrotor, env: PlanarQuadrotor-v1}
