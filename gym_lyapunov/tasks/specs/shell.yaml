# The Shell heavy-oil fractionator: three inputs for two targets, and a floor on a third output. After Prett and Morari.
plant:
  transfer:
    top:    {draw: (4.05 + 2.11 e1) exp(-27 s) / (50 s + 1), side: (1.77 + 0.39 e2) exp(-28 s) / (60 s + 1), duty: (5.88 + 0.59 e3) exp(-27 s) / (50 s + 1), d: 1.44 / (40 s + 1)}
    middle: {draw: (5.39 + 3.29 e1) exp(-18 s) / (50 s + 1), side: (5.72 + 0.57 e2) exp(-14 s) / (60 s + 1), duty: (6.90 + 0.89 e3) exp(-15 s) / (40 s + 1), d: 1.83 / (20 s + 1)}
    bottom: {draw: (4.38 + 3.11 e1) exp(-20 s) / (33 s + 1), side: (4.42 + 0.73 e2) exp(-22 s) / (44 s + 1), duty: (7.20 + 1.33 e3) / (19 s + 1), d: 1.26 / (32 s + 1)}
  time_unit: min
  params: {e1: 0, e2: 0, e3: 0, d: 0}
  dt: 4 min
  inputs:
    draw: {limits: [-0.5, 0.5], slew: 0.000833}
    side: {limits: [-0.5, 0.5], slew: 0.000833}
    duty: {limits: [-0.5, 0.5], slew: 0.000833}
target: {top: 0, middle: 0}
uncertain: {e1: [-0.5, 0.5], e2: [-1, 1], e3: [-1, 1]}
horizon: 600 min
scenarios:
  upset: {params: {d: [0.25, 0.5]}, at: [0, 40 min]}
  grade: {target: {top: [-0.2, 0.2], middle: [-0.1, 0.1]}, at: [0, 40 min]}
objectives:
  top_back: {settle: top, band: 0.02, good: 6300, bad: 13000}
  mid_back: {settle: middle, band: 0.02, good: 6300, bad: 13000}
  top_peak: {peak: top, good: 0.37, bad: 0.8, in: upset}
  mid_peak: {peak: middle, good: 0.51, bad: 1.1, in: upset}
  floor: {below: bottom, about: 0, good: 0.47, bad: 1}
