"""From a logged step test to the gains of a PI, with no equations.

It first makes the log that the tutorial uses: a steam valve that heats a stream of water, as a logger would save it.
"""

import numpy as np
import pandas as pd
from scipy import signal

from gym_lyapunov import design, fit

DT = 2.0  # s
GAIN = 0.8  # degC for each % of the valve
LAGS = (90.0, 20.0)  # s
DEAD_TIME = 12.0  # s

valve = np.repeat([40.0, 55.0, 30.0, 40.0], [30, 270, 300, 300])
numerator, denominator, _ = signal.cont2discrete(([GAIN], np.convolve([LAGS[0], 1], [LAGS[1], 1])), DT)
delayed = np.r_[np.zeros(round(DEAD_TIME / DT)), numerator[0]]
outlet = 62 + signal.lfilter(delayed, denominator, valve - valve[0])
outlet += np.random.default_rng(0).normal(0, 0.08, len(outlet))
outlet[417] = 0.0  # a loose contact
clock = pd.date_range("2026-03-02 09:15", periods=len(valve), freq=f"{DT:g}s").strftime("%H:%M:%S")
log = pd.DataFrame({"Time": clock, "Valve (%)": valve, "Outlet (degC)": outlet.round(1)})
log.to_csv("step_test.csv", sep=";", decimal=",", index=False)

found = fit("step_test.csv", inputs="Valve", outputs="Outlet")
print(*found.verdict, sep="\n")
for name, (low, high) in found.ranges.items():
    print(f"{name}: {found.params[name]:.3g} between {low:.3g} and {high:.3g}")

result = design(found.task.changed(pid="PI"), only="pid", proof_budget=0).result
print(*result["verdict"], sep="\n")
