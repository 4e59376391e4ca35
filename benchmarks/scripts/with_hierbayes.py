"""A user's whole script: fit the given number of rows, and print a checked summary."""

import sys

from line_data import simulate

import hierbayes as hb

x, x_err, y, y_err = simulate(int(sys.argv[1]))
fit = hb.sample(hb.regression(hb.Measured(x, x_err), hb.Measured(y, y_err)), seed=1)
print(hb.summary(fit))
