plant:
  dynamics: gym_lyapunov.plants.neural:dynamics
  # It was fitted with Euler steps of dt / substeps. Keep that ratio.
  method: euler
  params:
    gain: 1
    speed: 0.3
    delay: 6.2525e-06
    load: 0
    center: [0.54317042235207, 0, 1.0499510141614]
    scale: [0.4009673, 1, 0.9447479]
    linear:
    - [-0.3696099, 1.032092, 0.291834, 0.7265264]
    - [-1.033095, -2.16731, -0.5464362, 0.2083162]
    hidden:
    - [1.012783, 0.8788131, 0.4732997, -0.65469]
    - [-0.260274, 0.2579878, -0.9745519, 1.421468]
    - [-0.1006199, 0.244525, -0.6533179, -0.3768516]
    - [-0.5160907, -0.2007526, 0.8935625, -0.5197412]
    - [0.4728999, -0.08025563, -0.8897913, -1.246533]
    - [-0.08571492, 0.5514606, -0.7019961, -0.5880523]
    - [0.4177912, -0.6684353, -1.020569, 0.2136503]
    - [-1.022658, -0.3111881, -0.192908, 0.2581922]
    - [0.1098565, -0.1359981, 0.7625683, 0.0914125]
    - [-0.1223623, 0.3792101, 0.8289113, 0.8082591]
    - [-0.08412542, -1.040704, -0.6356958, 0.970732]
    - [-0.8731126, -0.6075722, -0.5064587, -1.049357]
    output:
    - [-0.3681741, 0.5573831, -0.3503625, 1.053499, 0.8016888, -0.667101, 0.3535079, 0.242844, 0.7044186, -0.6375245, -0.4140607, -0.4207808]
    - [0.07332622, -0.1404124, 0.1067926, -0.01265334, -0.09745856, 0.07527196, 0.108847, 0.173247, -0.02707898, -0.08043977, 0.3539475, 0.3856558]
  # EDIT: the controller's sampling time, in seconds.
  dt: 1
  inputs:
    u: {limits: [0.11, 1.99], delay: delay, offset: load}
  # The network knows only what was logged, so do not widen these or the inputs' limits.
  states:
    y: [0.1422, 0.9441]
    y hidden: [-1.211, 1.356]
  substeps: 1

# EDIT: these are from the logs. Widen them for whatever else changes in service.
uncertain:
  gain: [0.95, 1.053]
  speed: [0.285, 0.3158]
  delay: [0, 0.5]
sensors:
  y: {noise: 0.00184}

# EDIT: where the plant is to be held.
target: {y: 0.84}
horizon: 66

# EDIT: what happens in service. A load is added to an input.
scenarios:
  step: {target: {y: 0.899}}
  load: {params: {load: -0.13}}

# EDIT: each scores 1 up to good, and 0 from bad. These suit the plant's speed, and may not suit you.
objectives:
  fast: {settle: y, band: 0.0055, good: 7.1, bad: 28.4, in: [step]}
  calm: {overshoot: y, good: 0.0055, bad: 0.033, in: step}
  recover: {settle: y, band: 0.0055, good: 11, bad: 44, in: [load]}

# For hardware that takes only gains, write PI or PID.
pid: full
