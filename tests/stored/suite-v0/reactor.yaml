# A stirred reactor at its unstable steady state, with one sensor. After Henson and Seborg.
plant:
  dynamics: gym_lyapunov.plants.textbook:reactor
  params: {transfer: 50000, feed: 350}
  dt: 1
  states: {concentration: [0, 1], temperature: [300, 400]}
  inputs: {coolant: {limits: [250, 350], delay: 1}}
sensors: {temperature: {noise: 0.02}}
target: {temperature: 350}          # the unstable middle state
uncertain: {transfer: [45000, 55000]}
units: {concentration: mol/L, temperature: K, coolant: K, transfer: J/(min K), feed: K}
horizon: 600
scenarios:
  step: {target: {temperature: [345, 355]}}
  hot_feed: {params: {feed: 355}}
objectives:
  fast: {settle: temperature, band: 0.25, good: 20, bad: 200}
  calm: {overshoot: temperature, good: 0.5, bad: 4, in: step}
