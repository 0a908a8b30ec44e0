# A pendulum on a cart, with encoders only. After the Control Tutorials for MATLAB and Simulink.
plant:
  dynamics: gym_lyapunov.plants.textbook:cart_pendulum
  params: {cart: 0.5}
  dt: 0.01
  states: {position: [-0.5, 0.5], speed: [-5, 5], angle: [-30 deg, 30 deg], rate: [-20, 20]}
  inputs: {force: {limits: [-10, 10], delay: 0.01}}
sensors: {position: {resolution: 2.3e-5}, angle: {resolution: 0.088 deg}}
target: {position: 0}
uncertain: {cart: [0.45, 0.55]}
units: {position: m, speed: m/s, rate: deg/s, force: N, cart: kg}
horizon: 6
scenarios:
  release: {start: {angle: [-5 deg, 5 deg]}}
  right: {target: {position: [0.1, 0.2]}, at: [0, 0.6]}
  left: {target: {position: [-0.2, -0.1]}, at: [0, 0.6]}
objectives:
  cart: {settle: position, band: 0.005, good: 0.72, bad: 1.4}
  lean: {peak: angle, good: 14 deg, bad: 27 deg}
  quiet: {rms: force, good: 0.63, bad: 1.3}
