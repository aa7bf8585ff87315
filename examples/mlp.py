"""Runs mlp.slang and checks it against NumPy."""

import numpy as np
from checking import ON, check_result, compile_example, count_tiles, create_random

rows, inputs, hidden, outputs = 75, 41, 150, 10
x, w1, w2 = (
    create_random(rows, inputs),
    create_random(inputs, hidden, scale=inputs**-0.5),
    create_random(hidden, outputs, scale=0.1),
)
bias1, bias2 = create_random(hidden, dtype=np.float32), create_random(outputs, dtype=np.float32)
y = np.zeros((rows, outputs), np.float32)

sizes = {"rows": rows, "inputs": inputs, "hidden": hidden, "outputs": outputs}
arguments = {"X": x, "W1": w1, "W2": w2, "bias1": bias1, "bias2": bias2, "Y": y, **sizes}
compile_example(__file__).run(arguments, groups=(count_tiles(outputs, 64), count_tiles(rows, 64), 1), on=ON)

check_result("mlp", y, np.maximum(x.astype(float) @ w1.astype(float) + bias1, 0) @ w2.astype(float) + bias2, 5e-3)
