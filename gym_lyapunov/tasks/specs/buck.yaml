# A 100 kHz buck converter that must start up within its current limit.
plant:
  dynamics: gym_lyapunov.plants.textbook:buck
  params: {supply: 28, resistance: 3}
  dt: 1.0e-5
  states: {amps: [-2, 12], volts: [-1, 17]}
  inputs: {duty: {limits: [0, 0.95], delay: 1.0e-5}}
target: {volts: 15}
uncertain: {supply: [25, 31]}
units: {amps: A, volts: V, supply: V, resistance: Ω}
chip: {core: cortex-m4f, clock: 168 MHz}
horizon: 0.005
scenarios:
  power_on: {start: {amps: 0, volts: 0}}
  heavy: {params: {resistance: [2, 2.4]}, at: [0, 0.5 ms]}
  light: {params: {resistance: [4, 6]}, at: [0, 0.5 ms]}
objectives:
  up: {settle: volts, band: 0.15, good: 0.00087, bad: 0.0017, in: power_on}
  droop: {peak: volts, good: 0.13, bad: 0.26, in: [heavy, light]}
  recover: {settle: volts, band: 0.03, good: 0.00026, bad: 0.00052, in: [heavy, light]}
