# A planar quadrotor whose motors saturate. After Tedrake's model.
plant:
  dynamics: gym_lyapunov.plants.textbook:quadrotor
  params: {mass: 0.486}
  dt: 0.02
  states: {x: [-3, 3], z: [-3, 3], pitch: [-60 deg, 60 deg], vx: [-8, 8], vz: [-8, 8], rate: [-20, 20]}
  inputs: {left: {limits: [0, 6], delay: 0.02}, right: {limits: [0, 6], delay: 0.02}}
target: {x: 0, z: 0}
uncertain: {mass: [0.44, 0.535]}
units: {x: m, z: m, vx: m/s, vz: m/s, rate: deg/s, left: N, right: N, mass: kg}
horizon: 6
scenarios:
  go: {target: {x: [-1, 1], z: [-1, 1]}}
objectives:
  across: {settle: x, band: 0.03, good: 0.8, bad: 4}
  up: {settle: z, band: 0.03, good: 0.8, bad: 4}
