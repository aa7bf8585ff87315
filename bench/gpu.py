"""Measures generated code on a Vulkan device against slangc -O2 on the same data, and against each goal.

    python bench/gpu.py            # the goals, which are an H100's, then ragged and skinny sizes
    python bench/gpu.py --small    # small sizes and 8x8x8 tiles, for lavapipe

Times are the median of device timestamps. Every result is checked against NumPy. The baselines need slangc on the PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
from processes import KERNELS, ROOT

import coopdsl
from coopdsl.runtime.vulkan import open_device

HEAD_SIZE = 64
WARMUP_COUNT = 3  # dispatches that are not timed
# The goals apply to the first of each. A product is M x N x K, and a sequence is heads x length.
PRODUCTS = [(4096, 4096, 4096), (4000, 3000, 2504), (4093, 4099, 4001), (32, 8192, 8192), (16384, 96, 1024)]
SEQUENCES = [(32, 2048), (12, 1531), (256, 100)]
SMALL_PRODUCTS = [(256, 256, 256), (131, 250, 77), (32, 256, 512)]
SMALL_SEQUENCES = [(2, 256), (3, 77)]
LIBRARY_PRODUCT = """
import kernels;
StructuredBuffer<half> A;
StructuredBuffer<WEIGHT> B;
RWStructuredBuffer<float> C;
struct Sizes { uint M; uint N; uint K; }
[numthreads(THREADS, 1, 1)]
void main(uint3 group : SV_GroupID, uniform Sizes pc)
{
    matmul<TM, TN, TK>(rowMajor(A, pc.M, pc.K), RIGHT, rowMajor(C, pc.M, pc.N), group.xy);
}
"""
RIGHT_OPERANDS = {
    "plain": ("half", "rowMajor(B, pc.K, pc.N)"),
    "transposed": ("half", "transposed(rowMajor(B, pc.N, pc.K))"),
    "q4": ("Q4Block", "quantised(B, pc.K, pc.N)"),
}
generator = np.random.default_rng(0)


class Workload(NamedTuple):
    """`is_correct` checks `arrays[-1]`, the output."""

    size: str
    flop_count: float
    arrays: tuple
    is_correct: Callable[[], bool]


class Job(NamedTuple):
    workload: Workload
    arguments: dict
    groups: tuple


def create_random_halves(*shape):
    return generator.standard_normal(shape, np.float32).astype(np.float16)


def count_tiles(size, tile):
    return -(-size // tile)


@cache
def create_matmul_workload(m, n, k, weight_format):
    a, c = create_random_halves(m, k), np.zeros((m, n), np.float32)
    if weight_format == "q4":
        b = np.zeros((n, count_tiles(k, 32)), [("scale", np.float16), ("offset", np.float16), ("codes", np.uint32, 4)])
        b["scale"], b["offset"] = create_random_halves(*b.shape) / 8, create_random_halves(*b.shape)
        b["codes"] = generator.integers(0, 1 << 32, (*b.shape, 4), np.uint32)
        codes = (b["codes"][..., None] >> np.arange(0, 32, 4, np.uint32) & 15).reshape(*b.shape, 32)
        weights = b["scale"][..., None] * codes.astype(np.float32) + b["offset"][..., None]
        right = weights.astype(np.float16).reshape(n, -1)[:, :k].T
    else:
        b = create_random_halves(n, k) if weight_format == "transposed" else create_random_halves(k, n)
        right = b.T if weight_format == "transposed" else b
    rows = np.unique([0, m - 1, *generator.integers(0, m, 62)])
    expected = a[rows].astype(np.float32) @ right.astype(np.float32)

    def is_correct():
        return not np.isnan(c).any() and np.allclose(c[rows], expected, atol=5e-3 * k**0.5)

    return Workload(f"{m}x{n}x{k}", 2 * m * n * k, (a, b, c), is_correct)


@cache
def create_attention_workload(heads, length):
    q, k, v = (create_random_halves(heads, length, HEAD_SIZE) for _ in range(3))
    o, checked_heads = np.zeros(q.shape, np.float32), [0, -1]
    scores = q[checked_heads].astype(np.float32) @ k[checked_heads].astype(np.float32).swapaxes(1, 2) / HEAD_SIZE**0.5
    weights = np.exp(np.where(np.tri(length, dtype=bool), scores, -np.inf))
    expected = weights / weights.sum(-1, keepdims=True) @ v[checked_heads].astype(np.float32)

    def is_correct():
        return not np.isnan(o).any() and np.allclose(o[checked_heads], expected, atol=1e-2)

    # Two matrix products, halved by the causal mask.
    return Workload(f"{heads}x{length}x{HEAD_SIZE}", 2 * heads * length**2 * HEAD_SIZE, (q, k, v, o), is_correct)


def create_matmul_job(sizes, weight_format, names, height, width, **constants):
    (m, n, k), workload = sizes, create_matmul_workload(*sizes, weight_format)
    arguments = {**dict(zip(names, workload.arrays, strict=True)), "pc": {"M": m, "N": n, "K": k, **constants}}
    return Job(workload, arguments, (count_tiles(n, width), count_tiles(m, height), 1))


def create_attention_job(sizes, height, **constants):
    workload = create_attention_workload(*sizes)
    arguments = {**dict(zip("QKVO", workload.arrays, strict=True)), **constants}
    return Job(workload, arguments, (count_tiles(sizes[1], height), sizes[0], 1))


def create_sample_job(name, sizes, tile):
    """Return None if the kernel does not support `sizes`."""
    if name == "attention_nv2":
        return create_attention_job(sizes, 2 * tile, pc={"Lq": sizes[1], "Lk": sizes[1], "scale": 1 / 8, "causal": 1})
    if name in ("gemm_simple", "q4_matmul") and any(size % 32 for size in sizes):
        return None
    if name == "gemm_simple":
        return create_matmul_job(sizes, "plain", "ABC", tile, tile, alpha=1.0, beta=0.0)
    if name == "q4_matmul":
        return create_matmul_job(sizes, "q4", "XWY", 2 * tile, tile)
    weight_format, names = ("transposed", "AWC") if name == "gemm_tensor" else ("plain", "ABC")
    return create_matmul_job(sizes, weight_format, names, 4 * tile, 4 * tile)


def get_sample_macros(tile, profile):
    return {"TM": tile, "TN": tile, "TK": tile, "SUBGROUP": profile.subgroup_sizes[0]}


def compile_with_slangc(name, macros, slangc=("slangc", "-target", "spirv")):
    """Return a kernel whose SPIR-V is slangc's. Bindings and push constants are the same for both compilers."""
    path = KERNELS / f"{name}.slang"
    kernel = coopdsl.compile_file(path, defines=macros)
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory) / "kernel.spv"
        flags = [f"-D{macro}={value}" for macro, value in macros.items()]
        subprocess.run([*slangc, path, "-O2", *flags, "-o", output], check=True, capture_output=True)
        kernel.spirv = output.read_bytes()
    return kernel


class Benchmark:
    def __init__(self, device, small, repeat):
        self.device = device
        self.profile = device.profile
        self.repeat = repeat
        self.small = small
        self.tile = 8 if small else 16
        self.macros = get_sample_macros(self.tile, self.profile)
        self.failure_count = 0
        self.ratios = {}
        self.baselines = {}

    def measure_rate(self, make_kernel, job, counts_failure=True):
        """Return TFLOP/s, or a string that names the failure."""
        try:
            kernel = make_kernel()
            job.workload.arrays[-1].fill(np.nan)
            result = kernel.run(
                job.arguments, job.groups, "vulkan", fit=False, device=self.device, repeat=WARMUP_COUNT + self.repeat
            )
        except (coopdsl.CompileError, coopdsl.RunError) as error:
            self.failure_count += counts_failure
            if counts_failure:
                print(error, file=sys.stderr)
            return "cannot run"
        if not job.workload.is_correct():
            self.failure_count += counts_failure
            return "wrong"
        return job.workload.flop_count / median(result.times[WARMUP_COUNT:]) / 1e12

    def measure_baseline(self, name, sizes):
        if (name, sizes) not in self.baselines:
            job = create_sample_job(name, sizes, self.tile)
            if not job or not shutil.which("slangc"):
                return "no slangc" if job else "-"
            self.baselines[name, sizes] = self.measure_rate(
                lambda: compile_with_slangc(name, self.macros), job, counts_failure=False
            )
        return self.baselines[name, sizes]

    def print_row(self, title, job, rate, baseline, goal=None):
        def format_rate(value):
            return value if isinstance(value, str) else f"{value * (1000 if self.small else 1):.4g}"

        ratio = None if isinstance(rate, str) or isinstance(baseline, str) else rate / baseline
        goal_status = (
            ""
            if self.small or not goal
            else f"{goal}: {format_goal_status(not isinstance(rate, str) and rate >= goal)}"
        )
        cells = f"{format_rate(rate):>11}{format_rate(baseline):>11}{f'{ratio:.2f}x' if ratio else '':>8}"
        print(f"{title:<50}{job.workload.size:<17}{cells}  {goal_status}".rstrip(), flush=True)
        return ratio

    def benchmark_sample(self, name, sizes):
        def compile_sample():
            return coopdsl.compile_file(KERNELS / f"{name}.slang", defines=self.macros, device=self.profile)

        job = create_sample_job(name, sizes, self.tile)
        if job and (
            ratio := self.print_row(
                name, job, self.measure_rate(compile_sample, job), self.measure_baseline(name, sizes)
            )
        ):
            self.ratios[name, sizes] = ratio

    def benchmark_library_matmul(
        self, title, sizes, weight_format="plain", shape=(128, 128, 32, 128), goal=None, **options
    ):
        macros = dict(
            zip(("TM", "TN", "TK", "THREADS", "WEIGHT", "RIGHT"), shape + RIGHT_OPERANDS[weight_format], strict=True)
        )
        job = create_matmul_job(sizes, weight_format, "ABC", *shape[:2])
        rate = self.measure_rate(
            lambda: coopdsl.compile(LIBRARY_PRODUCT, defines=macros, **{"device": self.profile, **options}), job
        )
        baseline_name = "q4_matmul" if weight_format == "q4" else "gemm_shared" if self.small else "gemm_tensor"
        self.print_row(f"{title} / {baseline_name}", job, rate, self.measure_baseline(baseline_name, sizes), goal)

    def benchmark_library_attention(self, title, sizes, goal=None, **options):
        heads, length = sizes
        shape = dict(queries=length, keys=length, heads=heads, keyHeads=heads, scale=1 / 8, causal=1, past=0)
        job = create_attention_job(sizes, 64, shape=shape)
        path = ROOT / "examples" / "attention.slang"
        rate = self.measure_rate(lambda: coopdsl.compile_file(path, device=self.profile, **options), job)
        self.print_row(f"{title} / attention_nv2", job, rate, self.measure_baseline("attention_nv2", sizes), goal)

    def print_summary(self):
        tensor = [ratio for (name, _), ratio in self.ratios.items() if name in ("gemm_tensor", "attention_nv2")]
        if tensor:
            mean = geometric_mean(tensor)
            status = format_goal_status(mean >= 1.5)
            print(f"same source with tensor loads, geometric mean of {len(tensor)}: {mean:.2f}x; 1.5x: {status}")
        if self.ratios and not self.small:  # on a CPU one median is mostly noise: see lavapipe_kernels.py
            (name, sizes), lowest = min(self.ratios.items(), key=lambda entry: entry[1])
            print(f"same source, lowest: {lowest:.2f}x ({name}, {sizes}); 0.97x: {format_goal_status(lowest >= 0.97)}")


def format_goal_status(condition):
    return "met" if condition else "missed"


def run_benchmarks(bench, products, sequences):
    khr = "lavapipe-khr" if bench.small else "nvidia-khr"
    tiled = {"tiled": 1}
    print(f"{bench.device.name}, in {'G' if bench.small else 'T'}FLOP/s\n")
    print(f"{'kernel / its baseline':<50}{'size':<17}{'coopc':>11}{'slangc -O2':>11}{'ratio':>8}  goal")
    for name in ("gemm_tensor", "gemm_shared", "gemm_simple", "q4_matmul", "attention_nv2"):
        for sizes in sequences if name == "attention_nv2" else products:
            bench.benchmark_sample(name, sizes)
    for sizes in products:
        has_goals = sizes is products[0]
        bench.benchmark_library_matmul("library matmul", sizes, goal=has_goals and 370)
        bench.benchmark_library_matmul(f"library matmul, {khr}", sizes, goal=has_goals and 300, device=khr)
        bench.benchmark_library_matmul("library 4-bit matmul", sizes, "q4", goal=has_goals and 150)
    for sizes in sequences:
        bench.benchmark_library_attention("library attention", sizes, goal=sizes is sequences[0] and 140)
    bench.benchmark_library_matmul("library matmul, B transposed", products[0], "transposed")
    bench.benchmark_library_matmul("library matmul, 128x256x32", products[0], shape=(128, 256, 32, 256))
    if not bench.small:  # lavapipe has only the tiled tier
        bench.benchmark_library_matmul("library matmul, tiled tier", products[0], choices=tiled)
        bench.benchmark_library_matmul("library 4-bit matmul, tiled tier", products[0], "q4", choices=tiled)
        bench.benchmark_library_attention("library attention, tiled tier", sequences[0], choices=tiled)
    print()
    bench.print_summary()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="sizes and tiles for lavapipe")
    parser.add_argument("--gpu", help="the device, by index or by a part of its name")
    parser.add_argument("--repeat", type=int, default=15, help="timed dispatches of each kernel (default: 15)")
    args = parser.parse_args()
    try:
        bench = Benchmark(open_device(args.gpu), args.small, args.repeat)
    except coopdsl.RunError as error:
        return str(error)
    run_benchmarks(bench, *((SMALL_PRODUCTS, SMALL_SEQUENCES) if args.small else (PRODUCTS, SEQUENCES)))
    return int(bench.failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
