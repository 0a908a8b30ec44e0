# The same cart-pole with an objective for each of the paper's two starts, and the automatic learner.
# No fixed gain on the state is fastest from both.
plant: gym_lyapunov.plants.cartpole:cartpole
start: {angle: [-60 deg, 60 deg]}
units: {rate: deg/s, force: N, gravity: m/s², pole_mass: kg, cart_mass: kg, length: m}
horizon: 5
objectives:
  far: {settle: angle, band: 0.1, good: 0.3, bad: 1, start: {angle: 60 deg}}
  near: {settle: angle, band: 0.1, good: 0.1, bad: 0.5, start: {angle: -20 deg}}
