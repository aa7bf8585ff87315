"""Times the sample kernels on lavapipe, as coopc and slangc -O2 compile them, by the device's timestamps.

Usage: python bench/lavapipe_kernels.py [--rounds N] [KERNEL...]
"""

import argparse
import copy
import os

import numpy as np
from gpu import compile_with_slangc, create_sample_job, get_sample_macros
from processes import KERNELS, get_slangc_command

import coopdsl
from coopdsl.runtime.vulkan import open_device

TILE = 8
PIPELINE_COUNT = 4  # per module: two pipelines created from the same bytes may differ by 15%
# gemm_tensor and attention_nv2 need workgroup scope and tensor addressing, so lavapipe cannot run slangc's output.
CASES = [
    ("gemm_simple", (96, 128, 256)),
    ("gemm_shared", (96, 128, 256)),
    ("gemm_shared", (83, 123, 251)),
    ("q4_matmul", (96, 128, 256)),
]


def measure_minimum_times(device, name, sizes, round_count):
    """Return the minimum time of each module. Runs are interleaved, so that system load affects all equally."""
    macros, job = get_sample_macros(TILE, device.profile), create_sample_job(name, sizes, TILE)
    coopc_kernels = [
        coopdsl.compile_file(KERNELS / f"{name}.slang", defines=macros, optimize=level) for level in (0, 2)
    ]
    kernels = [compile_with_slangc(name, macros, get_slangc_command()), *coopc_kernels]
    times = [[] for _ in kernels]
    copies = [[copy.copy(kernel) for kernel in kernels] for _ in range(PIPELINE_COUNT)]
    for round_index in range(round_count):
        for kernel, seconds in zip(copies[round_index % PIPELINE_COUNT], times, strict=True):
            job.workload.arrays[-1].fill(np.nan)
            seconds += kernel.run(job.arguments, job.groups, on="vulkan", device=device, fit=False, repeat=2).times
            assert job.workload.is_correct(), name
    return [min(seconds) for seconds in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*", metavar="KERNEL")
    parser.add_argument("--rounds", type=int, default=100)
    args = parser.parse_args()
    # With one thread and short dispatches, the minimum time is that of a dispatch without preemption.
    os.environ.setdefault("LP_NUM_THREADS", "1")
    device = open_device("llvmpipe")
    print(f"{device.name}; minimum of {2 * args.rounds} dispatches, in ms")
    print(f"{'kernel':<12} {'M x N x K':>14} {'slangc -O2':>11} {'coopc -O0':>10} {'coopc -O2':>10} {'speed-up':>9}")
    for name, sizes in CASES:
        if name in args.kernels or not args.kernels:
            slangc_ms, unoptimised_ms, optimised_ms = (
                1e3 * seconds for seconds in measure_minimum_times(device, name, sizes, args.rounds)
            )
            shape = "x".join(map(str, sizes))
            times = f"{slangc_ms:>11.3f} {unoptimised_ms:>10.3f} {optimised_ms:>10.3f}"
            print(f"{name:<12} {shape:>14} {times} {slangc_ms / optimised_ms:>8.2f}x")


if __name__ == "__main__":
    main()
