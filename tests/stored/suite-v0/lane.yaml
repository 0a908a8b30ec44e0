# Lane keeping at any speed, with slow steering. After Rajamani's model.
plant:
  dynamics: gym_lyapunov.plants.textbook:lane
  params: {speed: 20, curvature: 0}
  dt: 0.02
  states: {offset: [-0.9, 0.9], drift: [-5, 5], heading: [-0.3, 0.3], turn: [-1, 1]}
  inputs: {steer: {limits: [-0.1, 0.1], slew: 0.4, delay: 0.04}}
sensors: {offset: {noise: 0.002}, heading: {noise: 0.0005}, speed: {}, curvature: {}}   # the last two are parameters
target: {offset: 0}
uncertain: {speed: [10, 30]}
units: {offset: m, drift: m/s, heading: rad, turn: rad/s, steer: rad, speed: m/s, curvature: 1/m}
horizon: 10
scenarios:
  displaced: {start: {offset: [-0.5, 0.5]}}
  bend: {params: {curvature: 0.002}}
objectives:
  centre: {settle: offset, band: 0.05, good: 0.8, bad: 4}
  wide: {peak: offset, good: 0.03, bad: 0.3, in: bend}
