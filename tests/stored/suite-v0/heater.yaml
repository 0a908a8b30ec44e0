# A heater with dead time, saturation and a coarse sensor. After the Temperature Control Lab.
plant:
  dynamics: gym_lyapunov.plants.textbook:heater
  params: {gain: 0.9, room: 23}
  dt: 1
  states: {temperature: [0, 100]}
  inputs: {power: {limits: [0, 100], delay: 15}}
sensors: {temperature: {resolution: 0.32, noise: 0.05}}
target: {temperature: 40}
uncertain: {gain: [0.8, 1.0]}
units: {temperature: °C, power: "%", gain: K/%, room: °C}
horizon: 900
scenarios:
  warm: {target: {temperature: 55}}
  draught: {params: {room: 13}}
objectives:
  fast: {settle: temperature, band: 0.5, good: 80, bad: 400, in: warm}
  calm: {overshoot: temperature, good: 0.5, bad: 4, in: warm}
  recover: {settle: temperature, band: 0.5, good: 100, bad: 500, in: draught}
