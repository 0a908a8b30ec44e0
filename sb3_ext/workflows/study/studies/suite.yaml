title: "The suite: eighteen control jobs"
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

  "oven: APLRPPO": {<<: *aplr, group: oven, env: CuringOven-v1}
  "oven: MaxMinPPO": {<<: *maxmin, group: oven, env: CuringOvenMO-v1}
  "oven: MaxMinPPO on tuned": {<<: *corrected, group: oven, env: CuringOvenMO-v1}
  "oven: MaxMinAPG on tuned": {<<: *apg, group: oven, env: CuringOvenMO-v1}
  "oven: PPO": {<<: *ppo, group: oven, env: CuringOven-v1}

  "boost: APLRPPO": {<<: *aplr, group: boost, env: BoostConverter-v1}
  "boost: MaxMinPPO": {<<: *maxmin, group: boost, env: BoostConverterMO-v1}
  "boost: MaxMinPPO on tuned": {<<: *corrected, group: boost, env: BoostConverterMO-v1}
  "boost: MaxMinAPG on tuned": {<<: *apg, group: boost, env: BoostConverterMO-v1}
  "boost: PPO": {<<: *ppo, group: boost, env: BoostConverter-v1}

  "insulin: APLRPPO": {<<: *aplr, group: insulin, env: InsulinPump-v1}
  "insulin: MaxMinPPO": {<<: *maxmin, group: insulin, env: InsulinPumpMO-v1}
  "insulin: MaxMinPPO on tuned": {<<: *corrected, group: insulin, env: InsulinPumpMO-v1}
  "insulin: MaxMinAPG on tuned": {<<: *apg, group: insulin, env: InsulinPumpMO-v1}
  "insulin: PPO": {<<: *ppo, group: insulin, env: InsulinPump-v1}

  "wind: APLRPPO": {<<: *aplr, group: wind, env: WindTurbine-v1}
  "wind: MaxMinPPO": {<<: *maxmin, group: wind, env: WindTurbineMO-v1}
  "wind: MaxMinPPO on tuned": {<<: *corrected, group: wind, env: WindTurbineMO-v1}
  "wind: MaxMinAPG on tuned": {<<: *apg, group: wind, env: WindTurbineMO-v1}
  "wind: PPO": {<<: *ppo, group: wind, env: WindTurbine-v1}

  "pmsm: APLRPPO": {<<: *aplr, group: pmsm, env: SynchronousMotor-v1}
  "pmsm: MaxMinPPO": {<<: *maxmin, group: pmsm, env: SynchronousMotorMO-v1}
  "pmsm: MaxMinPPO on tuned": {<<: *corrected, group: pmsm, env: SynchronousMotorMO-v1}
  "pmsm: MaxMinAPG on tuned": {<<: *apg, group: pmsm, env: SynchronousMotorMO-v1}
  "pmsm: PPO": {<<: *ppo, group: pmsm, env: SynchronousMotor-v1}

  "ph: APLRPPO": {<<: *aplr, group: ph, env: Neutralisation-v1}
  "ph: MaxMinPPO": {<<: *maxmin, group: ph, env: NeutralisationMO-v1}
  "ph: MaxMinPPO on tuned": {<<: *corrected, group: ph, env: NeutralisationMO-v1}
  "ph: MaxMinAPG on tuned": {<<: *apg, group: ph, env: NeutralisationMO-v1}
  "ph: PPO": {<<: *ppo, group: ph, env: Neutralisation-v1}

  "shell: APLRPPO": {<<: *aplr, group: shell, env: Fractionator-v1}
  "shell: MaxMinPPO": {<<: *maxmin, group: shell, env: FractionatorMO-v1}
  "shell: MaxMinPPO on tuned": {<<: *corrected, group: shell, env: FractionatorMO-v1}
  "shell: MaxMinAPG on tuned": {<<: *apg, group: shell, env: FractionatorMO-v1}
  "shell: PPO": {<<: *ppo, group: shell, env: Fractionator-v1}

  "arm: APLRPPO": {<<: *aplr, group: arm, env: TwoLinkArm-v1}
  "arm: MaxMinPPO": {<<: *maxmin, group: arm, env: TwoLinkArmMO-v1}
  "arm: MaxMinPPO on tuned": {<<: *corrected, group: arm, env: TwoLinkArmMO-v1}
  "arm: MaxMinAPG on tuned": {<<: *apg, group: arm, env: TwoLinkArmMO-v1}
  "arm: PPO": {<<: *ppo, group: arm, env: TwoLinkArm-v1}
