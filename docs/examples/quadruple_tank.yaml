plant:
  dynamics: quadruple_tank.py:dynamics
  params: {split1: 0.7, split2: 0.6}
  dt: 1
  states: {h1: [0, 20], h2: [0, 20], h3: [0, 20], h4: [0, 20]}
  inputs: {pump1: [0, 10], pump2: [0, 10]}
target: {h1: 12.4, h2: 12.7}
start: {h1: [9, 14], h2: [9, 14]}
horizon: 300
objectives:
  left: {settle: h1, band: 0.2, good: 15, bad: 60}
  right: {settle: h2, band: 0.2, good: 15, bad: 60}
  gentle1: {peak: pump1, good: 3, bad: 7}
  gentle2: {peak: pump2, good: 3, bad: 7}
