# The cart-pole of Chen, Lam, Shi and Xiao (2020), learned by their method and compared with their PID.
plant: gym_lyapunov.plants.cartpole:cartpole
start: {angle: [-60 deg, 60 deg]}
units: {rate: deg/s, force: N, gravity: m/s², pole_mass: kg, cart_mass: kg, length: m}
horizon: 10
objectives:
  upright: {settle: angle, band: 0.1, good: 0.3, bad: 1}
learner:
  algorithm: aplr_ppo
  reward: lyapunov_fuzzy
  P: [[11, 0], [0, 1]]
  tolerance: 0.1      # V counts as zero about as far out as the band; at 1e-3 an exploring policy rarely finds the bonus
  episode: 1.5
  steps: 250000
  settings: {gamma: 0.9, policy_kwargs: {log_std_init: -1}}
baselines:
  paper_pid:
    pid: [{state: angle, rate: rate, input: force, kp: -500, ki: -1, kd: -100}]
shown: [{angle: 60 deg}, {angle: -20 deg}]
