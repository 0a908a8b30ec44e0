# The pitch of a 5 MW wind turbine above rated wind, in gusts and turbulence.
plant:
  dynamics: gym_lyapunov.plants.applied:wind_turbine
  params: {wind: 18}
  dt: 0.05
  states: {omega: [0.8, 1.52], pitch: [0, 90 deg], sway: [-1.5, 1.5], sway_rate: [-2, 2]}
  inputs: {demand: {limits: [0, 90 deg], slew: 8 deg/s}}
sensors: {omega: {noise: 0.001}, pitch: {}, sway_rate: {noise: 0.002}}
target: {omega: 1.267}
schedule: pitch
units: {omega: rad/s, sway: m, sway_rate: m/s, wind: m/s}
horizon: 60
scenarios:
  gust: {params: {wind: [20, 22]}, at: [0, 5]}
  lull: {params: {wind: [14, 16]}, at: [0, 5]}
  turbulence: {params: {wind: {mean: [17, 21], std: 1.5, time: 20}}}
objectives:
  speed: {peak: omega, good: 0.055, bad: 0.11, in: [gust, lull]}
  back: {settle: omega, band: 0.012, good: 5.5, bad: 11, in: [gust, lull]}
  steady: {rms: omega, good: 0.011, bad: 0.023, in: turbulence}
  tower: {rms: sway_rate, good: 0.037, bad: 0.076}
  wear: {travel: demand, good: 0.0096, bad: 0.02, in: turbulence}
