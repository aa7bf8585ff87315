"""Measures the overhead of `Kernel.run` on each back end: python bench/runners.py [BACK END...]"""

import sys
import time
from statistics import median

import numpy as np
from rich.console import Console
from rich.table import Table

import coopdsl
from coopdsl.runtime import vulkan
from coopdsl.runtime.vulkan.device import Device

# One workgroup runs whatever the arrays' size, so what is timed is checking, copying and submitting.
SOURCE = """
struct Params { uint n; float a; };
[[vk::push_constant]] ConstantBuffer<Params> pc;
StructuredBuffer<float> x;
RWStructuredBuffer<float> y;
[numthreads(64, 1, 1)]
void main(uint i : SV_DispatchThreadID) { if (i < pc.n) y[i] = pc.a * x[i]; }
"""
SIZES = {"256 B": 64, "1 MiB": 1 << 18, "64 MiB": 1 << 24}
MIN_SECONDS_PER_SIZE = 0.5


def iter_configurations(back_ends):
    """Yield a name, the options of `run`, and a function that converts an array to an argument."""
    for on in back_ends:
        yield on, {"on": on}, np.asarray
        if on == "vulkan":
            yield "vulkan, staged", {"on": on, "device": Device(vulkan.find_device(), staged=True)}, np.asarray
            yield "vulkan, arrays on the device", {"on": on}, vulkan.open_device().array


def time_run(kernel, arguments, options):
    start = time.perf_counter()
    kernel.run(arguments, **options)
    return time.perf_counter() - start


def main(back_ends):
    table = Table("ms a call, two arrays", "first call", *(f"{name} each" for name in SIZES))
    for name, options, convert_array in iter_configurations(back_ends):
        kernel, row = coopdsl.compile(SOURCE), []
        for length in SIZES.values():
            x, y = convert_array(np.ones(length, np.float32)), convert_array(np.zeros(length, np.float32))
            arguments = {"x": x, "y": y, "pc": {"n": 64, "a": 2}}
            first_call_seconds, times = time_run(kernel, arguments, options), []
            while len(times) < 5 or sum(times) < MIN_SECONDS_PER_SIZE:
                times.append(time_run(kernel, arguments, options))
            assert np.asarray(y).sum() == 128
            row = [*(row or [first_call_seconds]), median(times)]
        table.add_row(name, *(f"{seconds * 1e3:.3f}" for seconds in row))
    Console().print(table)


if __name__ == "__main__":
    main(sys.argv[1:] or ["reference", "vulkan", "opencl"])
