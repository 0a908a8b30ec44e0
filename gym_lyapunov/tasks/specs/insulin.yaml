# An insulin pump that is told of no meal. After Bergman's minimal model; it is no basis for treatment.
plant:
  dynamics: gym_lyapunov.plants.applied:insulin
  params: {si: 0.008, eat: 0}
  dt: 5 min
  states: {glucose: [54, 400], action: [0, 50], s1: [0, 50], s2: [0, 50], gut1: [-1, 200], gut2: [-1, 200]}
  inputs: {pump: {limits: [0, 15], safe: 0}}
sensors: {glucose: {noise: 2, resolution: 1, delay: 10 min}}
target: {glucose: 120}
uncertain: {si: [0.006, 0.010]}
units: {glucose: mg/dl, action: U/h, s1: U/h, s2: U/h, gut1: g, gut2: g, pump: U/h, eat: g/min}
horizon: 24 h
scenarios:
  day:                              # meals of 25 to 50 g, 35 to 70 g and 35 to 70 g
    params:
      eat:
        times: [0, 5 min, 10 min, 5 h, 305 min, 310 min, 11 h, 665 min, 670 min]
        values: [0, [5, 10], 0, 0, [7, 14], 0, 0, [7, 14], 0]
    at: [0, 2 h]
  exercise: {params: {si: [0.011, 0.012]}, at: [0, 2 h]}
objectives:
  range: {outside: glucose, band: [-50, 60], good: 0.14, bad: 0.28, in: day}
  low: {below: glucose, good: 27, bad: 57}
  high: {above: glucose, good: 82, bad: 170}
