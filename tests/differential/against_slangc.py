"""Runs random programs as slangc compiles them, on lavapipe, and compares the results with coopc's.

Usage: python -m tests.differential.against_slangc KIND [--first SEED] [--count N] [--keep DIRECTORY]

slangc is not an oracle: resolve each difference against the specifications.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import coopdsl
from tests.differential import layouts, programs
from tests.differential.scalar_initialisation import InitialisationProgram

GENERATORS = {"programs": programs.from_seed, "layouts": layouts.from_seed, "initialisation": InitialisationProgram}


def compare_with_slangc(program, path):
    """Return the outcome and a detail message."""
    coopc_kernel = coopdsl.compile_file(path, optimize=0)
    binary = path.with_suffix(".spv")
    for outcome, command in (
        ("rejected by slangc", ["slangc", path, "-target", "spirv", "-O0", "-o", binary]),
        ("invalid from slangc", ["spirv-val", "--target-env", "vulkan1.3", "--scalar-block-layout", binary]),
    ):
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            return outcome, next((line for line in result.stderr.splitlines() if "error" in line), "")
    slangc_kernel = copy.copy(coopc_kernel)
    slangc_kernel.binary = copy.copy(coopc_kernel.binary)
    slangc_kernel.spirv = slangc_kernel.binary.spirv = binary.read_bytes()
    slangc_kernel.binary.used_globals = set(coopc_kernel.module.globals)  # slangc may keep what coopc drops
    expected, actual = (
        program.compute_results(coopc_kernel),
        program.compute_results(slangc_kernel, on="vulkan", fit=False),
    )
    for name, array in expected.items():
        if len(mismatches := np.flatnonzero(array != actual[name])):
            index = mismatches[0]
            return "different", f"{name}[{index}] is {array.flat[index]}, and {actual[name].flat[index]} from slangc"
    return "the same", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=GENERATORS)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--count", type=int, default=100, metavar="N")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="keep the sources in this directory")
    args, outcome_counts = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = args.keep or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        for seed in range(args.first, args.first + args.count):
            program, path = GENERATORS[args.kind](seed), directory / f"{args.kind}_{seed}.slang"
            path.write_text(program.source)
            outcome, detail = compare_with_slangc(program, path)
            outcome_counts[outcome] += 1
            if outcome != "the same":
                print(f"seed {seed}: {outcome}: {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items()))
    return "different" in outcome_counts


if __name__ == "__main__":
    sys.exit(main())
