"""Runs linear.slang and checks it against NumPy."""

import numpy as np
from checking import ON, check_result, compile_example, count_tiles, create_random

batch, rows, inputs, outputs = 2, 70, 45, 131
x, w = create_random(batch, rows, inputs), create_random(outputs, inputs, scale=inputs**-0.5)
bias = create_random(outputs, dtype=np.float32)
y = np.zeros((batch, rows, outputs), np.float16)

arguments = {"X": x, "W": w, "bias": bias, "Y": y, "rows": rows, "inputs": inputs, "outputs": outputs}
compile_example(__file__).run(arguments, groups=(count_tiles(outputs, 128), count_tiles(rows, 128), batch), on=ON)

z = x.astype(float) @ w.astype(float).T + bias
check_result("linear", y, 0.5 * z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))), 2e-3)
