"""Times `coopc build` on 200 variants against one slangc process per variant, on the same cores."""

import argparse
import json
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from processes import KERNELS, get_coopc_command, get_slangc_command, measure_process

SOURCES = ["gemm_simple.slang", "gemm_shared.slang", "gemm_tensor.slang", "attention_nv2.slang"]
DEFINE_VALUES = {"TM": [16, 32, 48, 64, 80], "TN": [16, 32, 48, 64, 80], "SUBGROUP": [32, 64]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=3, help="run slangc on every Nth variant; 1 runs them all")
    args = parser.parse_args()
    core_count = len(os.sched_getaffinity(0))
    slangc_commands = [
        [
            *get_slangc_command(),
            source,
            *(f"-D{name}={value}" for name, value in zip(DEFINE_VALUES, values, strict=True)),
        ]
        for source in SOURCES
        for values in product(*DEFINE_VALUES.values())
    ]
    variant_count, slangc_commands = len(slangc_commands), slangc_commands[:: args.sample]
    with tempfile.TemporaryDirectory() as directory:
        for source in SOURCES:
            shutil.copy(KERNELS / source, directory)
        defines = "".join(f"{name} = {values}\n" for name, values in DEFINE_VALUES.items())
        Path(directory, "coopc.toml").write_text(
            f"[[kernel]]\nsource = {json.dumps(SOURCES)}\n[kernel.defines]\n{defines}"
        )
        coopc_command = get_coopc_command()
        measure_process([*coopc_command, "check", SOURCES[0]], cwd=directory)
        full_build, rebuild = (measure_process([*coopc_command, "build"], cwd=directory) for _ in range(2))
        assert len(list(Path(directory, "build").glob("*.spv"))) == variant_count
        start = time.perf_counter()
        with ThreadPoolExecutor(core_count) as pool:
            costs = list(
                pool.map(
                    lambda i: measure_process([*slangc_commands[i], "-o", f"{i}.spv"], cwd=directory),
                    range(len(slangc_commands)),
                )
            )
        wall, cpu = time.perf_counter() - start, sum(cost.cpu for cost in costs)
    print(f"{f'{core_count} cores':<30}{'variants':>9}{'wall s':>9}{'CPU s':>9}{'variants/s':>12}")
    rows = [
        ("coopc build", variant_count, full_build.wall, full_build.cpu),
        ("coopc build, nothing changed", variant_count, rebuild.wall, rebuild.cpu),
    ]
    for name, variants, seconds, cpu_seconds in [*rows, ("slangc, a process each", len(slangc_commands), wall, cpu)]:
        print(f"{name:<30}{variants:9}{seconds:9.2f}{cpu_seconds:9.2f}{variants / seconds:12.1f}")
    scale = variant_count / len(slangc_commands)
    wall_ratio, cpu_ratio = scale * wall / full_build.wall, scale * cpu / full_build.cpu
    print(f"throughput: {wall_ratio:.1f}x by wall time, {cpu_ratio:.1f}x by CPU time")


if __name__ == "__main__":
    main()
