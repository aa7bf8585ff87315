"""CPU time and memory of whole `coopc` processes on very large programs, and on ones past a limit.

Usage: python bench/large_inputs.py [WORD...]    # only the rows whose names contain one of the words
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from large_programs import (
    PROGRAMS_OVER_LIMITS,
    PROGRAMS_WITHIN_LIMITS,
    generate_lines,
    make_kernel_source,
)

CPU_LIMIT_SECONDS = 12
MEMORY_LIMIT_BYTES = 2 << 30
TILES = """using namespace linalg;
typealias Tile<T : ICoopElement, let use : int> = CoopMat<T, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse(use)>;
typealias A = Tile<half, 0>; typealias B = Tile<half, 1>; static const let R = CoopMatMatrixLayout.RowMajor;
StructuredBuffer<half> h; RWStructuredBuffer<float> f;"""
# Name -> (prologue, line template, epilogue).
DENSE_PROGRAMS = {
    "lines with an `if`": ("", "if (x > {0}) x -= data[{0}];", "data[0] = x;"),
    "lines of multiply-adds": (
        "var c = Tile<float, 2>(0);",
        "c = coopMatMulAdd<float, false>(A.Load<R>(h, {0} * 256, 16), B.Load<R>(h, {0} * 512, 16), c);",
        "c.Store<R>(f, 0, 16);",
    ),
    "lines of vector maths": ("float4 v = x;", "v = lerp(v.yzwx, sin(v), {0}.5) + dot(v, v);", "f[0] = v.x;"),
}


def set_resource_limits() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_SECONDS, CPU_LIMIT_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))


def measure_compile(name: str, source: str) -> None:
    if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
        return
    with tempfile.TemporaryDirectory() as directory, open(Path(directory, "log"), "w+") as log:
        Path(directory, "k.slang").write_text(source)
        command = [sys.executable, "-m", "coopdsl", "k.slang", "--diagnostics", "short"]
        process = subprocess.Popen(command, cwd=directory, stderr=log, preexec_fn=set_resource_limits)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        outcome = log.readline().partition(" ")[2].strip()[:70] or ("killed" if status else "compiled")
    print(f"{name:32} {usage.ru_utime + usage.ru_stime:6.2f} s {usage.ru_maxrss >> 10:5} MB  {outcome}", flush=True)


if __name__ == "__main__":
    for name, (create_source, size, _) in PROGRAMS_WITHIN_LIMITS.items():
        for count in (size // 2, size):
            measure_compile(f"{count:,} {name}", create_source(count))
    for name, (first, line, last) in DENSE_PROGRAMS.items():
        for count in (10_000, 20_000):
            measure_compile(
                f"{count:,} {name}", make_kernel_source(first + generate_lines(count, line.format) + last, TILES)
            )
    for name, (create_source, _) in PROGRAMS_OVER_LIMITS.items():
        measure_compile(name, create_source())
