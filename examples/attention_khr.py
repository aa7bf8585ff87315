"""Runs attention_khr.slang and checks it against NumPy."""

import numpy as np
from checking import ON, check_result, compile_example, compute_attention, count_tiles, create_random

heads, queries, keys, size = 2, 21, 37, 32
q, k, v = create_random(heads, queries, size), create_random(heads, keys, size), create_random(heads, keys, size)
o = np.zeros(q.shape, np.float32)

arguments = {"Q": q, "K": k, "V": v, "O": o, "queries": queries, "keys": keys, "scale": size**-0.5}
compile_example(__file__).run(arguments, groups=(count_tiles(queries, 16), heads, 1), on=ON)

check_result("attention_khr", o, compute_attention(q, k, v, size**-0.5), 2e-3)
