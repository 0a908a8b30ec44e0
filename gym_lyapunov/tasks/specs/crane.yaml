# The overhead crane of Kang and Bien at their spec, learned by their method.
note: >-
  The paper's deadlines are so loose that a fixed 50/50 blend and LQR already score 1, so they cannot tell
  methods apart. The built-in crane-tight has deadlines at which the objectives conflict.
plant: gym_lyapunov.plants.crane:crane
start: {x: 1, theta: 0.7}
units: {x: m, x_dot: m/s, theta_dot: deg/s, force: N, gravity: m/s², mass: kg, length: m}
horizon: 20
objectives:
  position: {settle: x, band: 0.05, good: 10, bad: 20}
  swing: {settle: theta, band: 2.9 deg, good: 10, bad: 20}
learner:
  algorithm: maxmin_fuzzy
  subcontrollers: &experts
    - fuzzy: {reach: {x: 0.5, x_dot: 0.7}, output: -2}
    - fuzzy: {reach: {theta: 0.7, theta_dot: 1.0}, output: -2}
  settings: {initial_weight: 0.9}     # a poor start, so that there is something to learn
baselines:
  blend_50_50:
    blend: {of: *experts, weights: [0.5, 0.5]}
