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
  move: {target: {position: 0.2}}
objectives:
  cart: {settle: position, band: 0.005, good: 0.8, bad: 4}
  lean: {peak: angle, good: 15 deg, bad: 30 deg}
  quiet: {rms: force, good: 0.7, bad: 2}
