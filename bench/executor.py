"""Times the reference executor with all checks enabled: python bench/executor.py [DEVICE]

With a device profile it runs the kernels as they are lowered for that device.
"""

import sys
import time

import numpy as np
from processes import KERNELS
from rich.console import Console
from rich.table import Table

import coopdsl
from coopdsl.api.options import resolve_profile

SIZES = {"gemm_tensor": (128, 256, 512, 1024), "gemm_shared": (128, 256, 512)}
GOALS = {("gemm_tensor", 512): 2, ("gemm_shared", 256): 5}


def measure_cpu_seconds(kernel, name, size):
    a, b = np.random.default_rng(size).standard_normal((2, size, size)).astype(np.float16)
    c = np.zeros((size, size), np.float32)
    right_operand = {"W": b.T.copy()} if name == "gemm_tensor" else {"B": b}
    arguments = {"A": a, **right_operand, "C": c, "pc": {"M": size, "N": size, "K": size}}
    start = time.process_time()
    kernel.run(arguments, groups=(size // 64, size // 64, 1))
    seconds = time.process_time() - start
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), atol=1e-2)
    return seconds


def main(device=None):
    subgroup_size = resolve_profile(device, None).subgroup_sizes[0] if device else 32
    options = {"device": device, "subgroup_size": subgroup_size, "defines": {"SUBGROUP": subgroup_size}}
    table = Table("kernel", "M = N = K", "CPU seconds", "ns per multiply-add", "goal")
    for name, sizes in SIZES.items():
        kernel = coopdsl.compile_file(KERNELS / f"{name}.slang", **options)
        measure_cpu_seconds(kernel, name, 64)  # warm-up, for the imports
        for size in sizes:
            seconds, goal = measure_cpu_seconds(kernel, name, size), None if device else GOALS.get((name, size))
            table.add_row(
                name, str(size), f"{seconds:.3f}", f"{seconds / size**3 * 1e9:.2f}", f"{goal} s" if goal else ""
            )
    Console().print(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
