# A 100 kHz boost converter, from 9 to 18 V up to 24 V, with a current limit.
plant:
  dynamics: gym_lyapunov.plants.applied:boost
  params: {vin: 12, load: 24, inductance: 47.0e-6, capacitance: 220.0e-6}
  dt: 10 us
  states: {amps: [-3, 10], volts: [0, 28]}
  inputs: {duty: {limits: [0, 0.85], delay: 10 us, safe: 0}}
sensors: {amps: {resolution: 0.01}, volts: {resolution: 0.008}, vin: {resolution: 0.008}}
target: {volts: 24}
uncertain: {vin: [9, 18], inductance: [38.0e-6, 56.0e-6], capacitance: [176.0e-6, 264.0e-6]}
units: {amps: A, volts: V, vin: V, load: ohm, inductance: H, capacitance: F}
horizon: 6 ms
scenarios:
  heavy: {params: {load: [12, 16]}, at: [0, 0.5 ms]}
  light: {params: {load: [48, 96]}, at: [0, 0.5 ms]}
  supply: {params: {vin: [9, 18]}, at: [0, 0.5 ms]}
  power_on: {start: {amps: 0.5, volts: vin}}
objectives:
  droop: {peak: volts, good: 0.29, bad: 1.2, in: [heavy, light, supply]}
  recover: {settle: volts, band: 0.12, good: 0.00029, bad: 0.0012, in: [heavy, light, supply]}
  up: {settle: volts, band: 0.24, good: 0.00088, bad: 0.0035, in: power_on}
  over: {overshoot: volts, good: 0.29, bad: 1.2, in: power_on}
