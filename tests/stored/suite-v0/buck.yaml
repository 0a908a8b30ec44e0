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
horizon: 0.005
scenarios:
  power_on: {start: {amps: 0, volts: 0}}
  heavy: {params: {resistance: 2}}
  light: {params: {resistance: 6}}
objectives:
  up: {settle: volts, band: 0.15, good: 0.001, bad: 0.004, in: power_on}
  droop: {peak: volts, good: 0.15, bad: 0.8, in: [heavy, light]}
  recover: {settle: volts, band: 0.03, good: 0.0003, bad: 0.002, in: [heavy, light]}
