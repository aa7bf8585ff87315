"""Quantises weights to four bits, runs quantised.slang and checks it against NumPy."""

import numpy as np
from checking import ON, check_result, compile_example, count_tiles, create_random

rows, inputs, outputs = 21, 96, 150
x = create_random(rows, inputs)
w = create_random(outputs, inputs // 32, 32, dtype=np.float32, scale=inputs**-0.5)

blocks = np.zeros(w.shape[:2], [("scale", np.float16), ("offset", np.float16), ("codes", np.uint32, 4)])
blocks["offset"], blocks["scale"] = w.min(-1), np.ptp(w, axis=-1) / 15
scale, offset = (blocks[field].astype(np.float32)[..., None] for field in ("scale", "offset"))
codes = np.rint((w - offset) / scale).clip(0, 15).astype(np.uint8)
blocks["codes"] = (codes[..., 0::2] | codes[..., 1::2] << 4).view(np.uint32)
y = np.zeros((rows, outputs), np.float32)

arguments = {"X": x, "W": blocks, "Y": y, "rows": rows, "inputs": inputs, "outputs": outputs}
compile_example(__file__).run(arguments, groups=(count_tiles(outputs, 128), count_tiles(rows, 128), 1), on=ON)

decoded = (scale * codes + offset).astype(np.float16).reshape(outputs, inputs)
check_result("quantised", y, x.astype(float) @ decoded.astype(float).T, 2e-3)
