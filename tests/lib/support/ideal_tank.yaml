# The starter's tank in an ideal loop: the exact state, and one target.
plant:
  dynamics: plant.py:dynamics       # f(x, u, **params) -> dx/dt; the path is relative to this file
  params: {area: 0.5, outflow: 0.1}
  dt: 0.1                           # seconds between samples
  method: rk4                       # integrates accurately by itself; or euler, or discrete (f gives the next state)
  states:                           # in the order of x, with their limits; .inf and "90 deg" are allowed
    level: [0, 2]
    valve: [0, 90 deg]
  inputs:                           # in the order of u, with their limits
    motor: [-1, 1]

target: {level: 1.2}                # the other states and the inputs are solved for rest; none means the origin
start: {level: [0.5, 1.5]}          # a number or a range; the other states start at their rest values
horizon: 30                         # seconds

objectives:
  fast: {settle: level, band: 0.02, good: 4, bad: 12}
  calm: {overshoot: level, good: 0.02, bad: 0.1}

uncertain: {area: [0.4, 0.6]}       # optional: every objective must hold over these ranges
