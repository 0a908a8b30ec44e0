# exp(-s) / (s + 1) under a load step, at a fixed peak sensitivity. After Grimholt and Skogestad's study of optimal PID.
plant:
  dynamics: gym_lyapunov.plants.textbook:loaded_lag
  params: {load: 0}
  dt: 0.05
  states: {y: [-10, 10]}
  inputs: {u: {limits: [-10, 10], delay: 1}}
target: {y: 0}
margins: {sensitivity: 1.59}
horizon: 20
scenarios:
  load: {params: {load: 1}}
objectives:
  area: {iae: y, good: 1, bad: 3}
