"""Times compiler processes, interleaved, and then a warm `coopdsl.compile()`. Each figure is a median.

glslang is timed too if it is on the PATH; conda-forge has it.
"""

import argparse
import shutil
import tempfile
import time
from statistics import median

from processes import KERNELS, ROOT, get_coopc_command, get_slangc_command, measure_process


def measure_interleaved(commands, round_count):
    """Return each command's median CPU milliseconds and peak megabytes, after one warm-up round."""
    with tempfile.TemporaryDirectory() as directory:
        costs = [
            [measure_process([*command, "-o", "out.spv"], cwd=directory) for command in commands]
            for _ in range(round_count + 1)
        ][1:]
    return [
        (1000 * median(cost.cpu for cost in runs), median(cost.megabytes for cost in runs))
        for runs in zip(*costs, strict=True)
    ]


def print_comparison(name, coopc_command, other_command, round_count):
    (coopc_ms, coopc_mb), (other_ms, other_mb) = measure_interleaved([coopc_command, other_command], round_count)
    figures = f"{coopc_ms:9.0f}{coopc_mb:6.0f}{other_ms:10.0f}{other_mb:6.0f}{other_ms / coopc_ms:8.2f}x"
    print(f"{name:<42}{figures}", flush=True)


def print_warm_times(paths, round_count):
    import coopdsl

    print(f"\n{'warm compile()':<42}{'lines':>9}{'CPU ms':>8}")
    for path in paths:
        text, times = path.read_text(), []
        for _ in range(3 * round_count):
            start = time.process_time()
            coopdsl.compile(text)
            times.append(time.process_time() - start)
        print(f"{path.stem:<42}{len(text.splitlines()):9}{1000 * median(times):8.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", default="nvidia-khr", help="the profile for the lowered compile")
    parser.add_argument("--only", choices=("plain", "lowered", "warm"))
    args = parser.parse_args()
    paths = sorted(KERNELS.glob("*.slang"))
    if args.only != "warm":
        coopc_command, other_command = get_coopc_command(), get_slangc_command()
        print(f"{'whole process, CPU time':<42}{'coopc ms':>9}{'MB':>6}{'other ms':>10}{'MB':>6}{'ratio':>9}")
    if args.only in (None, "plain"):
        for path in paths:
            print_comparison(f"{path.stem} / slangc", [*coopc_command, path], [*other_command, path], args.rounds)
        if glslang := shutil.which("glslang") or shutil.which("glslangValidator"):
            command = [glslang, "--target-env", "vulkan1.3", ROOT / "bench" / "gemm.comp"]
            print_comparison(
                "gemm_shared / glslang", [*coopc_command, KERNELS / "gemm_shared.slang"], command, args.rounds
            )
    if args.only in (None, "lowered"):
        path = KERNELS / "attention_nv2.slang"
        lowered = [*coopc_command, path, "--device", args.device]
        print_comparison(f"{path.stem} for {args.device} / slangc", lowered, [*other_command, path], args.rounds)
    if args.only in (None, "warm"):
        print_warm_times(paths, args.rounds)


if __name__ == "__main__":
    main()
