# Swing-up from hanging. The motor has 41% of the torque that would hold the pendulum level, so it must pump.
plant:
  dynamics: gym_lyapunov.plants.pendulum:dynamics
  params: {mass: 1.0, length: 0.5, damping: 0.05}
  dt: 0.05
  states: {angle: [-360 deg, 360 deg], rate: [-15, 15]}      # the angle is measured from upright
  inputs: {torque: [-2, 2]}
start: {angle: 180 deg}
units: {rate: deg/s, torque: N m, mass: kg, length: m, damping: N m s}
horizon: 10
objectives:
  upright: {settle: angle, band: 0.1, good: 3, bad: 8}
