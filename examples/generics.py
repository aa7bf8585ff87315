"""Runs both entry points of generics.slang and checks them against NumPy."""

import numpy as np
from checking import ON, check_result, compile_example, create_random

rows, inputs, outputs = 32, 64, 48
x, w = create_random(rows, inputs), create_random(inputs, outputs, scale=inputs**-0.5)
y = np.zeros((rows, outputs), np.float32)
arguments = {"X": x, "W": w, "Y": y, "layer": {"inputs": inputs, "outputs": outputs}}
groups = (outputs // 16, rows // 16, 1)
z = x.astype(float) @ w.astype(float)

compile_example(__file__, entry="main").run(arguments, groups=groups, on=ON)
check_result("generics (tanh)", y, np.tanh(z), 1e-3)

compile_example(__file__, entry="leaky").run({**arguments, "activation": {"slope": 0.1}}, groups=groups, on=ON)
check_result("generics (leaky)", y, np.where(z > 0, z, 0.1 * z), 1e-3)
