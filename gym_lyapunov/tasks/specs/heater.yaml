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
  warm: {target: {temperature: [47.5, 55]}, at: [0, 90]}
  cool: {target: {temperature: [35, 37.5]}, at: [0, 90]}
  draught: {params: {room: [13, 18]}, at: [0, 90]}
  sun: {params: {room: [28, 33]}, at: [0, 90]}
objectives:
  fast: {settle: temperature, band: 0.5, good: 62, bad: 120, in: [warm, cool]}
  calm: {overshoot: temperature, good: 0.39, bad: 0.78, in: [warm, cool]}
  recover: {settle: temperature, band: 0.5, good: 78, bad: 160, in: [draught, sun]}
