"""Runs attention.slang, causal and with grouped heads, and checks it against NumPy."""

import numpy as np
from checking import ON, check_result, compile_example, compute_attention, count_tiles, create_random

batch, heads, key_heads, queries, past, size = 1, 4, 2, 70, 13, 64
keys = past + queries
q, k, v = create_random(batch, heads, queries, size), *(create_random(batch, key_heads, keys, size) for _ in range(2))
o = np.zeros(q.shape, np.float32)

shape = dict(queries=queries, keys=keys, heads=heads, keyHeads=key_heads, scale=size**-0.5, causal=1, past=past)
arguments = {"Q": q, "K": k, "V": v, "O": o, "shape": shape}
compile_example(__file__).run(arguments, groups=(count_tiles(queries, 64), batch * heads, 1), on=ON)

k, v = (shared.repeat(heads // key_heads, axis=1) for shared in (k, v))
check_result("attention", o, compute_attention(q, k, v, size**-0.5, np.tri(queries, keys, past, bool)), 2e-3)
