# Run this with: gym-lyapunov design spec.yaml
plant:
  dynamics: plant.py:dynamics       # f(x, u, **params) -> dx/dt; the path is relative to this file
  params: {area: 0.5, outflow: 0.1}
  dt: 0.1                           # seconds between samples; 100 ms will do too
  method: rk4                       # integrates accurately by itself; or euler, or discrete (f gives the next state)
  states:                           # in the order of x, with their limits; .inf and "90 deg" are allowed
    level: [0, 2]
    valve: [0, 90 deg]
  inputs:                           # in the order of u, with their limits
    motor: {limits: [-1, 1], safe: 0}   # `safe` is for a bad reading; also delay: 0.2, slew: 5. Or just [-1, 1]
units: {level: m, area: m²}         # optional, for the report; what you type in degrees comes back in degrees

sensors:                            # all that the controller reads; leave this out for every state, exactly
  level: {resolution: 0.001}        # also noise, a standard deviation, and delay
target: {level: 1.2}                # the other states and the inputs are solved for rest; none means the origin
horizon: 30                         # seconds

# Each scenario begins in steady operation at the target, unless it has a start. Any value may be a range.
scenarios:
  fill: {target: {level: 1.5}}      # a set-point step at time 0
  drain: {params: {outflow: 0.12}}  # a load step
  switch_on: {start: {level: [1, 1.4]}}

# Each objective scores 1 up to `good` and 0 from `bad`. The worst one is the controller's score.
# Kinds include settle, overshoot, rise, peak, rms, offset and travel. The manual's page on the spec has all.
objectives:
  fast: {settle: level, band: 0.02, good: 4, bad: 12}           # in every scenario
  calm: {overshoot: level, good: 0.02, bad: 0.1, in: fill}
  stiff: {peak: level, good: 0.03, bad: 0.15, in: drain}

uncertain: {area: [0.4, 0.6]}       # optional: every objective must hold over these ranges
