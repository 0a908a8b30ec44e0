title: "Can the suite be learned as it comes?"
note: The last policy of Stable-Baselines3's PPO after a million steps, with its defaults and those of each env.
seeds: 5
defaults: {algo: ppo, n_timesteps: 1000000, eval_episodes: 1}
arms:
  "motor: PPO": {group: motor, env: MotorPosition-v1}
  "dead-time: PPO": {group: dead-time, env: DeadTime-v1}
  "heater: PPO": {group: heater, env: Heater-v1}
  "two-masses: PPO": {group: two-masses, env: TwoMasses-v1}
  "buck: PPO": {group: buck, env: BuckConverter-v1}
  "reactor: PPO": {group: reactor, env: StirredReactor-v1}
  "four-tanks: PPO": {group: four-tanks, env: FourTanks-v1}
  "cart-pendulum: PPO": {group: cart-pendulum, env: CartPendulum-v1}
  "lane: PPO": {group: lane, env: LaneKeeping-v1}
  "quadrotor: PPO": {group: quadrotor, env: PlanarQuadrotor-v1}
