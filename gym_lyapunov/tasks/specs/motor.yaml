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
  forward: {target: {angle: [0.5, 1]}, at: [0, 30 ms]}
  back: {target: {angle: [-1, -0.5]}, at: [0, 30 ms]}
  brake: {params: {load: [0.0035, 0.007]}, at: [0, 30 ms]}
  drive: {params: {load: [-0.007, -0.0035]}, at: [0, 30 ms]}
objectives:
  fast: {settle: angle, band: 0.02, good: 0.01, bad: 0.046, in: [forward, back]}
  calm: {overshoot: angle, good: 0.066, bad: 0.3, in: [forward, back]}
  stiff: {peak: angle, good: 0.012, bad: 0.056, in: [brake, drive]}
  exact: {offset: angle, good: 0.00082, bad: 0.0037}
