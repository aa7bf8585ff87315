"""The cost of bounds checks in `kernel.run`, on the library's matmul and attention and on a gather.

Usage: python bench/bounds_checks.py [--size N] [--rounds N]

Runs with and without checks alternate, with the arrays on the device; each figure is the minimum wall time. "New
arguments" passes different sizes in every run, so that no proof is reused. The gather cannot be proven on the host.
"""

import argparse
import time
from functools import partial

import numpy as np
from processes import ROOT

import coopdsl
from coopdsl.runtime.vulkan import open_device

MATMUL = """import kernels; StructuredBuffer<half> A, B; RWStructuredBuffer<float> C;
[numthreads(128, 1, 1)] void main(uint2 group : SV_GroupID, uniform uint n, uniform uint k)
{ matmul(rowMajor(A, n, k, n), rowMajor(B, k, n), rowMajor(C, n, n), group); }"""
GATHER = """StructuredBuffer<uint> indices; StructuredBuffer<float> x; RWStructuredBuffer<float> y;
[numthreads(128, 1, 1)] void main(uint i : SV_DispatchThreadID, uniform uint n)
{ if (i < n) y[i] = x[indices[i]]; }"""


def create_cases(device, size):
    """Yield each case's title, kernel, function from a run index to arguments, and group counts."""
    generator = np.random.default_rng(0)

    def upload_random(dtype, *shape):
        return device.array(generator.standard_normal(shape).astype(dtype))

    operands = {"A": upload_random("f2", size, size), "B": upload_random("f2", size, size)}
    product = {**operands, "C": upload_random("f4", size, size), "n": size}
    yield (
        "matmul",
        coopdsl.compile(MATMUL),
        lambda run_index: {**product, "k": size - run_index},
        (-(-size // 128),) * 2,
    )
    heads = max(2, size // 128)
    tensors = {name: upload_random("f4" if name == "O" else "f2", heads, size, 64) for name in "QKVO"}
    shape = {"queries": size, "keys": size, "heads": heads, "keyHeads": heads, "causal": 0, "scale": 0.125}
    yield (
        "attention",
        coopdsl.compile_file(ROOT / "examples" / "attention.slang"),
        lambda run_index: {**tensors, "shape": {**shape, "past": run_index}},
        (-(-size // 64), heads),
    )
    count = min(size * size, 1 << 22)
    indices = device.array(generator.permutation(count).astype(np.uint32))
    gather = {"indices": indices, "x": upload_random("f4", count), "y": upload_random("f4", count), "n": count}
    yield "gather", coopdsl.compile(GATHER), lambda run_index: {**gather, "n": count - run_index}, -(-count // 128)


def time_call(function, arguments, **options):
    start = time.perf_counter()
    function(arguments, **options)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=381)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    device = open_device()
    print(f"{device.name}, size {options.size}\n{'':<10}{'unchecked':>12}{'checked':>20}{'new arguments':>20}")
    for title, kernel, get_arguments, groups in create_cases(device, options.size):
        run = partial(time_call, partial(kernel.run, groups=groups, on="vulkan", device=device))
        samples = [
            (run(get_arguments(0), check_bounds=False), run(get_arguments(0)), run(get_arguments(run_index + 1)))
            for run_index in range(options.rounds)
        ]
        unchecked, *checked = np.min(samples, axis=0) * 1e3
        cells = "".join(f"{value:>9.3f} ms {value / unchecked - 1:>+7.1%}" for value in checked)
        print(f"{title:<10}{unchecked:>9.3f} ms{cells}", flush=True)


if __name__ == "__main__":
    main()
