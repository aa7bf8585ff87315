"""Prints what Mesa's RADV compiles the library's kernels to for an RDNA3 GPU (Navi 31). It needs no GPU.

Usage: VK_DRIVER_FILES=.../radeon_icd.json python bench/rdna3.py [--choice NAME=N]... [KERNEL...]

A loop's cost is a static count: the instructions from its label to its backward branch, per `v_wmma` among them.
"""

import argparse
import os
import re
from typing import NamedTuple

import coopdsl
from coopdsl.cli.common import parse_choice
from coopdsl.runtime.vulkan import open_device
from coopdsl.target.environment import KHR

MATMUL = """
import kernels;
StructuredBuffer<half> A;
RWStructuredBuffer<float> C;
StructuredBuffer<%s> B;
[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform uint M, uniform uint N, uniform uint K)
{
    matmul(rowMajor(A, M, K), %s, rowMajor(C, M, N), group.xy);
}
"""
ATTENTION = """
import kernels;
StructuredBuffer<half> Q, K, V;
RWStructuredBuffer<float> O;
[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform AttentionShape shape)
{
    attention<%d>(Q, K, V, O, shape, group.xy);
}
"""
# A pipeline does not depend on the values of these arguments.
BUFFER = bytearray()
MATMUL_ARGUMENTS = dict.fromkeys("ABC", BUFFER) | dict.fromkeys("MNK", 0)
SHAPE = dict.fromkeys(["queries", "keys", "heads", "keyHeads", "scale", "causal", "past"], 0)
ATTENTION_ARGUMENTS = dict.fromkeys("QKVO", BUFFER) | {"shape": SHAPE}
# The source, its arguments, and the goal in instructions per multiply-add.
KERNELS = {
    "matmul": (MATMUL % ("half", "rowMajor(B, K, N)"), MATMUL_ARGUMENTS, 9),
    "transposed": (MATMUL % ("half", "transposed(rowMajor(B, N, K))"), MATMUL_ARGUMENTS, 7),
    "q4": (MATMUL % ("Q4Block", "quantised(B, K, N)"), MATMUL_ARGUMENTS, 11),
    "q8": (MATMUL % ("Q8Block", "quantised(B, K, N)"), MATMUL_ARGUMENTS, 12),
    "attention64": (ATTENTION % 64, ATTENTION_ARGUMENTS, 25),
    "attention128": (ATTENTION % 128, ATTENTION_ARGUMENTS, 25),
}
# RADV's name for each column.
STATISTICS = {"VGPRs": "VGPRs", "spills": "Spilled VGPRs", "LDS bytes": "LDS size", "waves/SIMD": "Subgroups per SIMD"}
ROW_FORMAT = "{:<12} {:>10} {:>8} {:>5} {:>6} {:>7} {:>10} {:>11}"


class Loop(NamedTuple):
    instruction_count: int
    multiply_add_count: int

    @property
    def cost(self) -> float:
        return self.instruction_count / self.multiply_add_count


def find_best_loop(assembly: str) -> Loop | None:
    """Return the loop with the fewest instructions per multiply-add, or None if no loop has a multiply-add."""
    opcodes, label_indices, loops = [], {}, []
    for line in assembly.splitlines():
        if label := re.match(r"(BB\d+):", line):
            label_indices[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s+((?:v|s|ds|buffer|global|flat|scratch)_\w+) *(\w*)", line):
            opcode, operand = instruction.groups()
            opcodes.append(opcode)
            if "branch" in opcode and operand in label_indices:
                body = opcodes[label_indices[operand] :]
                loops.append(Loop(len(body), sum(name.startswith("v_wmma") for name in body)))
    return min((loop for loop in loops if loop.multiply_add_count), key=lambda loop: loop.cost, default=None)


def compile_kernel(source: str, choices: dict[str, int]) -> coopdsl.Kernel:
    return coopdsl.compile(source, device="amd-rdna3", subgroup_size=32, spirv_ext=f"+{KHR}", choices=choices)


def print_table(names: list[str], choices: dict[str, int]) -> None:
    # RADV then offers a null device, which compiles pipelines but cannot run them.
    os.environ["RADV_FORCE_FAMILY"] = "navi31"
    device = open_device("RADV NAVI31")
    print(f"{device.name}, {device.context.physical_device.driver}; subgroups of 32")
    print(ROW_FORMAT.format("kernel", "best loop", "per wmma", "goal", *STATISTICS))
    for name in names:
        source, arguments, goal = KERNELS[name]
        kernel = compile_kernel(source, choices)
        statistics = device.query_statistics(kernel, arguments).raw
        loop = find_best_loop(device.query_representations(kernel, arguments).get("Assembly", ""))
        counts = (f"{loop.instruction_count}/{loop.multiply_add_count}", f"{loop.cost:.1f}") if loop else ("-", "-")
        print(ROW_FORMAT.format(name, *counts, goal, *(statistics[key] for key in STATISTICS.values())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*", choices=KERNELS, metavar="KERNEL", help=", ".join(KERNELS))
    parser.add_argument("--choice", action="append", default=[], type=parse_choice, metavar="NAME=N")
    args = parser.parse_args()
    try:
        print_table(args.kernels or list(KERNELS), dict(args.choice))
    except (coopdsl.CompileError, coopdsl.RunError) as error:
        raise SystemExit(error) from None


if __name__ == "__main__":
    main()
