# A DC motor's position, read by an encoder, under a load. After the Control Tutorials for MATLAB and Simulink.
plant:
  dynamics: gym_lyapunov.plants.textbook:motor
  params: {inertia: 3.2284e-6, load: 0}
  dt: 0.001
  states: {angle: [-10, 10], speed: [-1000, 1000], current: [-10, 10]}
  inputs: {volts: {limits: [-24, 24], delay: 0.001}}
sensors: {angle: {resolution: 0.0015}}
target: {angle: 0}
uncertain: {inertia: [2.6e-6, 3.9e-6]}
units: {angle: rad, speed: rad/s, current: A, volts: V, inertia: kg m², load: N m}
horizon: 0.3
scenarios:
  move: {target: {angle: 1}}
  load: {params: {load: 0.007}}
objectives:
  fast: {settle: angle, band: 0.02, good: 0.025, bad: 0.08, in: move}
  calm: {overshoot: angle, good: 0.16, bad: 0.3, in: move}
  stiff: {peak: angle, good: 0.03, bad: 0.1, in: load}
  exact: {offset: angle, good: 0.002, bad: 0.01}
