# The same cart-pole with an objective for each of the paper's two starts, and the automatic learner.
# No linear gain is fastest from both.
plant:
  dynamics: gym_lyapunov.plants.cartpole:dynamics
  params: {gravity: 9.8, pole_mass: 1.0, cart_mass: 18.0, length: 0.5}
  dt: 0.05
  substeps: 1         # as in the envs, where one RK4 step gives the paper's settling times
  states: {angle: [-90 deg, 90 deg], rate: [-5, 5]}
  inputs: {force: [-850, 850]}
start: {angle: [-60 deg, 60 deg]}
horizon: 5
objectives:
  far: {settle: angle, band: 0.1, good: 0.3, bad: 1, start: {angle: 60 deg}}
  near: {settle: angle, band: 0.1, good: 0.1, bad: 0.5, start: {angle: -20 deg}}
