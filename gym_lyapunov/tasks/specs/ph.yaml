# Neutralisation in a stirred tank, whose gain changes steeply with the pH. After Henson and Seborg.
plant:
  dynamics: gym_lyapunov.plants.applied:neutralisation
  params: {acid: 16.6, buffer: 0.55}
  dt: 5
  states: {ph: [2, 12], carbonate: [0, 5], probe: [0, 14]}
  inputs: {base: {limits: [0, 30], slew: 1}}
sensors: {probe: {noise: 0.005, delay: 10}}
target: {ph: 7}
uncertain: {buffer: [0.4, 0.7]}
schedule: ph
units: {carbonate: mmol/l, base: ml/s, acid: ml/s, buffer: ml/s}
horizon: 1200
scenarios:
  move: {target: {ph: [5, 10]}, at: [0, 60]}
  down: {from: {ph: 10}, target: {ph: [5, 8.3]}, at: [0, 60]}
  upset: {params: {acid: [17.3, 18]}, at: [0, 60]}
objectives:
  fast: {settle: ph, band: 0.1, good: 55, bad: 670, in: [move, down]}
  over: {overshoot: ph, good: 0.055, bad: 0.67, in: [move, down]}
  dip: {peak: ph, good: 0.082, bad: 1, in: upset}
  back: {settle: ph, band: 0.1, good: 55, bad: 670, in: upset}
