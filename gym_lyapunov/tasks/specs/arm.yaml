# A two-link arm that follows smooth paths, and picks up a payload that it cannot weigh.
plant:
  dynamics: gym_lyapunov.plants.applied:arm
  params: {payload: 1}
  dt: 2 ms
  states: {q1: [-3, 3], q2: [-2.8, 2.8], w1: [-6, 6], w2: [-8, 8]}
  inputs: {t1: {limits: [-120, 120], delay: 2 ms}, t2: {limits: [-50, 50], delay: 2 ms}}
sensors: {q1: {resolution: 1.0e-5}, q2: {resolution: 1.0e-5}}
target: {q1: -0.3, q2: 1.8}
uncertain: {payload: [0, 2]}
units: {q1: rad, q2: rad, w1: rad/s, w2: rad/s, t1: N m, t2: N m, payload: kg}
horizon: 1.6
scenarios:
  move:
    target:
      q1: {times: [0, 1], values: [-0.3, [-1.1, 1.2]], smooth: true}
      q2: {times: [0, 1], values: [1.8, [0.3, 1]], smooth: true}
    at: [0, 0.1]
  grab: {params: {payload: [0, 2]}, at: [0, 0.1]}
objectives:
  track1: {peak: q1, good: 0.000094, bad: 0.00094, in: move}
  track2: {peak: q2, good: 0.000094, bad: 0.00094, in: move}
  sag1: {peak: q1, good: 0.000094, bad: 0.00094, in: grab}
  sag2: {peak: q2, good: 0.000094, bad: 0.00094, in: grab}
  exact1: {offset: q1, good: 0.000023, bad: 0.00024}
  exact2: {offset: q2, good: 0.000023, bad: 0.00024}
