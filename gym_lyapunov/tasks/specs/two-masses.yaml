# Two masses on an uncertain spring, with the sensor on the far one. After Wie and Bernstein's benchmark.
plant:
  dynamics: gym_lyapunov.plants.textbook:two_masses
  params: {k: 1}
  dt: 0.05
  states: {x1: [-20, 20], v1: [-20, 20], x2: [-20, 20], v2: [-20, 20]}
  inputs: {force: [-1, 1]}
sensors: [x2]
uncertain: {k: [0.5, 2]}
margins: none             # the benchmark asks only for stability over the range
horizon: 60
scenarios:
  push: {start: {v2: [0.5, 1]}}
  pull: {start: {v2: [-1, -0.5]}}
objectives:
  quiet: {settle: x2, band: 0.1, good: 3.8, bad: 23}
