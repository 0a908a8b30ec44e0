# The same crane with deadlines at which the two objectives conflict, and the automatic learner.
plant: gym_lyapunov.plants.crane:crane
start: {x: 1, theta: 0.7}
units: {x: m, x_dot: m/s, theta_dot: deg/s, force: N, gravity: m/s², mass: kg, length: m}
horizon: 20
objectives:
  position: {settle: x, band: 0.05, good: 1.5, bad: 4}
  swing: {settle: theta, band: 2.9 deg, good: 1.5, bad: 4}
baselines:
  blend_50_50:
    blend:
      of:
        - fuzzy: {reach: {x: 0.5, x_dot: 0.7}, output: -2}
        - fuzzy: {reach: {theta: 0.7, theta_dot: 1.0}, output: -2}
      weights: [0.5, 0.5]
