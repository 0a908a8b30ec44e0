title: "Which reward should the suite pay?"
note: MaxMinPPO at its shipped config, but with a third of the steps, under each reward of the suite's envs.
seeds: 5
defaults: {algo: maxmin_ppo, shipped: true, keep_best: true, n_timesteps: 3000000, eval_episodes: 1}
arms:
  "motor: tracking": {group: motor, env: MotorPositionMO-v1, env_kwargs: {reward: tracking}}
  "motor: lyapunov_fuzzy": {group: motor, env: MotorPositionMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "motor: satisfaction": {group: motor, env: MotorPositionMO-v1, env_kwargs: {reward: satisfaction}}
  "dead-time: tracking": {group: dead-time, env: DeadTimeMO-v1, env_kwargs: {reward: tracking}}
  "dead-time: lyapunov_fuzzy": {group: dead-time, env: DeadTimeMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "dead-time: satisfaction": {group: dead-time, env: DeadTimeMO-v1, env_kwargs: {reward: satisfaction}}
  "heater: tracking": {group: heater, env: HeaterMO-v1, env_kwargs: {reward: tracking}}
  "heater: lyapunov_fuzzy": {group: heater, env: HeaterMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "heater: satisfaction": {group: heater, env: HeaterMO-v1, env_kwargs: {reward: satisfaction}}
  "two-masses: tracking": {group: two-masses, env: TwoMassesMO-v1, env_kwargs: {reward: tracking}}
  "two-masses: lyapunov_fuzzy": {group: two-masses, env: TwoMassesMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "two-masses: satisfaction": {group: two-masses, env: TwoMassesMO-v1, env_kwargs: {reward: satisfaction}}
  "buck: tracking": {group: buck, env: BuckConverterMO-v1, env_kwargs: {reward: tracking}}
  "buck: lyapunov_fuzzy": {group: buck, env: BuckConverterMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "buck: satisfaction": {group: buck, env: BuckConverterMO-v1, env_kwargs: {reward: satisfaction}}
  "reactor: tracking": {group: reactor, env: StirredReactorMO-v1, env_kwargs: {reward: tracking}}
  "reactor: lyapunov_fuzzy": {group: reactor, env: StirredReactorMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "reactor: satisfaction": {group: reactor, env: StirredReactorMO-v1, env_kwargs: {reward: satisfaction}}
  "four-tanks: tracking": {group: four-tanks, env: FourTanksMO-v1, env_kwargs: {reward: tracking}}
  "four-tanks: lyapunov_fuzzy": {group: four-tanks, env: FourTanksMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "four-tanks: satisfaction": {group: four-tanks, env: FourTanksMO-v1, env_kwargs: {reward: satisfaction}}
  "cart-pendulum: tracking": {group: cart-pendulum, env: CartPendulumMO-v1, env_kwargs: {reward: tracking}}
  "cart-pendulum: lyapunov_fuzzy": {group: cart-pendulum, env: CartPendulumMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "cart-pendulum: satisfaction": {group: cart-pendulum, env: CartPendulumMO-v1, env_kwargs: {reward: satisfaction}}
  "lane: tracking": {group: lane, env: LaneKeepingMO-v1, env_kwargs: {reward: tracking}}
  "lane: lyapunov_fuzzy": {group: lane, env: LaneKeepingMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "lane: satisfaction": {group: lane, env: LaneKeepingMO-v1, env_kwargs: {reward: satisfaction}}
  "quadrotor: tracking": {group: quadrotor, env: PlanarQuadrotorMO-v1, env_kwargs: {reward: tracking}}
  "quadrotor: lyapunov_fuzzy": {group: quadrotor, env: PlanarQuadrotorMO-v1, env_kwargs: {reward: lyapunov_fuzzy}}
  "quadrotor: satisfaction": {group: quadrotor, env: PlanarQuadrotorMO-v1, env_kwargs: {reward: satisfaction}}
