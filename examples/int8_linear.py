"""Runs int8_linear.slang and checks it against NumPy, exactly."""

import numpy as np
from checking import ON, check_result, compile_example, count_tiles, generator

rows, inputs, outputs = 37, 150, 70
x = generator.integers(-128, 128, (rows, inputs), np.int8)
w = generator.integers(-128, 128, (outputs, inputs), np.int8)
scales = (2.0 ** generator.integers(-11, -7, outputs)).astype(np.float32)
y = np.zeros((rows, outputs), np.int8)

arguments = {"X": x, "W": w, "scales": scales, "Y": y, "rows": rows, "inputs": inputs, "outputs": outputs}
compile_example(__file__).run(arguments, groups=(count_tiles(outputs, 64), count_tiles(rows, 64), 1), on=ON)

check_result("int8_linear", y, np.floor(x.astype(int) @ w.astype(int).T * scales + 0.5).clip(-128, 127), 0)
