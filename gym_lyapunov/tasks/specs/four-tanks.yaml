# Two coupled loops with a zero in the right half plane. After Johansson's quadruple tank.
plant:
  dynamics: gym_lyapunov.plants.textbook:four_tanks    # the non-minimum-phase setting
  params: {k1: 3.14, k2: 3.29}
  dt: 5
  states: {h1: [0, 20], h2: [0, 20], h3: [0, 20], h4: [0, 20]}
  inputs: {v1: [0, 10], v2: [0, 10]}
sensors: {h1: {noise: 0.01}, h2: {noise: 0.01}}
target: {h1: 12.6, h2: 13.0}
uncertain: {k1: [2.98, 3.3], k2: [3.13, 3.45]}
units: {h1: cm, h2: cm, h3: cm, h4: cm, v1: V, v2: V}
horizon: 3000
scenarios:
  fill: {target: {h1: [13.1, 13.6]}, at: [0, 300]}
  drain: {target: {h1: [11.6, 12.1]}, at: [0, 300]}
objectives:
  left: {settle: h1, band: 0.1, good: 20, bad: 320}
  right: {settle: h2, band: 0.1, good: 20, bad: 320}
