# The speed of a 48 V permanent-magnet motor, within its current and voltage circles.
plant:
  dynamics: gym_lyapunov.plants.applied:pmsm
  outputs: gym_lyapunov.plants.applied:pmsm_circles
  params: {rs: 0.2, inertia: 2.0e-4, load: 0.2}
  dt: 100 us
  states: {i_d: [-20, 20], i_q: [-20, 20], speed: [-600, 600]}
  inputs:
    vd: {limits: [-27.7, 27.7], delay: 100 us, safe: 0}
    vq: {limits: [-27.7, 27.7], delay: 100 us, safe: 0}
  limits: {amps: [0, 20], volts: [0, 27.8]}
sensors: {i_d: {noise: 0.03}, i_q: {noise: 0.03}, speed: {noise: 0.1}}
target: {speed: 200, i_d: 0}
uncertain: {rs: [0.18, 0.28], inertia: [1.6e-4, 3.0e-4]}
units: {i_d: A, i_q: A, amps: A, speed: rad/s, vd: V, vq: V, volts: V, rs: ohm, inertia: kg m², load: N m}
horizon: 0.15
scenarios:
  run_up: {target: {speed: [280, 330]}, at: [0, 5 ms]}
  reverse: {target: {speed: [-200, -100]}, at: [0, 5 ms]}
  load: {params: {load: [0.7, 1.2]}, at: [0, 5 ms]}
  weaken: {target: {speed: [400, 450], i_d: -10}, at: [0, 5 ms]}     # above the base speed of 385
objectives:
  up: {settle: speed, band: 4, good: 0.017, bad: 0.049, in: run_up}
  far: {settle: speed, band: 4, good: 0.043, bad: 0.12, in: [reverse, weaken]}
  over: {overshoot: speed, good: 1.5, bad: 4.2, in: [run_up, reverse, weaken]}
  dip: {peak: speed, good: 2.6, bad: 7.5, in: load}
