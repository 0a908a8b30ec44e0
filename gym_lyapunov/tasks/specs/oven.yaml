# A curing oven on a relay, with an uncertain dead time. Temperatures are above the room's.
plant:
  dynamics: gym_lyapunov.plants.applied:oven
  params: {gain: 220, tau: 600, door: 0, lag: 45}
  dt: 10
  states: {element: [0, 300], air: [0, 300]}
  inputs: {heater: {limits: [0, 1], resolution: 1, delay: lag, safe: 0}}
sensors: {air: {resolution: 0.1, noise: 0.1}}
target: {air: 110}
uncertain: {gain: [205, 250], tau: [500, 750], lag: [20, 70]}
units: {element: K, air: K, gain: K, door: K, tau: s, lag: s}
horizon: 60 min
scenarios:
  cure: {target: {air: [135, 160]}, at: [0, 5 min]}
  cool: {target: {air: [70, 90]}, at: [0, 5 min]}
  door: {params: {door: [15, 30]}, at: [0, 5 min]}
objectives:
  fast: {settle: air, band: 2, good: 750, bad: 1500, in: [cure, cool]}
  over: {overshoot: air, good: 1.7, bad: 3.4, in: [cure, cool]}
  dip: {peak: air, good: 6.7, bad: 14, in: door}
  back: {settle: air, band: 2, good: 750, bad: 1500, in: door}
