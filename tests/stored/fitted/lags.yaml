plant:
  # They relate the deviations from the operating point. Times are in seconds.
  transfer:
    Outlet:
      Valve: gain exp(-delay s) / ((lag s + 1) (lag2 s + 1))
  params:
    gain: 0.79985
    delay: 11.892
    lag: 90.134
    lag2: 19.974
    load: 0
  operating_point: {Valve: 42.5, Outlet: 64}
  # EDIT: the controller's sampling time, in seconds.
  dt: 4
  # EDIT: the limits are those of the log. Give the actuator's own, and any safe value or slew.
  inputs:
    Valve: {limits: [30, 55], offset: load}
  # EDIT: the logged range with some room. Give the values that must never be passed.
  states:
    Outlet: [44, 84]

# EDIT: these are from the logs. Widen them for whatever else changes in service.
uncertain:
  gain: [0.7199, 0.8798]
  delay: [9.513, 14.27]
  lag: [76.61, 106]
  lag2: [16.98, 23.5]
sensors:
  Outlet: {noise: 0.0781, resolution: 0.1}
units:
  Valve: '%'
  Outlet: degC

# EDIT: where the plant is to be held.
target: {Outlet: 64}

# The usual 10% of the input would not fit within its limits. Take this out if you widen those.
margins: {input_error: 0.059}
horizon: 1100

# EDIT: what happens in service. A load is added to an input.
scenarios:
  step: {target: {Outlet: 67}}
  load: {params: {load: -1.9}}

# EDIT: each scores 1 up to good, and 0 from bad. These suit the plant's speed, and may not suit you.
objectives:
  fast: {settle: Outlet, band: 0.23, good: 120, bad: 480, in: [step]}
  calm: {overshoot: Outlet, good: 0.23, bad: 1.38, in: step}
  recover: {settle: Outlet, band: 0.23, good: 190, bad: 760, in: [load]}

# For hardware that takes only gains, write PI or PID.
pid: full
