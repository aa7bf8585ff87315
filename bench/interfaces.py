"""Times each command and output format as a separate process, on a typical input and on a large one.

Usage: python bench/interfaces.py [WORD...]    # only the rows whose commands contain one of the words
"""

import shutil
import sys
import tempfile
from pathlib import Path

from processes import KERNELS, get_coopc_command, measure_process

SAXPY = "saxpy.slang x.npy y.npy n={elements} a=2 --groups n/WIDTH"
GEMM = "gemm_tensor.slang M={side} N=M K=M A=random:M,K W=random:N,K C=zeros:M,N --groups N/64,M/64"
COMMANDS = [
    *("--version", "explain E0501", "devices", "devices --profiles"),
    *(f"long.slang {options}" for options in ("", "-O0", "-g", "--validate", "--reflect r.json", "--depfile d")),
    *(f"long.slang --emit {name}" for name in ("asm", "ir", "header")),
    *(f"long.slang --device {device}" for device in ("generic", "nvidia-khr", "intel-opencl")),
    *(f"check {name}.slang" for name in ("long", "entries", "wrong")),
    *(f"check warned.slang --diagnostics {name}" for name in ("rich", "short", "json")),
    *(f"run {SAXPY} -o out.npy --on {on}" for on in ("reference", "vulkan", "opencl")),
    *(f"run {SAXPY} --compare", f"run {SAXPY} --stats", f"run {GEMM}", f"run {GEMM} --device nvidia-khr"),
    *(f"run {GEMM} --compare", f"bench {GEMM} --repeat 3", f"tune {SAXPY} --try WIDTH=512,1024 --search macros"),
    *("build --force", "build"),
]
SIZES = {
    "typical": {"layers": 3, "diagnostic_count": 3, "elements": 1 << 16, "side": 64, "variants": 20},
    "large": {"layers": 60, "diagnostic_count": 3000, "elements": 1 << 24, "side": 512, "variants": 2000},
}
SAXPY_SOURCE = """
#ifndef WIDTH
#define WIDTH 512
#endif
StructuredBuffer<float> x;
RWStructuredBuffer<float> y;
[numthreads(WIDTH, 1, 1)]
void main(uint i : SV_DispatchThreadID, uniform uint n, uniform float a) { if (i < n) y[i] += a * x[i]; }
"""
DECLARATIONS = """
using namespace linalg;
StructuredBuffer<half> A, B;
RWStructuredBuffer<float> C;
uniform uint K;
typealias Tile<T, let use : CoopMatMatrixUse> = CoopMat<T, MemoryScope.Subgroup, 16, 16, use>;
"""
LAYER = """
void layer{0}(uint group)
{{
    var sum = Tile<float, CoopMatMatrixUse.MatrixAccumulator>({0}.0f);
    for (uint k = 0; k < K; k += 16)
    {{
        let a = Tile<half, CoopMatMatrixUse.MatrixA>.Load<CoopMatMatrixLayout.RowMajor>(A, group * 16 * K + k, K);
        let b = Tile<half, CoopMatMatrixUse.MatrixB>.Load<CoopMatMatrixLayout.RowMajor>(B, ({0} * K + k) * 16, 16);
        sum = coopMatMulAdd<float, false>(a, b, sum);
    }}
    for (int i = 0; i < sum.GetLength(); i++)
        sum[i] = max(sum[i], 0.0f) * {0}.5f;
    sum.Store<CoopMatMatrixLayout.RowMajor>(C, (group * 1024 + {0}) * 256, 16);
}}
"""
ENTRY = '[shader("compute")] [numthreads(32, 1, 1)]\nvoid {}(uint group : SV_GroupID)\n{{\n{}}}\n'


def write_inputs(directory, layers, diagnostic_count, elements, variants, **_):
    shared = DECLARATIONS + "".join(map(LAYER.format, range(layers)))
    files = {
        "saxpy.slang": SAXPY_SOURCE,
        "long.slang": shared + ENTRY.format("main", "".join(f"    layer{n}(group);\n" for n in range(layers))),
        "entries.slang": shared + "".join(ENTRY.format(f"run{n}", f"    layer{n}(group);\n") for n in range(layers)),
        "wrong.slang": DECLARATIONS
        + ENTRY.format("main", "".join(f"C[{n}] = grop;\n" for n in range(diagnostic_count))),
        "warned.slang": DECLARATIONS
        + ENTRY.format("main", "".join(f"[Branchy] if (K > {n}) C[0] = 1;\n" for n in range(diagnostic_count))),
        "coopc.toml": f'[[kernel]]\nsource = "saxpy.slang"\ndefines.WIDTH = [32, 64]\n'
        f"defines.UNUSED = {list(range(variants // 2))}",
    }
    for name, text in files.items():
        Path(directory, name).write_text(text)
    # Generated in a child process, since children inherit this process's peak memory.
    arrays = f"run saxpy.slang x=ones:n y=ones:n n={elements} a=0 -o x=x.npy -o y=y.npy"
    measure_process([*get_coopc_command(), *arrays.split()], cwd=directory)
    shutil.copy(KERNELS / "gemm_tensor.slang", directory)


def main(filters):
    program = get_coopc_command()
    print("".join(f"{f'{name}: CPU s':>14}{'wall s':>8}{'MB':>6}" for name in SIZES))
    with tempfile.TemporaryDirectory() as root:
        for name, sizes in SIZES.items():
            Path(root, name).mkdir()
            write_inputs(Path(root, name), **sizes)
        for command in COMMANDS:
            if not filters or any(text in command for text in filters):
                for name, sizes in SIZES.items():
                    arguments = command.format_map(sizes).split()
                    cost = measure_process(
                        [*program, *arguments], expected_status=int("wrong" in command), cwd=Path(root, name)
                    )
                    print(f"{cost.cpu:14.2f}{cost.wall:8.2f}{cost.megabytes:6.0f}", end="")
                print("  coopc", command.replace(SAXPY, "saxpy").replace(GEMM, "gemm_tensor"), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
